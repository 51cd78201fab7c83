// The whole history, with each message marked by what had become of it at the chosen turn.

import { byId, fill, html, markCurrent } from "./dom.js";
import { whole } from "./format.js";
import { blockElements, messageRow, setState, unfold } from "./message.js";
import { keepingEnd, scrollTo } from "./scroll.js";

const STATES = ["kept", "stubbed", "archived"];
const pane = byId("transcript");

export const rowAt = (ref) => pane.children[/^m\d+$/.test(ref) ? Number(ref.slice(1)) : -1];

/** The first `stay` rows are left as they are, with their folds. */
export function showMessages(messages, stay) {
  if (!stay) pane.replaceChildren();
  keepingEnd(pane, () => {
    while (pane.children.length > stay) pane.lastChild.remove();
    for (let at = stay; at < messages.length; at++) pane.append(messageRow(messages[at], `m${at}`));
  });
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
    return number > 0 && html("span", { "data-state": state }, `${whole(number)} ${state}`);
  }));
}

function stripPart({ state, at, length }) {
  const title = `m${at}${length > 1 ? `–m${at + length - 1}` : ""}: ${state}`;
  const part = html("a", { "data-state": state, "data-ref": `m${at}`, href: "#", tabindex: -1, title });
  part.style.flexGrow = length;
  return part;
}

export function chooseMessage(ref) {
  markCurrent(pane, rowAt(ref));
  scrollTo(rowAt(ref));
}

/** The chosen message; else the first in sight. */
export function currentRow() {
  const { top } = pane.getBoundingClientRect();
  return pane.querySelector("[aria-current]") ?? [...pane.children].find((row) => row.getBoundingClientRect().bottom > top + 1);
}

export function toggleFolds(row) {
  const open = row.querySelectorAll("details[open]");
  if (open.length) open.forEach((details) => (details.open = false));
  else blockElements(row).forEach(unfold);
}
