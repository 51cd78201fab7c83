// The sessions, the last active first, with subagents under their parent.

import { here, link, sessionLink } from "./address.js";
import { access, read } from "./api.js";
import { byId, html, isolated, redraw, sync } from "./dom.js";
import { ago, count, headline, isLive, nameOf, quoted, saving, whole } from "./format.js";

const PAGE = 50;
const MOST = 1000;
const STORED_AS = "compact-proxy list";
const [list, filter, scroller] = ["sessions", "filter", "listing"].map(byId);

const place = { q: "", limit: PAGE, top: 0, ...JSON.parse(sessionStorage.getItem(STORED_AS)) };
let answer = { data: [] }; // the latest, with what was asked
let rows = []; // the sessions on show, which lag behind it while they hold still
let pointedAt = false;
let released = false;
let walk = {}; // for J and K: the open session's link, and the order of all the links when the reader chose it

const keyOf = ({ tenant, id }) => `${tenant}/${id}`;
const links = () => [...list.querySelectorAll("a")];
const age = (session) => (isLive(session) ? "live" : ago(session.updated_at));
// A finger gives no warning of where it will land, so on a touch screen the rows hold still while they are in sight.
const holdsStill = () => pointedAt || (matchMedia("(hover: none)").matches && list.checkVisibility());
const remember = (changes) => sessionStorage.setItem(STORED_AS, JSON.stringify(Object.assign(place, changes)));

export function watchList(update) {
  filter.value = place.q;
  filter.oninput = () => {
    remember({ q: filter.value, limit: PAGE });
    update();
  };
  filter.onkeydown = async (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    await update();
    if (answer.q === filter.value.trim()) scroller.querySelector("a:not([hidden])")?.click();
  };
  byId("older").onclick = () => {
    remember({ limit: Math.min(2 * place.limit, MOST) });
    update();
  };
  scroller.onscroll = () => remember({ top: scroller.scrollTop });
  scroller.onpointerenter = scroller.onpointerleave = ({ type, pointerType }) => {
    if (pointerType === "touch") return; // a finger leaves before its click arrives
    pointedAt = type === "pointerenter";
    showList();
  };
  byId("waiting").onclick = () => {
    rows = answer.data;
    showList();
    scroller.scrollTop = 0;
  };
  list.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    links()[links().indexOf(event.target) + by]?.focus();
  };
}

export const restorePlace = () => scroller.scrollTo(0, place.top);

export async function readList() {
  const [before, asked] = [answer, { q: place.q.trim(), limit: place.limit }];
  const wasReleased = released;
  released = false;
  answer = { ...asked, ...(await read("sessions", { ...asked, order: "active", nested: true })) };
  const { q, limit, data, has_more } = answer;
  if (q !== before.q || limit !== before.limit || wasReleased) [rows, walk] = [data, {}];
  if (q !== before.q) scroller.scrollTop = 0;
  byId("older").hidden = !has_more || limit === MOST;
  byId("list-note").textContent =
    (has_more && limit === MOST && "Use the filter to find older ones.") || (q && !data.length && "No title matches.") || "";
  Object.assign(byId("search-instead"), { hidden: !q, href: link({ show: "search", find: q }), textContent: `Search all messages for ${quoted(q)}` });
  showList();
}

/** After the reader has erased something, the next answer is shown as it is. */
export function releaseList() {
  released = true;
}

export function showList() {
  // While it holds still a row may change its words but not its place, or a click would open another session.
  const fresh = new Map(answer.data.map((each) => [keyOf(each), each]));
  // One that the answer lacks has been erased, unless it may only have moved to the next page.
  const held = rows.flatMap((each) => fresh.get(keyOf(each)) ?? (answer.has_more ? each : []));
  rows = holdsStill() && held.length ? held : answer.data;
  const waiting = answer.data.filter((each) => !rows.includes(each)).length;
  Object.assign(byId("waiting"), { hidden: !waiting, textContent: `${whole(waiting)} new` });

  const byKey = new Map(rows.map((each) => [keyOf(each), each]));
  showLevel(list, Map.groupBy(rows, ({ tenant, parent, depth }) => (depth ? byKey.get(keyOf({ tenant, id: parent })) : undefined)));
  const open = list.querySelector("[aria-current]");
  if (!open || open.href !== walk.at) walk = { at: open?.href, order: links().map((each) => each.href) };
  // The list is one stop for Tab; the arrows move within it.
  const stop = open ?? links()[0];
  for (const each of links()) each.tabIndex = each === stop ? 0 : -1;
}

/** Opens the next or previous session, in the order that the reader first saw, since live sessions keep moving to the top. */
export function stepSession(by) {
  const all = links().toSorted((a, b) => walk.order.indexOf(a.href) - walk.order.indexOf(b.href));
  const next = all[all.findIndex((each) => each.href === walk.at) + by];
  if (!next) return;
  walk.at = next.href;
  next.focus();
  next.click();
}

function showLevel(element, byParent, parent) {
  const sessions = byParent.get(parent) ?? [];
  const item = (session) => html("li", {}, html("a", { href: sessionLink(session) }), html("ul", {}));
  sync(element, sessions, keyOf, item).forEach(({ firstChild, lastChild }, at) => {
    showRow(firstChild, sessions[at]);
    showLevel(lastChild, byParent, sessions[at]);
  });
}

function showRow(row, session) {
  const { session: id, tenant } = here();
  row.ariaCurrent = keyOf({ tenant, id }) === keyOf(session) ? "page" : null;
  row.title = [session.title, session.id, session.owner].filter(Boolean).join("\n");
  redraw(row, [session, age(session)], () => [
    html("span", { dir: "auto" }, nameOf(session)),
    html("span", { class: "quiet" }, html("span", {}, facts(session)), html("span", { class: isLive(session) && "live" }, age(session))),
    // A key sees only its own.
    access.tenant === null && html("span", { class: "quiet" }, isolated(session.owner)),
  ]);
}

function facts(session) {
  const [savings, turns] = [headline(session), session.turns];
  const { percent } = saving(savings);
  const { shadow } = savings;
  const verdict = percent < 0 ? `cost about ${-percent}% more` : `saved about ${percent}%`;
  return [count(turns, shadow ? "shadow turn" : "turn"), percent && `${shadow ? "would have " : ""}${verdict}`].filter(Boolean).join(" · ");
}
