// The mark of each kind of event. They differ in shape, so that colour is not needed to tell them apart.

import { html, svg } from "./dom.js";

const SHAPES = {
  compaction: "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z",
  recall: "m-3.5 0a3.5 3.5 0 1 0 7 0 3.5 3.5 0 1 0-7 0",
  refusal: "m0-4 4.5 8h-9z",
  fallback: "m-3.5-3.5h7v7h-7z",
  failure: "m-3-3 6 6m0-6-6 6",
  left: "m-2-3.5v7m4 0v-7",
};

export const mark = (kind, x, y, title) => svg("path", { class: `mark ${kind}`, d: `M${x} ${y}${SHAPES[kind]}` }, title);

export const markIcon = (kind) => svg("svg", { class: "icon", viewBox: "-6 -6 12 12", "aria-hidden": "true" }, mark(kind, 0, 0));

export const eventLine = ({ kind, text }, ...more) => html("p", { class: "event" }, markIcon(kind), text, ...more);
