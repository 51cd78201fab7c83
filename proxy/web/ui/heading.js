// What is said in words about a session and about the chosen turn.

import { sessionLink } from "./address.js";
import { byId, html, redraw } from "./dom.js";
import { notesOf } from "./events.js";
import { showFigures } from "./figures.js";
import { clock, count, dollars, isLive, moment, nameOf, short, whole } from "./format.js";
import { isShadow, viewTokens } from "./line.js";
import { eventLine } from "./marks.js";

export function showHeading({ session, branch, branches, newest, tenant }) {
  const title = nameOf(session);
  document.title = `${title} · compact-proxy`;
  redraw(byId("title"), title, () => title);
  redraw(byId("about"), [tenant, session.id, session.owner, session.model, isLive(session)], () => [
    isLive(session) && html("span", { class: "live" }, "live"),
    html("span", { title: tenant }, "owner ", html("bdi", {}, session.owner)),
    html("span", {}, session.model),
    html("span", {}, moment(session.created_at)),
    session.parent && html("a", { href: sessionLink({ id: session.parent, tenant }) }, "parent session"),
    html("bdi", {}, session.id),
  ]);
  showFigures(byId("figures"), session, session.compactions);
  byId("shadow-note").hidden = !session.shadow_turns;
  byId("view-key").textContent = session.shadow_turns ? "View, if on" : "View";
  byId("unarchived").hidden = session.archived;
  byId("download").hidden = !session.archived;
  byId("show-compact").textContent = session.compact_requested ? "Compaction requested" : "Compact now";
  const listed = branches.toSorted((a, b) => (a.part ?? Infinity) - (b.part ?? Infinity));
  byId("branch").hidden = listed.length < 2;
  redraw(byId("branch"), [listed, session.parts], () => listed.map((each) => option(each, each === newest, session.parts)));
  byId("branch").selectedIndex = listed.indexOf(branch);
}

function option(branch, newest, parts) {
  const label = `${branchName(branch, parts)}${newest ? " (newest)" : ""} · ${count(branch.messages, "message")}`;
  return html("option", { value: newest ? "" : branch.own_turns.at(-1) }, label);
}

function branchName({ id, main, side, part, own_turns: [first] }, parts) {
  if (parts.length > 1 && parts.some((each) => each.branch === id)) return `Part ${part} of ${parts.length}`;
  if (side) return `Side request at turn ${first}`;
  return main && parts.length === 1 ? "Main line" : `Branch from turn ${first}`;
}

export function showTurn(line, turn) {
  const { input, cache_read, cache_write, cache_write_1h } = turn.usage;
  const prompt = input + cache_read + cache_write + cache_write_1h;
  const { cost_usd, direct_cost_usd } = turn.savings;
  redraw(byId("turn"), turn, () => [
    html("b", { title: turn.request_id }, `Turn ${whole(turn.turn)}`),
    html("span", {}, clock(turn.at)),
    html("span", {}, "history ", html("b", {}, short(turn.history_tokens)), " → view ", html("b", {}, short(viewTokens(turn)))),
    prompt > 0 && !isShadow(turn) && html("span", {}, `${Math.floor((100 * cache_read) / prompt)}% from cache`),
    cost_usd >= 0.01 && html("span", { title: `${dollars(direct_cost_usd)} with no proxy` }, dollars(cost_usd)),
  ]);
  const events = line.eventsAt(turn);
  const why = () => html("button", { class: "link", value: turn.turn }, "What was kept, and why");
  redraw(byId("story"), [turn, events], () => [
    ...events.map((event) => eventLine(event, " ", event.compaction?.choices.length > 0 && why())),
    ...notesOf(turn, events).map((text) => html("p", { class: "quiet" }, text)),
  ]);
}
