// What happened at a turn, and why, in words. The chart, the turn's story and the timeline all tell it from here.

import { count, quoted, short, size, whole } from "./format.js";

/** The kinds of event, with their names in the chart's key. */
export const KINDS = { compaction: "Compaction", recall: "Recall", refusal: "Refusal", fallback: "Fallback", failure: "Failed", left: "Interrupted" };

// Sizes that differ are given in full where they would round to the same.
const beside = (tokens, other) => (short(tokens) === short(other) ? whole(tokens) : short(tokens));
const messages = (d) => `the messages (${beside(d.size, d.limit)} tokens)`;
const limit = (d) => beside(d.limit, d.size);
// The view's size is on show just above, and may be the larger.
const budget = (d) => `the budget of ${limit(d)}, which leaves out the system prompt, tools and first message`;

// Each takes the turn's decision, and ends a sentence. docs/cutting.md has the rules.
const WHY = {
  "over budget": (d) => `${messages(d)} were over ${budget(d)}`,
  "over ceiling": (d) => `${messages(d)} were over the ${limit(d)} that the ceiling leaves them`,
  "near ceiling": (d) => `${messages(d)} were nearing the ${limit(d)} that the ceiling leaves them`,
  "rent paid": (d) => `resending old messages had cost ${size(d.rent)} since the last cut, and a cut costs ${short(d.price)}`,
  "too many messages": () => "the view had more messages than the setting allows",
  "over cap": () => "the request was past a limit of upstream's on bytes or attachments",
  "cold cache": () => "the cache had expired or was broken, so the prompt had to be written again anyway",
  "client asked": () => "it was asked for",
  "model asked": () => "the model asked for it, with the compact tool",
  "too long": () => "upstream refused the prompt as too large",
  "stale thinking": () => "upstream refused the thinking in it",
};
const WHY_NOT = {
  "under budget": (d) =>
    d.size > d.limit
      ? `${messages(d)} are over ${budget(d)}, but have grown little since the last cut`
      : `${messages(d)} are within ${budget(d)}`,
  "under floor": (d) => `${messages(d)} have too little to remove for a cut to pay`,
  "cheaper to keep": (d) =>
    `${d.rent < d.price ? "it would not pay yet" : "the session might end before it paid back"}. ` +
    `Resending old messages has cost ${size(d.rent)} so far, and a cut would cost ${short(d.price)}`,
  "first turn": () => "this is the first turn that the proxy has seen, and it may be the only one",
  "no recall": () => "the model could not get back what a cut removes, so the messages stay until the ceiling",
  "edits off": () => "edits were off for this request",
  "side request": () => "the conversation does not go on from this side request",
};
// A turn keeps only its last decision. These triggers tell the reason of any compaction by themselves.
const REASONS = { idle: "cold cache", manual: "client asked", tool: "model asked", reactive: "too long", thinking: "stale thinking" };
const FALLBACKS = {
  "no-markers": "the request without the proxy's cache markers",
  "no-tools": "the view without the proxy's own tools",
  history: "the whole history, with no edits",
};

/** Each event has a `kind` and a `text`; a compaction's also has the `compaction`. */
export function eventsOf(turn, compactions, previous) {
  const failed = turn.status !== null && turn.status !== 200 && turn.status !== 499;
  const refusals = failed ? turn.refusals.slice(0, -1) : turn.refusals;
  const cuts = compactions.map((compaction) => ({ kind: "compaction", text: cutText(compaction, turn.decision), compaction }));
  const afterRefusal = (event) => ["reactive", "thinking"].includes(event.compaction.trigger);
  const recalls = turn.own_calls.filter((name) => name === "recall_history").length;
  return [
    ...cuts.filter((event) => !afterRefusal(event)),
    ...refusals.map((refusal) => ({ kind: "refusal", text: refusalText(refusal) })),
    ...cuts.filter(afterRefusal),
    turn.fallback && turn.fallback !== previous?.fallback && { kind: "fallback", text: `Upstream would not take the proxy's edits, so it was sent ${FALLBACKS[turn.fallback]}.` },
    recalls > 0 && { kind: "recall", text: `The model made ${count(recalls, "call")} to recall archived messages. The proxy answered, unseen by the client.` },
    failed && { kind: "failure", text: `The turn failed with ${turn.status}.${turn.refusals.length ? ` The reason given: ${quoted(turn.refusals.at(-1).reason)}` : ""}` },
    turn.status === 499 && { kind: "left", text: "The client left before the reply had ended." },
  ].filter(Boolean);
}

/** What else is worth saying of a turn, though it gets no mark. */
export function notesOf(turn, events) {
  const has = (kind) => events.some((event) => event.kind === kind);
  return [
    turn.fallback && !has("fallback") && `Upstream was sent ${FALLBACKS[turn.fallback]}, as it had refused the proxy's edits before.`,
    turn.decision && !has("compaction") && noCutText(turn.decision),
    turn.hidden_rounds > 0 && !has("recall") && `The model used the proxy's tools in ${count(turn.hidden_rounds, "round")} that the client did not see.`,
    turn.markers && markersText(turn.markers),
    turn.pings > 0 && `The cache was then kept warm with ${count(turn.pings, "ping")}.`,
    turn.status === null && "The reply is under way.",
  ].filter(Boolean);
}

function cutText({ trigger, stages, pre_tokens, post_tokens, shadow }, decision) {
  const cut = `${shadow ? "Would have cut" : "Cut"} from about ${short(pre_tokens)} to ${size(post_tokens)}`;
  if (stages.join() === "spill") return `${cut}, because new results were very large. They were sent as previews.`;
  // Where a refusal led to a second cut, the decision has that one's reason, but still the first one's numbers.
  const isFirstReason = decision && !Object.values(REASONS).includes(decision.reason);
  const reason = REASONS[trigger] ?? (isFirstReason ? decision.reason : null);
  const overLimit = decision?.size > decision?.limit && `${messages(decision)} were over their limit of ${limit(decision)}`;
  const why = WHY[reason]?.(decision) ?? overLimit;
  return why ? `${cut}, because ${why}.` : `${cut}.`;
}

function noCutText(decision) {
  const { reason, cuts } = decision;
  if (!WHY[reason]) return `No cut: ${WHY_NOT[reason]?.(decision) ?? reason}.`;
  return `A cut was due, because ${WHY[reason](decision)}. ${cuts ? "But there was nothing to remove." : "It waits for a summary, which is made in the background."}`;
}

function markersText({ prefix, messages }) {
  const what = messages ? "the conversation" : "the system prompt and tools";
  return `The proxy marked ${what} to be cached for ${(messages || prefix) > 300 ? "an hour" : "five minutes"}.`;
}

function refusalText({ status, reason }) {
  return `Upstream ${status === 200 ? "broke off its reply" : `refused a request with ${whole(status)}`}: ${quoted(reason)}`;
}
