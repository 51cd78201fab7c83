// A message on the page: its ref, who spoke, its parts, and what became of it.

import { asText } from "./content.js";
import { html, sync } from "./dom.js";
import { isUnfolded, partElement, unfold } from "./part.js";
import { refLink } from "./refs.js";

// Who spoke in the user's role, by the first of these kinds of part that the message has.
const SPEAKERS = { words: "user", picture: "user", result: "tool", program: "program", instructions: "client", harness: "client" };

export const partElements = (row) => [...row.querySelector(".blocks").children];

export function emptyRow(ref, caption) {
  const header = html("header", {}, refLink(ref, { tabindex: -1 }), html("span", { class: "role" }));
  return html("article", { class: "message", "data-ref": ref, tabindex: -1 },
    caption && html("p", { class: "caption quiet" }, caption), header, html("div", { class: "blocks" }), html("footer", {}));
}

export function showMessage(row, role, parts) {
  const kind = role === "user" && Object.keys(SPEAKERS).find((each) => parts.some((part) => part.kind === each));
  row.querySelector(".role").textContent = SPEAKERS[kind] ?? asText(role);
  row.classList.toggle("spoken", SPEAKERS[kind] === "user");
  showParts(row.querySelector(".blocks"), parts);
}

/** A part that is as it was stays, wherever it has moved. One that replaces an unfolded part is unfolded. */
export function showParts(parent, parts) {
  const before = [...parent.children];
  const elements = sync(parent, parts, ({ block, ...content }) => JSON.stringify(content), partElement);
  elements.forEach((element, at) => {
    element.dataset.block = parts[at].block;
    if (!before.includes(element) && !elements.includes(before[at]) && isUnfolded(before[at])) unfold(element);
  });
}

export const stateName = (state) => (state === "stubbed" ? "shortened" : state);

export function setState(row, state) {
  if (row.dataset.state === state) return;
  row.dataset.state = state;
  row.lastChild.textContent = stateName(state);
}
