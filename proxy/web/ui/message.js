// A message on the page. What is folded or cut short is not built until it is asked for.

import { argumentsOf, asText, blocksOf, imageUrl, isCall, isResult, textOf } from "./content.js";
import { fill, html } from "./dom.js";
import { count } from "./format.js";

const SHOWN_CHARS = 900;
const SHOWN_LINES = 14;
const GIST_CHARS = 160;
const STYLED_CHARS = 200_000;
const NOTICE = /^\s*<(system-reminder|local-command-\w+)>/; // what a harness adds to the user's words
const LONG_PATH = /(?<!\S)(?:\/[^\s/]+){2,}((?:\/[^\s/]+){3})/g;
const EMPHASIS = /(^#{1,4} .+|\*\*[^*\n]+\*\*|`[^`\n]+`)/m;

const unfolders = new WeakMap();

/** Shows all of one block, given its element. */
export const unfold = (element) => unfolders.get(element)?.();

export const blockElements = (row) => [...row.querySelector(".blocks").children];

export function messageRow(message, ref) {
  const blocks = blocksOf(message.content);
  const spoken = message.role === "user" && blocks.some(isWords);
  const role = message.role === "user" && !spoken && blocks.some(isResult) ? "tool" : asText(message.role);
  // The link's target is filled in when it is pointed at, since it depends on where the reader is.
  const header = html("header", {}, html("a", { "data-ref": ref, href: "#", tabindex: -1 }, ref), html("span", { class: "role" }, role));
  return html("article", { class: spoken ? "message spoken" : "message", "data-ref": ref, tabindex: -1 },
    header, html("div", { class: "blocks" }, blocks.map(blockElement)), html("footer", {}));
}

export function setState(row, state, label = state) {
  if (row.dataset.state === state) return;
  row.dataset.state = state;
  row.lastChild.textContent = label;
}

const isWords = (block) => block.type === "text" && !NOTICE.test(textOf(block));

function blockElement(block) {
  if (isWords(block)) return shortened(textOf(block));
  if (imageUrl(block)) return html("div", {}, picture(block));
  const all = () => textOf(block);
  if (isCall(block)) return fold(asText(block.name), keyArgument(block), all, "call");
  if (!isResult(block)) return fold(block.type === "text" ? "notice" : block.type.replaceAll("_", " "), all().replace(NOTICE, ""), all);
  const element = fold(block.is_error ? "error" : "result", all(), all, block.is_error && "failed");
  element.append(...blocksOf(block.content).filter(imageUrl).map(picture));
  return element;
}

/** The first text among its arguments. It is the end of a path that tells one from another. */
function keyArgument(call) {
  const text = Object.values(argumentsOf(call)).find((value) => typeof value === "string") ?? textOf(call);
  return text.slice(0, 4 * GIST_CHARS).replace(LONG_PATH, "…$1");
}

/** One line, which opens to the text that `all` returns. */
export function fold(name, gist, all, kind) {
  const line = gist.slice(0, 4 * GIST_CHARS).replace(/\s+/g, " ").trim().slice(0, GIST_CHARS);
  const details = html("details", {}, html("summary", {}, html("b", {}, name), html("span", {}, line)));
  const build = () => details.children.length > 1 || details.append(html("pre", {}, all() || "(no text)"));
  details.ontoggle = build;
  const element = html("div", { class: kind }, details);
  unfolders.set(element, () => {
    build();
    details.open = true;
  });
  return element;
}

/** Markdown's marks stay, since the model saw them; they only gain weight. */
export function words(text) {
  const styled = (part, at) => (at % 2 ? html(part[0] === "`" ? "code" : "b", {}, part) : part);
  return html("div", { class: "words", dir: "auto" }, text.length > STYLED_CHARS ? text : text.split(EMPHASIS).map(styled));
}

function shortened(text) {
  const start = text.slice(0, SHOWN_CHARS).split("\n", SHOWN_LINES).join("\n");
  if (text.length - start.length < GIST_CHARS) return html("div", {}, words(text));
  const more = html("button", { class: "plain more" }, `Show all ${count(text.length, "character")}`);
  const element = html("div", {}, words(`${start.trimEnd()} …`), more);
  unfolders.set(element, () => fill(element, words(text)));
  more.onclick = () => {
    unfold(element);
    element.closest(".message").focus({ preventScroll: true });
  };
  return element;
}

function picture(block) {
  const image = html("img", { loading: "lazy", alt: "Image in the conversation", src: imageUrl(block) });
  const button = html("button", { class: "picture", "aria-pressed": "false" }, image);
  button.onclick = () => (button.ariaPressed = button.ariaPressed === "false");
  return button;
}
