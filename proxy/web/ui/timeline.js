// Every event of the branch in order, and for each cut what was kept or left out.

import { link } from "./address.js";
import { html, markCurrent, sync, table } from "./dom.js";
import { short, whole } from "./format.js";
import { eventLine } from "./marks.js";
import { withLinks } from "./refs.js";
import { bringIntoSight } from "./scroll.js";

const STAGES = {
  spill: "very large new results became previews",
  snip: "older rounds became the carry-over",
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
const OUTCOMES = { kept: "Kept", shortened: "Shortened", "no room": "Left out: there was no room", "over its share": "Left out: that part had used its share" };

export function showTimeline(pane, conversation, chosen) {
  const turns = conversation.turns.filter((turn) => conversation.eventsAt(turn).length);
  const none = () => html("p", { class: "sheet quiet" }, "The proxy has cut nothing on this branch, and no turn has failed.");
  if (!turns.length) return sync(pane, [null], () => null, none);
  const keyOf = (turn) => JSON.stringify([turn.id, conversation.branchInAddress, conversation.eventsAt(turn).map((event) => event.text)]);
  markCurrent(pane, sync(pane, turns, keyOf, (turn) => entry(conversation, turn))[turns.indexOf(chosen)]);
}

/** Unfolds the chosen turn's entry, and brings it into sight. */
export function openEntry(pane) {
  const current = pane.querySelector(".entry[aria-current]");
  for (const details of current?.querySelectorAll("details") ?? []) details.open = true;
  bringIntoSight(current);
}

function entry(conversation, turn) {
  const href = link({ session: conversation.id, tenant: conversation.tenant, branch: conversation.branchInAddress, turn: turn.turn, show: "events" });
  return html("div", { class: "entry" },
    html("a", { href }, `Turn ${whole(turn.turn)}`),
    html("div", {}, conversation.eventsAt(turn).flatMap((event) => [eventLine(event), event.compaction && choicesFold(event.compaction)])));
}

function choicesFold(compaction) {
  const details = html("details", {}, html("summary", {}, "What was kept or left out"));
  details.addEventListener("toggle", () => details.append(...choicesOf(compaction)), { once: true });
  return details;
}

function choicesOf({ stages, duration_ms, choices }) {
  const done = stages.map((stage) => STAGES[stage] ?? stage).join("; ");
  const rank = ({ part }) => Object.keys(PARTS).indexOf(part);
  const byOutcome = Map.groupBy(choices.toSorted((a, b) => rank(a) - rank(b)), (choice) => choice.outcome);
  return [
    html("p", {}, `What was done, in ${whole(duration_ms)} ms: ${done}.${choices.length ? "" : " No choices of a new carry-over are recorded."}`),
    ...Object.entries(OUTCOMES).filter(([outcome]) => byOutcome.has(outcome))
      .map(([outcome, heading]) => table([heading, "Items", "Tokens"], byOutcome.get(outcome).map(choiceCells))),
  ];
}

function choiceCells({ part, reason, count, tokens, refs }) {
  const what = [html("b", {}, PARTS[part] ?? part), `: ${reason} `, html("span", { class: "refs" }, withLinks(refs.join(" ")))];
  return [what, whole(count), short(tokens)];
}
