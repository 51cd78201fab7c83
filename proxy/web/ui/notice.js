// A line in the corner, which says what was done or what went wrong.

import { byId } from "./dom.js";

const SHOWN_MS = 8000; // longer than a poll, so that trouble which lasts stays on show
const timers = new Map();

function show(element, text) {
  Object.assign(element, { hidden: false, textContent: text });
  clearTimeout(timers.get(element));
  timers.set(element, setTimeout(() => element.toggleAttribute("hidden", true), SHOWN_MS));
}

export const say = (text) => show(byId("done"), text);
export const warn = (text) => show(byId("trouble"), text);
