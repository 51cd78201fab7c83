// What happened at each turn, in words and marks. The chart, the turn's story and the timeline all tell it from here.

import { tokenPrice } from "./content.js";
import { html, svg } from "./dom.js";
import { count, quoted, short, size, whole } from "./format.js";
import { isDue, noCutText, whyCut } from "./reasons.js";

/** The kinds of event, with their names in the chart's key. */
export const KINDS = {
  compaction: "Compaction",
  unsummarised: "Summary failed",
  recall: "Recall",
  marker: "Cache marker",
  ping: "Kept warm",
  refusal: "Refusal",
  fallback: "Fallback",
  failure: "Failed",
  left: "Interrupted",
};
const FALLBACKS = {
  "no-markers": "the request without the proxy's cache markers",
  "no-tools": "the view without the proxy's own tools",
  history: "the whole history, with no edits",
};
const NO_SUMMARY = "The summary failed, or did not come in time. Without it, a cut keeps only what the proxy can quote and list.";
const OWN_FAULT =
  "The proxy's own code failed, so it passed the request on unedited, unless the reply was half sent. " +
  "What came of that is not recorded. The proxy's log has the cause.";

/**
 * By turn: its `events`, which get a mark; `notes`, which do not; and if it was cut, its `payback`.
 * An event has a `kind` and a `text`, and a compaction's also has the `compaction`.
 */
export function storiesOf(turns, cutsAt, paybacks) {
  let price, keep, marked;
  return new Map(turns.map((turn, at) => {
    price = tokenPrice(turn) ?? price; // a turn that got no reply has none of its own
    const decision = turn.decision && { ...turn.decision, tokenPrice: price, keep, fallback: turn.fallback };
    if (decision && !isDue(decision)) keep = turn.decision;
    const markers = markersText(turn);
    const events = eventsOf(turn, decision, cutsAt(turn), turns[at - 1], markers !== marked && markers);
    marked = markers;
    return [turn, { events, notes: notesOf(turn, decision, events), payback: paybacks.get(turn) }];
  }));
}

function eventsOf(turn, decision, compactions, previous, newMarkers) {
  const failed = turn.status !== null && turn.status !== 200 && turn.status !== 499;
  // Any error from the API is among the refusals. Turns of the first store format have none, and no decision.
  const ownFault = turn.status === 500 && decision && !turn.refusals.some(({ status }) => status === 500);
  const refusals = failed && !ownFault ? turn.refusals.slice(0, -1) : turn.refusals;
  const cuts = compactions.map((compaction) => ({ kind: "compaction", text: cutText(compaction, decision), compaction }));
  const afterRefusal = (event) => ["reactive", "thinking"].includes(event.compaction.trigger);
  const recalls = turn.own_calls.filter((name) => name === "recall_history").length;
  return [
    ...cuts.filter((event) => !afterRefusal(event)),
    ...refusals.map((refusal) => ({ kind: "refusal", text: refusalText(refusal) })),
    ...cuts.filter(afterRefusal),
    decision?.summary_failed && { kind: "unsummarised", text: NO_SUMMARY },
    turn.fallback && turn.fallback !== previous?.fallback && { kind: "fallback", text: `The API would not take the proxy's edits, so it was sent ${FALLBACKS[turn.fallback]}.` },
    newMarkers && { kind: "marker", text: newMarkers },
    recalls > 0 && { kind: "recall", text: `The model made ${count(recalls, "call")} to recall archived messages. The proxy answered, unseen by the client.` },
    turn.pings > 0 && { kind: "ping", text: `In the pause that followed, the proxy kept the cache from expiring with ${count(turn.pings, "small request")}.` },
    failed && { kind: "failure", text: ownFault ? OWN_FAULT : failureText(turn) },
    turn.status === 499 && { kind: "left", text: "The client left before the reply had ended." },
  ].filter(Boolean);
}

function notesOf(turn, decision, events) {
  const has = (kind) => events.some((event) => event.kind === kind);
  return [
    turn.fallback && !has("fallback") && `The API was sent ${FALLBACKS[turn.fallback]}, as it had refused the proxy's edits before.`,
    decision && !has("compaction") && noCutText(decision),
    turn.hidden_rounds > 0 && !has("recall") && `The model used the proxy's tools in ${count(turn.hidden_rounds, "round")} that the client did not see.`,
    turn.status === null && "The reply is under way.",
  ].filter(Boolean);
}

function cutText(compaction, decision) {
  const cut = `${compaction.shadow ? "Would have cut" : "Cut"} from about ${short(compaction.pre_tokens)} to ${size(compaction.post_tokens)}`;
  const why = whyCut(compaction, decision);
  return why ? `${cut}, because ${why}.` : `${cut}.`;
}

function markersText({ markers }) {
  if (!markers) return null;
  const what = markers.messages ? "the conversation" : "the system prompt and tools";
  return `From this turn on, the proxy marked ${what} to be cached for ${(markers.messages || markers.prefix) > 300 ? "an hour" : "five minutes"}.`;
}

function refusalText({ status, reason }) {
  return `The API ${status === 200 ? "broke off its reply" : `refused a request with ${whole(status)}`}: ${quoted(reason)}`;
}

function failureText({ status, refusals }) {
  return `The turn failed with ${status}.${refusals.length ? ` The reason given: ${quoted(refusals.at(-1).reason)}` : ""}`;
}

// The marks differ in shape, so that colour is not needed to tell them apart.
const SHAPES = {
  compaction: "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z",
  unsummarised: "m0-4 4 4-4 4-4-4zm-4.5 8.5 9-9",
  marker: "m-3-4h6v8l-3-3-3 3z",
  ping: "m-4.5 0h2l1.5-3.5 2 7 1.5-3.5h2",
  recall: "m-3.5 0a3.5 3.5 0 1 0 7 0 3.5 3.5 0 1 0-7 0",
  refusal: "m0-4 4.5 8h-9z",
  fallback: "m-3.5-3.5h7v7h-7z",
  failure: "m-3-3 6 6m0-6-6 6",
  left: "m-2-3.5v7m4 0v-7",
};

export const mark = (kind, x, y, title) => svg("path", { class: `mark ${kind}`, d: `M${x} ${y}${SHAPES[kind]}` }, title);

export const markIcon = (kind) => svg("svg", { class: "icon", viewBox: "-6 -6 12 12", "aria-hidden": "true" }, mark(kind, 0, 0));

export const eventLine = ({ kind, text }) => html("p", { class: "event" }, markIcon(kind), text);
