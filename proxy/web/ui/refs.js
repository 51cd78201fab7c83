// Makes links of the refs in what the proxy wrote. It quotes people too, whose "m5.2" may be a kind of server.

import { partsOf, REF } from "./content.js";
import { html } from "./dom.js";
import { shown } from "./shown.js";

const CONTEXT_CHARS = 12;
const BREAK = /[\n`*]/; // text is styled in pieces, which end at these
const typed = new WeakMap();

/** ref-clicks.js gives it its target. */
export const refLink = (ref, attributes) => html("a", { "data-ref": ref, href: "#", ...attributes }, ref);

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
