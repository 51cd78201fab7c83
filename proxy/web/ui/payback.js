// Whether each cut was worth it: what it cost, what it has saved since, and when that covered the cost.
//
// A turn records only what all cuts together saved on it, which is negative where it paid for one. Each cut has an
// account here, and every turn's amount is booked to those accounts, so they add up to the saving by cuts:
// - An ordinary turn's amount is shared among the cuts, by the tokens that each removed.
// - On a turn that pays for a new cut, the earlier cuts get what resending their tokens would have cost.
//   The rest is the new cut's.

import { isShadow, tokenPrice, viewTokens } from "./content.js";
import { count, dollars, fineDollars, plainInput, whole } from "./format.js";

const USUAL_READ_PRICE = 0.1;
const UNCACHED_PRICE = 0.9; // a prompt that costs this much a token was mostly not read from the cache

// The units that accounts are kept in. In dollars, a turn with no known price counts as nothing.
const DOLLARS = { saved: (turn) => turn.savings.saved_by_cuts_usd ?? 0, perToken: (turn) => tokenPrice(turn) ?? 0, write: fineDollars };
const TOKENS = { saved: (turn) => turn.savings.saved_by_cuts, perToken: () => 1, write: plainInput };

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const isUnpriced = (turn) => turn.savings.saved_by_cuts_usd === null;

/**
 * A `sentence` for each turn that was cut, and what those cuts saved in all, as `netDollars`.
 * `cutsAt` gives a turn's compactions.
 */
export function paybacks(turns, cutsAt) {
  const removedAt = (turn) => sum(cutsAt(turn).map((cut) => Math.max(0, cut.pre_tokens - cut.post_tokens)));
  const inDollars = accountsOf(turns, cutsAt, removedAt, DOLLARS);
  const inTokens = inDollars.some(({ turn }) => isUnpriced(turn)) ? accountsOf(turns, cutsAt, removedAt, TOKENS) : [];
  const sentences = new Map(inDollars.map((account, at) => {
    if (isUnpriced(account.turn)) return [account.turn, sentence(inTokens[at], TOKENS)];
    const leftOut = turns.slice(turns.indexOf(account.turn)).filter(isUnpriced).length;
    return [account.turn, sentence(account, DOLLARS) + (leftOut ? ` That leaves out ${count(leftOut, "turn")} with no known price.` : "")];
  }));
  return { sentences, netDollars: sum(inDollars.map(({ saved, cost }) => saved - cost)) };
}

function accountsOf(turns, cutsAt, removedAt, unit) {
  const [accounts, first] = [[], turns[0]];
  // A fork starts from a view that was cut in another session, which keeps its share.
  let removed = first.parent ? Math.max(0, first.history_tokens - viewTokens(first) - removedAt(first)) : 0;
  let next = { cost: 0, saved: 0, removed: 0 }; // opened early, since a summary is paid for some turns before its cut
  let readPrice = USUAL_READ_PRICE;
  for (const turn of turns) {
    if (cutsAt(turn).length) next.turn = turn;
    next.removed += removedAt(turn);
    const paysForCut = next.turn || turn.summary_calls > 0;
    if (!paysForCut) readPrice = readPriceOn(turn, removed) ?? readPrice;

    const byEarlier = paysForCut ? removed * resendPrice(turn, readPrice) * unit.perToken(turn) : unit.saved(turn);
    const byNext = unit.saved(turn) - byEarlier;
    for (const account of accounts) account.saved += removed ? (byEarlier * account.removed) / removed : 0;
    if (byNext < 0) next.cost -= byNext;
    else next.saved += byNext;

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

/** What a token of the whole history would have cost on this turn, where plain input costs 1. */
const uncutPrice = ({ savings, history_tokens }) => (savings.direct_cost - savings.saved_by_markers) / Math.max(history_tokens, 1);

/** What an old token would have cost: a cache read, unless the cache was cold. */
const resendPrice = (turn, readPrice) => (uncutPrice(turn) < UNCACHED_PRICE ? Math.min(readPrice, uncutPrice(turn)) : uncutPrice(turn));

/** Models differ in what a cache read costs. An ordinary cached turn shows it, in what each removed token saved. */
function readPriceOn(turn, removed) {
  const showsIt = removed > 0 && uncutPrice(turn) < UNCACHED_PRICE && !turn.hidden_rounds && turn.savings.saved_by_cuts > 0;
  return showsIt ? turn.savings.saved_by_cuts / removed : null;
}

function sentence({ turn, cost, saved, paidAt }, { write }) {
  const verdict = paidAt ? `Paid back ${paidAt === turn ? "at once" : `at turn ${whole(paidAt.turn)}`}` : "Not paid back yet";
  const net = saved < cost ? `a net loss of ${write(cost - saved)}` : `a net saving of ${write(saved - cost)}`;
  const since = saved < 0 ? `lost ${write(-saved)} more` : `saved ${write(saved)}`;
  const detail = cost ? `The cut cost ${write(cost)}, and has ${since}.` : "The cut cost nothing extra.";
  return `${verdict}${isShadow(turn) ? ", if on" : ""}: ${net} so far. ${detail}`;
}

/** Explains any difference between a branch's cuts and the session's figure, `usd`. */
export function remainderText(netDollars, usd) {
  const rest = usd ? usd.saved_by_cuts_usd - netDollars : 0;
  if (Math.abs(rest) < 0.005) return "";
  return ` These cuts net ${dollars(netDollars)}. The other ${dollars(rest)} of the session's saving by cuts is from elsewhere, ` +
    "such as another branch, or a summary that no cut has used.";
}
