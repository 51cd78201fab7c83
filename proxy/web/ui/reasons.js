// Why a turn was cut or was not, in everyday words. docs/how-it-works.md has the rules.

import { fineDollars, plainInput, short, whole } from "./format.js";

// Sizes that differ are given in full where they would round to the same.
const beside = (tokens, other) => (short(tokens) === short(other) ? whole(tokens) : short(tokens));
const messages = (d) => `the messages (${beside(d.size, d.limit)} tokens)`;
const limit = (d) => beside(d.limit, d.size);
// The view's size is on show just above, and may be the larger.
const budget = (d) => `the budget of ${limit(d)}, which leaves out the system prompt, tools and first message`;
const worth = (d, tokens) => (d.tokenPrice ? fineDollars(tokens * d.tokenPrice) : plainInput(tokens));
const isTooRisky = (d) => d.reason === "cheaper to keep" && d.rent >= d.rent_needed;

export const SUBSCRIPTION = "a subscription login is only forwarded, so nothing is cut by choice. Saving needs an API key or a cloud";

const COLD = {
  "not marked": "the conversation had not been marked for caching yet",
  expired: "the cache had expired in the pause before this turn",
  "model changed": "the model had changed, and each model has its own cache",
  "prefix changed": "the client had changed its system prompt or tools, which breaks the cache",
  "request changed": "the client had changed earlier messages, or a setting such as thinking, which breaks the cache",
};

// Each ends a sentence. It takes the turn's decision, with the `tokenPrice` in dollars and the last decision to `keep`.
// A cut's own line gives its sizes, so these give none.
const WHY = {
  "over budget": (d) => `the messages were over ${budget(d)}`,
  "over ceiling": (d) => `the messages were over the ${limit(d)} that there is room for`,
  "near ceiling": (d) => `the messages were nearing the ${limit(d)} that there is room for`,
  "rent paid": whyItPays,
  "too many messages": () => "the view had more messages than the setting allows",
  "over cap": () => "the request was past the API's limit on bytes or attachments",
  "cold cache": (d) => `${COLD[d.cold_because] ?? "the cache did not hold the messages"}, so they had to be paid for in full anyway`,
  "client asked": () => "it was asked for",
  "model asked": () => "the model asked for it, with the compact tool",
  "too long": () => "the API refused the prompt as too large",
  "stale thinking": () => "the API refused the thinking in it",
};
const WHY_NOT = {
  "under budget": (d) =>
    d.size > d.limit
      ? `${messages(d)} are over ${budget(d)}, but have grown little since the last cut`
      : `${messages(d)} are within ${budget(d)}`,
  "under floor": (d) =>
    d.size < d.floor
      ? `the messages that one could shorten have ${beside(d.size, d.floor)} tokens, and it starts to pay at ${beside(d.floor, d.size)}`
      : `most of ${messages(d)} would have to stay`,
  "cheaper to keep": (d) =>
    isTooRisky(d)
      ? `one would cost about ${worth(d, d.price)}, which is lost if the session ends now. ` +
        `On a conversation that has cost ${worth(d, d.direct_cost)} uncut, the proxy risks only ${worth(d, d.most_at_risk)}`
      : `one would cost about ${worth(d, d.price)}, so the proxy waits until resending old messages has cost ` +
        `${worth(d, d.rent_needed)}. So far it has cost ${worth(d, d.rent)}`,
  "first turn": () => "this is the first turn that the proxy has seen, and it may be the only one",
  "no recall": (d) =>
    "the model could not get back what a cut removes, " +
    (d.fallback && d.fallback !== "no-markers"
      ? "since the API refused the proxy's recall tool"
      : "since the client sends no tools or forces one, or the proxy's tools are off. With --own-tools always, a client with no tools gets recall too"),
  "edits off": () => "edits were off for this request",
  "side request": () => "the conversation does not go on from this side request",
  subscription: () => SUBSCRIPTION,
};
// A turn keeps only its last decision. These triggers tell the reason of any compaction by themselves.
const REASONS = { idle: "cold cache", manual: "client asked", tool: "model asked", reactive: "too long", thinking: "stale thinking" };

export const isDue = (decision) => Object.hasOwn(WHY, decision.reason);

/** A cut to save money has several conditions. This names the one that was met last. */
function whyItPays(d) {
  const cut = `a cut, which was expected to cost ${worth(d, d.price)}`;
  if (d.keep?.reason === "under floor") return `the messages had grown large enough for ${cut}`;
  if (d.keep && isTooRisky(d.keep)) return `the conversation had by now cost enough (${worth(d, d.direct_cost)} uncut) to risk ${cut}`;
  return `resending old messages had cost ${worth(d, d.rent)}, enough to justify ${cut}`;
}

/** The reason for a compaction, or nothing where that is not known. */
export function whyCut({ trigger, stages, cold_because }, decision) {
  if (stages.join() === "spill") return "new results were very large. They were sent as previews";
  // Where a refusal led to a second cut, the decision has that one's reason, but still the first one's numbers.
  const isFirstReason = decision && !Object.values(REASONS).includes(decision.reason);
  const reason = REASONS[trigger] ?? (isFirstReason ? decision.reason : null);
  const overLimit = decision?.size > decision?.limit && `the messages were over their limit of ${limit(decision)}`;
  return WHY[reason]?.({ ...decision, cold_because }) ?? overLimit;
}

export function noCutText(decision) {
  const { reason, cuts } = decision;
  if (!isDue(decision)) return WHY_NOT[reason] ? `No cut: ${WHY_NOT[reason](decision)}.` : "No cut.";
  return `A cut was due, because ${WHY[reason](decision)}. ${cuts ? "But there was nothing to remove." : "It waits for a summary, which is made in the background."}`;
}
