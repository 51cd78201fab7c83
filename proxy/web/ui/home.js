// With no session chosen: the totals, and how to connect.

import { here, move } from "./address.js";
import { access, read } from "./api.js";
import { byId, html, isolated, redraw, showMain, table } from "./dom.js";
import { showFigures, unpriced } from "./figures.js";
import { dollars, saving, whole } from "./format.js";

const GROUPS = { day: "Day (UTC)", user: "User", model: "Model", tenant: "Tenant" };

export function watchHome() {
  for (const element of document.querySelectorAll(".base-url")) {
    element.textContent = new URL(".", location).href.replace(/\/$/, "");
  }
  for (const button of byId("groups").children) button.onclick = () => move({ by: button.value });
}

export function showHome() {
  document.title = "compact-proxy";
  showMain("home");
}

export async function readHome() {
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
  byId("connect").hidden = false;
}

function cells(name, group) {
  const { sessions, turns, savings, shadow_savings } = group;
  const money = (amount) => (amount === null ? html("span", { title: unpriced(group) }, "–") : dollars(amount));
  const label = [isolated(name ?? "(not named)"), shadow_savings && html("span", { class: "quiet" }, ` Shadow turns would save ${saving(shadow_savings).text}.`)];
  return [label, whole(sessions), whole(turns), money(savings.cost_usd), money(savings.saved_usd), saving(savings).text];
}
