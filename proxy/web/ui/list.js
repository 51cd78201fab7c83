// The sessions, newest first, with subagents under their parent.

import { here, link } from "./address.js";
import { read } from "./api.js";
import { byId, html, redraw } from "./dom.js";
import { ago, count, isLive, saving } from "./format.js";

const PAGE = 50;
const MOST = 1000;
const list = byId("sessions");
let limit = PAGE;
let sessions = [];

export function watchList(changed) {
  byId("filter").oninput = () => {
    limit = PAGE;
    changed();
  };
  byId("filter").onkeydown = (event) => {
    if (event.key === "Enter") list.querySelector("a")?.click();
  };
  byId("older").onclick = () => {
    limit = Math.min(2 * limit, MOST);
    changed();
  };
}

export async function readList() {
  const q = byId("filter").value.trim();
  const { data, has_more } = await read("sessions", { limit, q });
  sessions = data;
  byId("older").hidden = !has_more || limit === MOST;
  byId("list-note").textContent =
    (has_more && limit === MOST && "Use the filter to find older ones.") || (q && !data.length && "No session matches.") || "";
  showList();
}

export function showList() {
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  redraw(list, [sessions, sessions.map((each) => [age(each), isCurrent(each)])], tree);
  if (focused) links().find((each) => each.hash === focused)?.focus();
}

export function stepSession(by) {
  const all = links();
  const next = all[all.findIndex((each) => each.hasAttribute("aria-current")) + by];
  next?.focus();
  next?.click();
}

const links = () => [...list.querySelectorAll("a")];
const age = (session) => (isLive(session) ? "live" : ago(session.updated_at));

function isCurrent(session) {
  const { session: id, tenant = session.tenant } = here();
  return session.id === id && session.tenant === tenant;
}

function tree() {
  const several = new Set(sessions.map((each) => each.tenant)).size > 1;
  const items = new Map(sessions.map((each) => [`${each.tenant}/${each.id}`, item(each, several)]));
  const top = [];
  for (const { tenant, id, parent } of sessions) {
    const own = items.get(`${tenant}/${id}`);
    const above = parent && items.get(`${tenant}/${parent}`);
    // Clients name the parent, so there can be cycles.
    if (above && !own.contains(above)) above.lastChild.append(own);
    else top.push(own);
  }
  return top;
}

function item(session, withTenant) {
  const { percent } = saving(session.savings);
  const verdict = percent < 0 ? `cost about ${-percent}% more` : `saved about ${percent}%`;
  const facts = [count(session.turns, session.shadow_turns ? "shadow turn" : "turn"), percent && `${session.shadow_turns ? "would have " : ""}${verdict}`];
  const attributes = {
    href: link({ session: session.id, tenant: withTenant && session.tenant }),
    title: [session.title, session.id, withTenant && session.tenant].filter(Boolean).join("\n"),
    "aria-current": isCurrent(session) && "page",
  };
  const about = html("span", { class: "quiet" },
    html("span", {}, facts.filter(Boolean).join(" · ")),
    html("span", { class: isLive(session) && "live" }, age(session)));
  return html("li", {}, html("a", attributes, html("span", { dir: "auto" }, session.title || session.id), about), html("ul", {}));
}
