// What is said in words about a session and about the chosen turn.

import { link } from "./address.js";
import { byId, fill, html, redraw } from "./dom.js";
import { showFigures } from "./figures.js";
import { clock, count, isLive, moment, short, whole } from "./format.js";
import { isShadow, viewTokens } from "./line.js";

export function showHeading({ session, branch, tenant }) {
  const title = session.title || session.id;
  document.title = `${title} · compact-proxy`;
  redraw(byId("title"), title, () => title);
  redraw(byId("about"), [session.id, session.created_at, isLive(session)], () => [
    isLive(session) && html("span", { class: "live" }, "live"),
    html("span", {}, session.model),
    html("span", {}, moment(session.created_at)),
    session.parent && html("a", { href: link({ session: session.parent, tenant }) }, "parent session"),
    html("span", {}, session.id),
  ]);
  showFigures(byId("figures"), session, session.compactions);
  byId("shadow-note").hidden = !session.shadow_turns;
  byId("view-key").textContent = session.shadow_turns ? "View, if on" : "View";
  const [newest] = session.branches.filter((each) => !each.side).sort((a, b) => new Date(b.updated_at) - new Date(a.updated_at));
  byId("branch").hidden = session.branches.length < 2;
  redraw(byId("branch"), session.branches, () => session.branches.map((each) => option(each, each === newest)));
  byId("branch").selectedIndex = session.branches.indexOf(branch);
}

function option(branch, newest) {
  const [first] = branch.own_turns;
  const name = branch.main ? "Main line" : branch.side ? `Side request at turn ${first}` : `Branch from turn ${first}`;
  const label = `${name}${newest ? " (newest)" : ""} · ${count(branch.messages, "message")}`;
  return html("option", { value: branch.main ? "" : branch.own_turns.at(-1) }, label);
}

export function showTurn(line, turn) {
  const { input, cache_read, cache_write, cache_write_1h } = turn.usage;
  const prompt = input + cache_read + cache_write + cache_write_1h;
  const compactions = line.compactionsAt(turn);
  fill(byId("turn"),
    html("b", { title: turn.request_id }, `Turn ${whole(turn.turn)}`),
    html("span", {}, clock(turn.at)),
    html("span", {}, "history ", html("b", {}, short(turn.history_tokens)), " → view ", html("b", {}, short(viewTokens(turn)))),
    prompt > 0 && !isShadow(turn) && html("span", {}, `${Math.floor((100 * cache_read) / prompt)}% from cache`),
    turn.hidden_rounds > 0 && html("span", { class: "compacted" }, count(turn.hidden_rounds, "hidden round")),
    compactions.map((each) => html("span", { class: "compacted" }, describe(each))),
    turn.status !== 200 && html("span", { class: turn.status && "bad" }, outcome(turn.status)));
}

export function describe({ trigger, stages, pre_tokens, post_tokens, duration_ms }) {
  return `${trigger} compaction (${stages.join(", ")}): ${short(pre_tokens)} → ${short(post_tokens)} in ${whole(duration_ms)} ms`;
}

const outcome = (status) => (status === null ? "under way" : status === 499 ? "the client left" : `failed with ${status}`);
