// The mark of each kind of event. They differ in shape, so that colour is not needed to tell them apart.

import { html, svg } from "./dom.js";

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
