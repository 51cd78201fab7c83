// The headline figures, of a session or of all.

import { html, redraw } from "./dom.js";
import { count, dollars, headline, saving, short, size, whole } from "./format.js";

const HOW = "An estimate, in tokens of plain input: weighed by cache reads and writes, and net of the proxy's own calls.";

/** The dollars of the turns that have a price, or null if none has. */
export const inDollars = (savings) => (savings.cost_usd === null ? savings.priced : savings);

export const unpriced = ({ unpriced_turns }) => `${count(unpriced_turns, "turn")} with no known price`;

export function showFigures(element, totals, compactions) {
  const { shadow_savings, turns } = totals;
  const savings = headline(totals);
  const { percent, text } = saving(savings);
  const tone = (percent > 0 && "good") || (percent < 0 && "bad");
  const ifOn = savings.shadow ? ", if on" : "";
  const usd = inDollars(savings);
  redraw(element, [totals, compactions], () => [
    figure(`Estimated saving${ifOn}`, text, `input cost ${short(savings.direct_cost)} → ${short(savings.cost)} tokens`, tone, HOW),
    usd && figure(`Dollars saved${ifOn}`, dollars(usd.saved_usd), `${dollars(usd.direct_cost_usd)} → ${dollars(usd.cost_usd)}`, tone),
    ...(savings.saved_by_markers ? byCause(savings, usd) : []),
    figure("Largest view", short(totals.peak_view_tokens), `history ${short(totals.peak_history_tokens)}`),
    figure("Compactions", whole(compactions), count(totals.summary_calls, "summary call")),
    figure("Turns", whole(turns), shadow_savings && !savings.shadow ? shadowNote(totals) : null),
    html("div", { class: "footnote" }, html("dt", { hidden: "" }, "Note"), html("dd", {}, footnote(totals, usd))),
  ]);
}

function footnote(totals, usd) {
  if (!usd) return `No dollars for ${unpriced(totals)}.`;
  return `Dollars are at list prices${totals.unpriced_turns ? `, and leave out ${unpriced(totals)}` : ""}.`;
}

function shadowNote({ shadow_turns, shadow_savings }) {
  const usd = inDollars(shadow_savings);
  return `${whole(shadow_turns)} in shadow${usd ? ` (${dollars(usd.direct_cost_usd)})` : ""}: ${saving(shadow_savings).text} saved if on`;
}

function byCause(savings, usd) {
  const [markers, cuts] = ["saved_by_markers", "saved_by_cuts"].map((name) => (usd ? dollars(usd[`${name}_usd`]) : size(savings[name])));
  return [
    figure("Saved by caching", markers, "had nothing been cut", null, "What the proxy's cache markers, and keeping the cache warm, would have saved with no cut."),
    figure("Saved by cuts", cuts, "net of their cost"),
  ];
}

function figure(name, value, note, tone, title) {
  return html("div", { title }, html("dt", {}, name), html("dd", {}, html("b", { class: tone }, value), html("small", {}, note)));
}
