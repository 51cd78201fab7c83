// With no session chosen: the totals and how to connect, or one end user's totals and sessions.

import { here, link, move, sessionLink } from "./address.js";
import { access, read, request } from "./api.js";
import { byId, fill, html, isolated, redraw, say, showMain, table } from "./dom.js";
import { inDollars, showFigures, unpriced } from "./figures.js";
import { ago, count, dollars, nameOf, quoted, saving, undirected, whole } from "./format.js";
import { releaseList } from "./list.js";
import { forgetHits } from "./search.js";
import { failed } from "./sign-in.js";

const MOST_SESSIONS = 1000;
const GROUPS = { day: "Day (UTC)", user: "User", model: "Model", tenant: "Tenant" };
let onShow = null; // the user and their tenant, with their totals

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
  const rows = (by === "day" ? groups.toReversed() : groups).map((group) => cells(by, group));
  redraw(byId("totals"), [by, groups], () => table([GROUPS[by], "Sessions", "Turns", "Input cost", "Saved", "Share"], rows));
  byId("overview").hidden = !stats.sessions;
  byId("connect-title").textContent = stats.sessions ? "Connect another agent" : "This key or token has no sessions";
  byId("connect").hidden = false;
}

function cells(by, group) {
  const { sessions, turns, savings, shadow_savings, shadow_turns, unpriced_turns } = group;
  const [real, shadow] = [inDollars(savings), shadow_savings && inDollars(shadow_savings)];
  // Shadow turns went unedited, so they cost what they would have with no proxy, and saved nothing.
  const cost = (real?.cost_usd ?? 0) + (shadow?.direct_cost_usd ?? 0);
  const money = (amount) => (unpriced_turns && !cost ? "–" : dollars(amount));
  const notes = [
    shadow_turns > 0 && `Shadow turns would save ${saving(shadow_savings).text}${shadow ? ` (${dollars(shadow.saved_usd)})` : ""}.`,
    unpriced_turns > 0 && `Dollars leave out ${unpriced(group)}.`,
  ].filter(Boolean);
  const name = by === "user" && group.user ? userLinks(group) : [isolated(group[by] ?? "(not named)")];
  const label = [...name, ...notes.map((note) => html("p", { class: "quiet" }, note))];
  return [label, whole(sessions), whole(turns), money(cost), money(real?.saved_usd ?? 0), saving(savings).text];
}

/** The same id under two tenants is two people. */
function userLinks({ user, tenants }) {
  const label = (tenant) => (tenants.length > 1 ? [isolated(user), " of ", isolated(tenant)] : isolated(user));
  return tenants.map((tenant) => html("p", {}, html("a", { href: link({ user, tenant }) }, label(tenant))));
}

export function watchUser(updateList) {
  byId("delete-user").onclick = () => {
    const { user, tenant, stats } = onShow;
    fill(byId("confirm-user").querySelector(".subject"),
      html("b", {}, isolated(user)),
      tenant && html("span", {}, "Tenant ", isolated(tenant)),
      html("span", {}, `${count(stats.turns, "turn")} in ${count(stats.sessions, "session")}`));
    byId("erase-user").onclick = () => erase(user, tenant).then(updateList, failed);
    byId("confirm-user").showModal();
  };
}

export function showUser() {
  document.title = `${undirected(here().user)} · compact-proxy`;
  fill(byId("user-title"), "User ", isolated(here().user));
  byId("user-found").hidden = byId("no-user").hidden = true;
  showMain("user");
}

export async function readUser() {
  const { user, tenant } = here();
  if (!user) return;
  const [stats, { data }] = await Promise.all([read("stats", { user, tenant }), read("sessions", { user, tenant, order: "active", limit: MOST_SESSIONS })]);
  if (here().user !== user || here().tenant !== tenant) return;
  onShow = { user, tenant, stats };
  showFigures(byId("user-figures"), stats, stats.compactions.total);
  const cells = (session) => [html("a", { href: sessionLink(session), dir: "auto" }, nameOf(session)), whole(session.turns), ago(session.updated_at)];
  redraw(byId("user-sessions"), data, () => table(["Session", "Turns", "Last active"], data.map(cells)));
  byId("user-found").hidden = !data.length;
  byId("no-user").hidden = data.length > 0;
}

async function erase(user, tenant) {
  const { turns, sessions } = await (await request(`users/${encodeURIComponent(user)}`, { tenant }, { method: "DELETE" })).json();
  say(`Deleted ${count(turns, "turn")} of ${quoted(user)}, in ${count(sessions, "session")}.`);
  releaseList();
  forgetHits();
  if (here().user === user && here().tenant === tenant) location.replace("#by=user");
}
