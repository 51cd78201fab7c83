// The headline figures, of a session or of all.

import { html, redraw } from "./dom.js";
import { count, dollars, saving, short, whole } from "./format.js";

const HOW = "An estimate, in tokens of plain input: weighed by cache reads and writes, and net of the proxy's own calls.";
const LIST_PRICES = "At list prices. On a subscription you save quota, not dollars.";

export function showFigures(element, totals, compactions) {
  const { savings, shadow_savings, turns } = totals;
  const { percent, text } = saving(savings);
  const tone = (percent > 0 && "good") || (percent < 0 && "bad");
  const { shadow } = savings;
  const saved = shadow ? "Estimated saving, if on" : "Estimated saving";
  const priced = savings.saved_usd !== null;
  redraw(element, [totals, compactions], () => [
    figure(saved, text, `input cost ${short(savings.direct_cost)} → ${short(savings.cost)}`, tone, HOW),
    priced ? inDollars(savings, tone) : totals.unpriced_turns > 0 && figure("Dollars saved", "–", unpriced(totals)),
    savings.saved_by_markers !== 0 && byCause(savings, priced),
    figure("Largest view", short(totals.peak_view_tokens), `history ${short(totals.peak_history_tokens)}`),
    figure("Compactions", whole(compactions), count(totals.summary_calls, "summary call")),
    figure("Turns", whole(turns), shadow_savings && !shadow ? shadowNote(totals) : count(totals.hidden_rounds, "hidden round")),
    priced && html("div", { class: "footnote" }, html("dt", { hidden: "" }, "Dollars"), html("dd", {}, LIST_PRICES)),
  ]);
}

export const unpriced = ({ unpriced_turns }) => `no known price for ${count(unpriced_turns, "turn")}`;

const shadowNote = ({ shadow_turns, shadow_savings }) => `${whole(shadow_turns)} in shadow: ${saving(shadow_savings).text} if on`;

function inDollars({ saved_usd, cost_usd, direct_cost_usd, shadow }, tone) {
  return figure(shadow ? "Dollars saved, if on" : "Dollars saved", dollars(saved_usd), `${dollars(direct_cost_usd)} → ${dollars(cost_usd)}`, tone);
}

function byCause(savings, priced) {
  const [markers, cuts] = ["saved_by_markers", "saved_by_cuts"].map((name) => (priced ? dollars(savings[`${name}_usd`]) : whole(savings[name])));
  return figure("Saved by markers", markers, `${cuts} by cuts`, null, "What the proxy's cache markers and pings would have saved with no cut.");
}

function figure(name, value, note, tone, title) {
  return html("div", { title }, html("dt", {}, name), html("dd", {}, html("b", { class: tone }, value), html("small", {}, note)));
}
