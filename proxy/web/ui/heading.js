// What is said in words about a session and about the chosen turn.

import { sessionLink } from "./address.js";
import { isShadow, viewTokens } from "./content.js";
import { byId, html, isolated, redraw } from "./dom.js";
import { eventLine } from "./events.js";
import { showFigures } from "./figures.js";
import { clock, count, fineDollars, isLive, moment, nameOf, short, undirected, whole } from "./format.js";
import { SUBSCRIPTION } from "./reasons.js";

export function showHeading({ session, tenant }) {
  const title = nameOf(session);
  document.title = `${undirected(title)} · compact-proxy`;
  redraw(byId("title"), title, () => title);
  redraw(byId("about"), [tenant, session.id, session.owner, session.models, session.parts.length, isLive(session)], () => [
    isLive(session) && html("span", { class: "live" }, "live"),
    session.parts.length > 1 && html("span", { title: "A part begins whenever the client begins a new history" }, count(session.parts.length, "part")),
    html("span", { title: tenant }, "owner ", isolated(session.owner)),
    isolated(session.models.join(", ") || session.model),
    html("span", {}, moment(session.created_at)),
    session.parent && html("a", { href: sessionLink({ id: session.parent, tenant }) }, "parent session"),
    isolated(session.id),
  ]);
  showFigures(byId("figures"), session, session.compactions);
  byId("shadow-note").hidden = !session.shadow_turns;
  byId("view-key").textContent = session.shadow_turns ? "View: what the model would get" : "View: what the model got";
  byId("subscription-note").textContent = session.subscription_turns ? `Note that ${SUBSCRIPTION}.` : "";
  byId("unarchived").hidden = session.archived;
  byId("download").hidden = !session.archived;
  byId("show-compact").textContent = session.compact_requested ? "Compaction requested" : "Compact now";
}

export function showTurn(conversation, turn) {
  const { input, cache_read, cache_write, cache_write_1h } = turn.usage;
  const prompt = input + cache_read + cache_write + cache_write_1h;
  const { cost_usd, direct_cost_usd } = turn.savings;
  const paid = isShadow(turn) ? direct_cost_usd : cost_usd;
  const { events, notes, payback } = conversation.storyAt(turn);
  const lastCut = events.findLast((event) => event.compaction);
  redraw(byId("turn"), [turn, lastCut], () => [
    html("b", { title: turn.request_id }, `Turn ${whole(turn.turn)}`),
    html("span", {}, clock(turn.at)),
    // A cut's line, just below, has its own sizes.
    !lastCut && html("span", {}, "history ", html("b", {}, short(turn.history_tokens)), " → view ", html("b", {}, short(viewTokens(turn)))),
    prompt > 0 && !isShadow(turn) && html("span", {}, `${Math.floor((100 * cache_read) / prompt)}% from cache`),
    paid > 0 && html("span", { title: isShadow(turn) ? `${fineDollars(cost_usd)} if on` : `${fineDollars(direct_cost_usd)} with no proxy` }, fineDollars(paid)),
  ]);
  const details = () => html("button", { class: "link", value: turn.turn }, "What was removed and kept");
  redraw(byId("story"), [turn, events, payback], () => [
    ...events.flatMap((event) => [eventLine(event), event === lastCut && html("p", { class: "payback" }, payback, " ", details())]),
    ...notes.map((text) => html("p", { class: "quiet" }, text)),
  ]);
}
