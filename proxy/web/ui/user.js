// One end user: their totals, their sessions, and erasing them.

import { here, sessionLink } from "./address.js";
import { read, request } from "./api.js";
import { byId, fill, html, isolated, redraw, showMain, table } from "./dom.js";
import { showFigures } from "./figures.js";
import { ago, count, nameOf, quoted, undirected, whole } from "./format.js";
import { releaseList } from "./list.js";
import { say } from "./notice.js";
import { forgetHits } from "./search.js";
import { failed } from "./sign-in.js";

const MOST = 1000;
let onShow = null; // the user and their tenant, with their totals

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
  const [stats, { data }] = await Promise.all([read("stats", { user, tenant }), read("sessions", { user, tenant, order: "active", limit: MOST })]);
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
