// With no session chosen: the totals, and how to connect.

import { here, move } from "./address.js";
import { access, read } from "./api.js";
import { byId, html, redraw, showMain, table } from "./dom.js";
import { showFigures } from "./figures.js";
import { dollars, saving, whole } from "./format.js";

const GROUPS = { day: "Day (UTC)", user: "User", model: "Model", tenant: "Tenant" };

for (const element of document.querySelectorAll(".base-url")) {
  element.textContent = new URL(".", location).href.replace(/\/$/, "");
}
for (const button of byId("groups").children) button.onclick = () => move({ by: button.value });

export async function showHome() {
  const by = Object.hasOwn(GROUPS, here().by) ? here().by : "day";
  const [stats, { data: groups }] = await Promise.all([read("stats"), read("stats", { by })]);
  showFigures(byId("all-figures"), stats, stats.compactions.total);
  for (const button of byId("groups").children) {
    button.ariaPressed = button.value === by;
    button.hidden = button.value === "tenant" && access.tenant !== null;
  }
  const rows = (by === "day" ? groups.toReversed() : groups).map((group) => cells(group[by], group));
  redraw(byId("totals"), [by, groups], () => table([GROUPS[by], "Sessions", "Turns", "Input cost", "Saved", "Share"], rows));
  byId("overview").hidden = !stats.sessions;
  byId("connect-title").textContent = stats.sessions ? "Connect another agent" : "This key or token has no sessions";
  document.title = "compact-proxy";
  showMain("home");
}

function cells(name, { sessions, turns, savings, shadow_savings }) {
  const money = (amount) => (amount === null ? html("span", { title: "A model's price is unknown" }, "–") : dollars(amount));
  const label = [html("bdi", {}, name ?? "(not named)"), shadow_savings && html("span", { class: "quiet" }, ` Shadow turns would save ${saving(shadow_savings).text}.`)];
  return [label, whole(sessions), whole(turns), money(savings.cost_usd), money(savings.saved_usd), saving(savings).text];
}
