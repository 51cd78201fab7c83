// The whole history, with each message marked by what had become of it at the chosen turn.

import { parseRef, partsOf, placeOf, readable } from "./content.js";
import { byId, fill, html, markCurrent, redraw, sync } from "./dom.js";
import { quoted, whole } from "./format.js";
import { emptyRow, partElements, setState, showMessage, stateName, unfold, withLinks } from "./message.js";
import { bringIntoSight, keepingEnd } from "./scroll.js";

const STATES = ["kept", "stubbed", "archived"];
const shownIn = new WeakMap();
const SAID = {
  kept: "was in the view, whole.",
  stubbed: "was in the view, but shortened.",
  archived: "was archived.",
};

const pane = byId("transcript");

export const rowAt = (ref) => pane.children[placeOf(ref) ?? -1];

export function showMessages(messages, following) {
  keepingEnd(pane, following, () => {
    sync(pane, messages, (_, at) => at, (_, at) => emptyRow(`m${at}`)).forEach((row, at) => {
      if (shownIn.get(row) !== messages[at]) showMessage(row, messages[at].role, partsOf(messages[at]));
      shownIn.set(row, messages[at]);
    });
  });
}

export function clearStates() {
  for (const row of pane.children) setState(row, "");
  fill(byId("strip"));
  fill(byId("tally"));
}

export function showStates(states, replied) {
  const runs = [];
  [...pane.children].forEach((row, at) => {
    const state = states[at] ?? (replied && at === states.length ? "reply" : "later");
    setState(row, state);
    if (runs.at(-1)?.state === state) runs.at(-1).length++;
    else runs.push({ state, at, length: 1 });
  });
  fill(byId("strip"), runs.map(stripPart));
  fill(byId("tally"), STATES.map((state) => {
    const number = states.filter((each) => each === state).length;
    return number > 0 && html("span", { "data-state": state }, `${whole(number)} ${stateName(state)}`);
  }));
}

function stripPart({ state, at, length }) {
  const title = `m${at}${length > 1 ? `–m${at + length - 1}` : ""}: ${stateName(state)}`;
  const part = html("a", { "data-state": state, "data-ref": `m${at}`, href: "#", tabindex: -1, title });
  part.style.flexGrow = length;
  return part;
}

/** Marks a message and brings it into sight. The ref of a block also unfolds that block. */
export function chooseMessage(ref) {
  const row = rowAt(ref);
  const parts = row ? partElements(row).filter((part) => Number(part.dataset.block) === parseRef(ref).block) : [];
  markCurrent(pane, row);
  parts.forEach(unfold);
  bringIntoSight(row, parts[0]);
}

/** The chosen message; else the first in sight. */
export function currentRow() {
  const { top } = pane.getBoundingClientRect();
  return pane.querySelector("[aria-current]") ?? [...pane.children].find((row) => row.getBoundingClientRect().bottom > top + 1);
}

export function toggleFolds() {
  const row = currentRow();
  if (!row) return;
  const open = row.querySelectorAll("details[open]");
  if (open.length) open.forEach((details) => details.removeAttribute("open"));
  else partElements(row).forEach(unfold);
}

/** Says what became of the chosen message at the chosen turn and, if it was archived, what was left of it. */
export function showFate(ref, conversation, turn, view) {
  byId("fate").hidden = !ref || !turn.archived;
  if (byId("fate").hidden) return;
  const at = placeOf(ref);
  const state = view.states[at];
  const left = (view.left[`m${at}`] ?? []).map(readable);
  const repeated = view.sources.some((source) => source.origin === "kept" && source.ref === `m${at}`);
  const sentence = at !== undefined && conversation.has(ref)
    ? `At turn ${whole(turn.turn)}, ${ref} ${SAID[state] ?? "had not been sent yet."} ${state === "archived" ? remains(left, repeated) : ""}`
    : `This branch has no ${conversation.messages[at] ? "block" : "message"} ${quoted(ref)}.`;
  redraw(byId("fate-text"), [sentence, left], () => [html("p", {}, sentence), ...left.map((text) => html("blockquote", { dir: "auto" }, withLinks(text)))]);
}

function remains(left, repeated) {
  if (repeated) return `The view repeats it, or a part of it, after the carry-over${left.length ? ", which also says:" : "."}`;
  return left.length ? "This is what the carry-over has of it:" : "The carry-over does not name it.";
}
