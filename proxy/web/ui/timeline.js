// Every event of the branch in order, and for each cut whether it paid, what it removed and what it kept.

import { link } from "./address.js";
import { placeOf } from "./content.js";
import { fill, html, isolated, markCurrent, redraw, sync, table } from "./dom.js";
import { eventLine } from "./events.js";
import { whole } from "./format.js";
import { withLinks } from "./message.js";
import { bringIntoSight } from "./scroll.js";

const STAGES = {
  spill: "very large new results became previews",
  snip: "older messages were archived, and a note, the carry-over, took their place",
  stub: "results that the model had seen became one line each",
  fit: "the largest results became previews",
  summary: "a model wrote a summary",
  reactive: "all but the last messages became a summary",
  thinking: "thinking was dropped",
};
const PARTS = {
  request: "The current request",
  words: "The user's earlier words",
  pinned: "Pins and standing rules",
  summary: "The summary",
  tools: "Calls still needed",
  open: "What is open",
  instructions: "Instructions",
  done: "What was done",
  files: "Files",
  learned: "What the model said",
  notes: "The client's notes",
  index: "What was read",
};
const KINDS = {
  thinking: "The model's thinking",
  assistant: "What the model said",
  user: "What the user and the client said",
  "carry-over": "The carry-over",
  tools: "The proxy's own tools",
};
const OUTCOMES = { Whole: ["kept"], Shortened: ["shortened"], "No room": ["no room", "over its share"] };
const FIRST_ITEMS = 12;

export function showTimeline(pane, conversation, chosen) {
  const turns = conversation.turns.filter((turn) => conversation.eventsAt(turn).length);
  const none = () => html("p", { class: "sheet quiet" }, "The proxy has cut nothing on this branch, and no turn has failed.");
  if (!turns.length) return sync(pane, [null], () => null, none);
  // An entry is made once. What later turns can change in it is written in place, so that its fold stays open.
  const entries = sync(pane, turns, (turn) => `${turn.id} ${cutsAt(conversation, turn).length}`, (turn) => emptyEntry(conversation, turn));
  entries.forEach((entry, at) => showEntry(entry, conversation, turns[at]));
  markCurrent(pane, entries[turns.indexOf(chosen)]);
}

/** Unfolds the chosen turn's entry, and brings it into sight. */
export function openEntry(pane) {
  const current = pane.querySelector(".entry[aria-current]");
  for (const details of current?.querySelectorAll(".cut") ?? []) details.open = true;
  bringIntoSight(current);
}

const cutsAt = (conversation, turn) => conversation.eventsAt(turn).flatMap((event) => event.compaction ?? []);

function emptyEntry(conversation, turn) {
  const cuts = cutsAt(conversation, turn);
  return html("div", { class: "entry" },
    html("a", {}, `Turn ${whole(turn.turn)}`),
    html("div", {}, html("div", { class: "lines" }), html("p", { class: "payback" }), cuts.length > 0 && cutFold(conversation, turn, cuts)));
}

function showEntry(entry, conversation, turn) {
  const { events, payback } = conversation.storyAt(turn);
  const { id: session, tenant, branchInAddress: branch } = conversation;
  entry.firstChild.href = link({ session, tenant, branch, turn: turn.turn, show: "events" });
  redraw(entry.querySelector(".lines"), events.map((event) => event.text), () => events.map(eventLine));
  redraw(entry.querySelector(".payback"), [payback], () => payback);
}

function cutFold(conversation, turn, cuts) {
  const details = html("details", { class: "cut" }, html("summary", {}, "What was removed and kept"));
  const build = async () => {
    const done = [...new Set(cuts.flatMap((cut) => cut.stages))].map((stage) => STAGES[stage]).filter(Boolean);
    const choices = cuts.findLast((cut) => cut.choices.length)?.choices;
    const removed = html("div", { class: "removed" });
    details.append(html("p", {}, `What was done: ${done.join("; ")}.`), removed, choices ? choicesTable(choices) : "");
    const unknown = (error) => html("p", { class: "quiet" }, `What was removed cannot be listed: ${error.message}.`);
    fill(removed, await conversation.read("/removed", { turn: turn.id }).then(removedTable, unknown));
  };
  details.addEventListener("toggle", build, { once: true });
  return details;
}

/** A long list has its smaller items in one row, which unfolds. The rows always add up to the total. */
function removedTable({ data, tokens }) {
  const [lost, gained] = [data.filter((item) => item.tokens > 0), data.filter((item) => item.tokens < 0)];
  const small = lost.length > FIRST_ITEMS + 1 ? lost.splice(FIRST_ITEMS) : [];
  const rest = html("details", {}, html("summary", {}, `${whole(small.length)} smaller items`), small.map((item) => html("p", {}, itemName(item), `: ${whole(item.tokens)}`)));
  return table(["Removed from the view", "Tokens"], [
    ...lost.map((item) => [itemName(item), whole(item.tokens)]),
    ...(small.length ? [[rest, whole(small.reduce((sum, item) => sum + item.tokens, 0))]] : []),
    ...gained.map((item) => [[itemName(item), ", added"], `−${whole(-item.tokens)}`]),
    [html("b", {}, "In all"), html("b", {}, whole(tokens))],
  ]);
}

const itemName = ({ kind, name }) => KINDS[kind] ?? html("span", {}, kind === "call" && "Calls to ", html("code", {}, isolated(name)));

function choicesTable(choices) {
  const byPart = Map.groupBy(choices, (choice) => choice.part);
  const cells = (part) => {
    const own = byPart.get(part);
    const counted = (outcomes) => own.reduce((sum, choice) => sum + (outcomes.includes(choice.outcome) ? choice.count : 0), 0);
    const refs = new Set(own.filter((choice) => !OUTCOMES["No room"].includes(choice.outcome)).flatMap((choice) => choice.refs));
    // A summary's ref says only how far it reaches.
    const newest = part === "summary" ? [] : [...refs].sort((a, b) => placeOf(a) - placeOf(b)).slice(-FIRST_ITEMS);
    return [[PARTS[part], " ", html("span", { class: "refs" }, withLinks(newest.join(" ")))], ...Object.values(OUTCOMES).map((each) => whole(counted(each)))];
  };
  return table(["Kept in the carry-over", ...Object.keys(OUTCOMES)], Object.keys(PARTS).filter((part) => byPart.has(part)).map(cells));
}
