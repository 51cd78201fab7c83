// Whether each cut was worth it: what it cost, what it has saved since, and when that covered the cost.
//
// A turn knows only what all the cuts before it saved together. That sum is shared out here, so the cuts of a history
// add up to its saving by cuts, and none gets the credit for what an earlier one removed.

import { fineDollars, plainInput, whole } from "./format.js";
import { isShadow, tokenPrice, viewTokens } from "./turn.js";

const USUAL_READ_PRICE = 0.1;
const UNCACHED_PRICE = 0.9; // a prompt that costs this much a token was mostly not read from the cache

const removedBy = (cuts) => cuts.reduce((sum, cut) => sum + Math.max(0, cut.pre_tokens - cut.post_tokens), 0);

/** A sentence for each turn that was cut. `cutsAt` gives a turn's compactions. */
export function paybacks(turns, cutsAt) {
  const inDollars = turns.every((turn) => turn.savings.saved_by_cuts_usd !== null);
  const accounts = accountsOf(turns, cutsAt, inDollars);
  return new Map(accounts.map((account) => [account.turn, sentence(account, inDollars ? fineDollars : plainInput)]));
}

function accountsOf(turns, cutsAt, inDollars) {
  const accounts = [];
  // A fork starts from a view that was cut in another session.
  const [first] = turns;
  let removed = first.parent ? Math.max(0, first.history_tokens - viewTokens(first) - removedBy(cutsAt(first))) : 0;
  let next = { cost: 0, saved: 0, removed: 0 }; // a cut's summary may be paid for some turns before it is made
  let readPrice = USUAL_READ_PRICE;
  for (const turn of turns) {
    const { savings } = turn;
    if (cutsAt(turn).length) Object.assign(next, { turn, removed: next.removed + removedBy(cutsAt(turn)) });
    const buys = next.turn || turn.summary_calls > 0;
    const [saved, unit] = inDollars ? [savings.saved_by_cuts_usd, tokenPrice(turn) ?? 0] : [savings.saved_by_cuts, 1];

    // On a turn that pays for a new cut, the earlier ones get what their tokens would have cost, and the new one the rest.
    const uncutPrice = (savings.direct_cost - savings.saved_by_markers) / Math.max(turn.history_tokens, 1);
    const cached = uncutPrice < UNCACHED_PRICE;
    if (!buys && cached && removed && !turn.hidden_rounds && saved > 0) readPrice = savings.saved_by_cuts / removed;
    const byEarlier = buys ? removed * unit * (cached ? Math.min(readPrice, uncutPrice) : uncutPrice) : saved;
    for (const account of accounts) account.saved += removed && (byEarlier * account.removed) / removed;
    next.cost += Math.max(0, byEarlier - saved);
    next.saved += Math.max(0, saved - byEarlier);

    // If the turn failed, it is the next try that pays to cache the new view.
    if (next.turn && turn.status === 200) {
      accounts.push(next);
      removed += next.removed;
      next = { cost: 0, saved: 0, removed: 0 };
    }
    for (const account of accounts) account.paidAt = account.saved >= account.cost ? (account.paidAt ?? turn) : null;
  }
  return accounts;
}

function sentence({ turn, cost, saved, paidAt }, amount) {
  const price = cost ? `${amount(cost)} extra` : "nothing extra";
  const gain = saved < 0 ? `lost ${amount(-saved)} more` : `saved ${amount(saved)}`;
  const verdict = paidAt ? `Paid back ${paidAt === turn ? "at once" : `at turn ${whole(paidAt.turn)}`}` : "Not paid back yet";
  if (isShadow(turn)) return `${verdict}, if on: cutting here would have cost ${price}, and ${gain} so far.`;
  return `${verdict}: cutting here cost ${price}, and has ${gain} so far.`;
}
