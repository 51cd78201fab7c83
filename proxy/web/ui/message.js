// A message on the page: its ref, who spoke, its parts with their links, and what became of it.

import { asText, partsOf, REF } from "./content.js";
import { shown } from "./conversation.js";
import { byId, fill, html, sync } from "./dom.js";
import { count } from "./format.js";

const SHOWN_CHARS = 900;
const SHOWN_LINES = 14;
const LEAST_HIDDEN_CHARS = 160; // fewer are not worth a button
const GIST_CHARS = 160;
const STYLED_CHARS = 200_000;
const EMPHASIS = /(^#{1,4} .+|\*\*[^*\n]+\*\*|`[^`\n]+`)/m;
const CONTEXT_CHARS = 12;
const BREAK = /[\n`*]/; // text is styled in pieces, which end at these
const held = new WeakMap();
const typed = new WeakMap();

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

/** All the text in a part's element, on show or not. It is where `SEARCHED` finds it once the part is unfolded. */
export const textsOf = (element) => held.get(element).texts;
export const SEARCHED = ".call summary b, pre, .words";

export const unfold = (element) => held.get(element).unfold?.();
const isUnfolded = (element) => Boolean(element?.querySelector("details[open], .unfolded"));

/** What is folded or cut short is not built until it is asked for. */
function partElement(part) {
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

/** `watchRefLinks` gives the link its target. */
const refLink = (ref, attributes) => html("a", { "data-ref": ref, href: "#", ...attributes }, ref);

/** Makes links of the refs in what the proxy wrote. It quotes people too, whose "m5.2" may be a kind of server. */
export function withLinks(text) {
  const pieces = text.split(REF);
  if (pieces.length === 1) return pieces;
  const lookalikes = lookalikesIn(shown.conversation.messages);
  const isQuoted = (at) =>
    lookalikes.some(({ before, ref, after }) => ref === pieces[at] && pieces[at - 1].endsWith(before) && pieces[at + 1].startsWith(after));
  return pieces.map((piece, at) => (at % 2 && shown.conversation.has(piece) && !isQuoted(at) ? refLink(piece) : piece));
}

/** What looks like a ref in a person's words, with the text on either side by which a quotation of it is known. */
function lookalikesIn(messages) {
  if (!typed.has(messages)) {
    const parts = messages.filter(({ role }) => role === "user").flatMap((message) => partsOf(message));
    const lines = parts.filter(({ kind }) => kind === "words").flatMap(({ text }) => text.split(BREAK));
    typed.set(messages, lines.flatMap((line) => inContext(line.trim().split(REF))));
  }
  return typed.get(messages);
}

const inContext = (pieces) =>
  pieces.flatMap((ref, at) => (at % 2 ? { before: pieces[at - 1].slice(-CONTEXT_CHARS), ref, after: pieces[at + 1].slice(0, CONTEXT_CHARS) } : []));
