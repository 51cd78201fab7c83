// One part of a message on the page. What is folded or cut short is not built until it is asked for.

import { byId, fill, html } from "./dom.js";
import { count } from "./format.js";
import { withLinks } from "./refs.js";

const SHOWN_CHARS = 900;
const SHOWN_LINES = 14;
const LEAST_HIDDEN_CHARS = 160; // fewer are not worth a button
const GIST_CHARS = 160;
const STYLED_CHARS = 200_000;
const EMPHASIS = /(^#{1,4} .+|\*\*[^*\n]+\*\*|`[^`\n]+`)/m;

const held = new WeakMap();

/** All the text in a part's element, on show or not. It is where `SEARCHED` finds it once the part is unfolded. */
export const textsOf = (element) => held.get(element).texts;
export const SEARCHED = ".call summary b, pre, .words";

export const unfold = (element) => held.get(element).unfold?.();
export const isUnfolded = (element) => Boolean(element?.querySelector("details[open], .unfolded"));

export function partElement(part) {
  const classes = ["part", part.kind === "call" && "call", part.failed && "failed", part.ours && "ours"];
  const element = html("div", { class: classes.filter(Boolean).join(" ") });
  const write = part.linked ? withLinks : (text) => [text];
  const show = part.kind === "words" ? shortened : part.kind === "picture" ? null : folded;
  held.set(element, { texts: part.kind === "call" ? [part.name, part.text] : [part.text], unfold: show?.(element, part, write) });
  element.append(...(part.images ?? []).map(picture));
  return element;
}

/** One line, which opens to the whole text. Returns the function that opens it, as `shortened` does. */
function folded(element, { name, text, gist = text }, write) {
  const line = gist.slice(0, 4 * GIST_CHARS).replace(/\s+/g, " ").trim().slice(0, GIST_CHARS);
  const details = html("details", {}, html("summary", {}, html("b", {}, name), html("span", {}, write(line))));
  const build = () => details.children.length > 1 || details.append(html("pre", {}, text ? write(text) : "(no text)"));
  details.ontoggle = build;
  element.append(details);
  return () => {
    build();
    details.open = true;
  };
}

function shortened(element, { text, whole }, write) {
  const start = text.slice(0, SHOWN_CHARS).split("\n", SHOWN_LINES).join("\n");
  if (whole || text.length - start.length < LEAST_HIDDEN_CHARS) {
    element.append(words(text, write));
    return null;
  }
  const more = html("button", { class: "plain more" }, `Show all ${count(text.length, "character")}`);
  const showAll = () => more.parentElement && fill(element, html("div", { class: "unfolded" }, words(text, write)));
  more.onclick = () => {
    showAll();
    element.closest(".message").focus({ preventScroll: true });
  };
  // A ref that was cut in two would lead to another message.
  element.append(words(`${start.replace(/\bm[\d.]+$/, "").trimEnd()} …`, write), more);
  return showAll;
}

/** Markdown's marks stay, since the model saw them; they only gain weight. */
function words(text, write) {
  const styled = (piece, at) => (at % 2 ? html(piece[0] === "`" ? "code" : "b", {}, write(piece)) : write(piece));
  return html("div", { class: "words", dir: "auto" }, text.length > STYLED_CHARS ? text : text.split(EMPHASIS).flatMap(styled));
}

function picture(src) {
  const alt = "Image in the conversation";
  const button = html("button", { class: "thumbnail", title: "Enlarge" }, html("img", { loading: "lazy", alt, src }));
  button.onclick = () => {
    const image = html("img", { alt, src });
    image.onclick = () => image.classList.toggle("actual-size");
    fill(byId("enlarged"), image).closest("dialog").showModal();
  };
  return button;
}
