// History size against view size, turn by turn. It is also the slider that chooses a turn.

import { viewTokens } from "./content.js";
import { byId, fill, html, redraw, svg } from "./dom.js";
import { KINDS, mark, markIcon } from "./events.js";
import { short, whole } from "./format.js";

const MARGIN = { right: 10, bottom: 18, left: 38 };
const SNAP_PIXELS = 6;
const MARK_PIXELS = 11; // a turn's marks hang one below another
const SERIES = { history: (turn) => turn.history_tokens, view: viewTokens };

const chart = byId("chart");
const cursor = svg("g", { class: "cursor" });
let conversation, chosen, x, y;

export function watchChart(choose) {
  const pick = (event) => {
    const pointed = event.clientX - chart.getBoundingClientRect().left;
    const distance = (turn) => Math.abs(x(conversation.turns.indexOf(turn)) - pointed);
    const nearest = (turns) => turns.reduce((best, turn) => (distance(turn) < distance(best) ? turn : best), turns[0]);
    // With many turns to a pixel, a click beside a mark means that mark.
    const marked = event.type === "pointerdown" && nearest(conversation.turns.filter((turn) => conversation.eventsAt(turn).length));
    choose(marked && distance(marked) < SNAP_PIXELS ? marked : nearest(conversation.turns));
  };
  chart.onpointerdown = (event) => {
    chart.setPointerCapture(event.pointerId);
    pick(event);
  };
  chart.onpointermove = (event) => {
    if (chart.hasPointerCapture(event.pointerId)) pick(event);
  };
  chart.onkeydown = (event) => {
    const last = conversation.turns.length - 1;
    const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -last, End: last }[event.key];
    if (by === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(conversation.turns[Math.min(Math.max(conversation.turns.indexOf(chosen) + by, 0), last)]);
  };
  new ResizeObserver(() => chosen && drawChart(conversation)).observe(chart);
}

export function drawChart(shown) {
  conversation = shown;
  const { turns } = conversation;
  const { width, height } = chart.getBoundingClientRect();
  const most = turns.reduce((size, turn) => Math.max(size, turn.history_tokens, viewTokens(turn)), 1);
  const last = turns.length - 1;
  x = (at) => MARGIN.left + (width - MARGIN.left - MARGIN.right) * (last ? at / last : 0.5);
  const top = 3 + MARK_PIXELS * turns.reduce((rows, turn) => Math.max(rows, conversation.eventsAt(turn).length), 1);
  y = (size) => top + (height - top - MARGIN.bottom) * (1 - size / most);

  const rules = ticks(most, 4).flatMap((size) => [
    svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(size), y2: y(size) }),
    svg("text", { x: MARGIN.left - 6, y: y(size) + 3.5, "text-anchor": "end" }, short(size)),
  ]);
  const numbers = ticks(turns.length, width / 70).map((place) => {
    const at = Math.max(place - 1, 0);
    return svg("text", { x: x(at), y: height - 4, "text-anchor": at === last ? "end" : "middle" }, whole(turns[at].turn));
  });
  const series = Object.entries(SERIES).map(([name, size]) => {
    const points = turns.map((turn, at) => `${x(at)},${y(size(turn))}`).join(" ");
    return svg("g", { class: name },
      svg("polygon", { class: "area", points: `${x(0)},${y(0)} ${points} ${x(last)},${y(0)}` }),
      svg("polyline", { class: "curve", points }));
  });
  fill(chart, rules, numbers, series, cursor, turns.flatMap(marks));
  const kinds = Object.keys(KINDS).filter((kind) => turns.some((turn) => conversation.eventsAt(turn).some((event) => event.kind === kind)));
  redraw(byId("mark-keys"), kinds, () => kinds.map((kind) => html("span", {}, markIcon(kind), KINDS[kind])));
  if (turns.includes(chosen)) moveCursor(chosen);
}

export function moveCursor(turn) {
  chosen = turn;
  const at = x(conversation.turns.indexOf(turn));
  fill(cursor,
    svg("line", { x1: at, x2: at, y1: MARK_PIXELS, y2: y(0) }),
    Object.entries(SERIES).map(([name, size]) => svg("circle", { class: name, cx: at, cy: y(size(turn)), r: 4 })));
  chart.ariaValueMin = conversation.turns[0].turn;
  chart.ariaValueMax = conversation.turns.at(-1).turn;
  chart.ariaValueNow = turn.turn;
  chart.ariaValueText = `Turn ${turn.turn}: history ${whole(turn.history_tokens)} tokens, view ${whole(viewTokens(turn))}`;
}

function marks(turn, at) {
  const events = conversation.eventsAt(turn);
  const cut = events.some((event) => event.compaction);
  return [
    cut && svg("line", { class: "drop", x1: x(at), x2: x(at), y1: MARK_PIXELS, y2: y(viewTokens(turn)) }),
    ...events.map(({ kind, text }, row) => mark(kind, x(at), 6.5 + row * MARK_PIXELS, svg("title", {}, `Turn ${turn.turn}: ${text}`))),
  ];
}

/** Round numbers from 0 up to `most`, in at most about `steps` steps. */
function ticks(most, steps) {
  const rough = Math.max(1, most / Math.max(steps, 1));
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, at) => at * step);
}
