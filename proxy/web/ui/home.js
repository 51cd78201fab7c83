// With no session chosen: the totals, and how to connect.

import { read } from "./api.js";
import { byId, showMain } from "./dom.js";
import { showFigures } from "./figures.js";

for (const element of document.querySelectorAll(".base-url")) {
  element.textContent = new URL(".", location).href.replace(/\/$/, "");
}

export async function showHome() {
  const stats = await read("stats");
  showFigures(byId("all-figures"), stats, stats.compactions.total);
  byId("overview").hidden = !stats.sessions;
  byId("connect-title").textContent = stats.sessions ? "Connect another agent" : "This key or token has no sessions";
  document.title = "compact-proxy";
  showMain("home");
}
