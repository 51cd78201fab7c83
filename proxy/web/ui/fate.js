// Says what became of the chosen message at the chosen turn and, if it was archived, what was left of it.

import { placeOf, readable } from "./content.js";
import { byId, html, redraw } from "./dom.js";
import { quoted, whole } from "./format.js";
import { withLinks } from "./refs.js";

const SAID = {
  kept: "was in the view, whole.",
  stubbed: "was in the view, but shortened.",
  archived: "was archived.",
};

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
