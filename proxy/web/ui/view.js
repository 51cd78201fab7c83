// What the model saw at the chosen turn: its messages, the carry-over, the summary, or the system prompt and tools.

import { move } from "./address.js";
import { asText, blocksOf, isShadow, parseRef, partsOf, placeOf, proseOf, textOf } from "./content.js";
import { byId, html, markCurrent, sync } from "./dom.js";
import { inDollars } from "./figures.js";
import { headline } from "./format.js";
import { emptyRow, setState, showMessage, showParts } from "./message.js";
import { remainderText } from "./payback.js";
import { bringIntoSight, clearPane, keepingEnd } from "./scroll.js";
import { showTimeline } from "./timeline.js";

const pane = byId("view");
let tab = null;

const ABOUT = {
  messages: "This is the view, which is sent in place of the whole history.",
  "carry-over": "The carry-over is the proxy's note that stands in for the archived messages.",
  summary: "A model writes the summary, which is a part of the carry-over.",
  system: "These come before the messages, and are never cut.",
  events: "Every event on this branch. Costs are estimates, at list prices.",
};
const CARRY_OVER = "The proxy's note that stands in for the archived messages:";

const prose = (text, linked) => ({ kind: "words", text, whole: true, linked });
const toolPart = (tool) => ({ kind: "call", name: asText(tool?.name), gist: asText(tool?.description), text: asText(tool) });
const carryOvers = (view) => view.messages.filter((_, at) => view.sources[at].origin === "carry-over").map((each) => proseOf(each.content));

// Each gives its sections: a heading, its parts, and what to say if there are none.
const SHEETS = {
  "carry-over": (view) => [
    { parts: carryOvers(view).map((text) => prose(text, true)), none: "No rounds had been removed by this turn, so it has no carry-over." },
  ],
  summary: ({ summary }, shadow) => [
    shadow && summary
      ? { parts: [], none: "A model would have written a summary by this turn. Shadow mode calls none, and counts a blank of that size." }
      : { parts: summary ? [prose(asText(summary), true)] : [], none: "No summary had been written by this turn." },
  ],
  system: ({ system, tools }) => [
    { heading: "Tools", parts: Array.isArray(tools) ? tools.map(toolPart) : [], none: "None." },
    { heading: "System prompt", parts: system ? [prose(proseOf(system), false)] : [], none: "None." },
  ],
};

export function watchTabs() {
  for (const button of byId("tabs").children) button.onclick = () => move({ show: button.value !== "messages" && button.value });
}

export function showNoView(why) {
  pane.ariaBusy = false;
  sync(pane, [why], String, () => html("p", { class: "sheet quiet" }, why));
}

/** While the tab is the same, only what has changed is replaced, so the reader keeps their place. */
export function showView(conversation, turn, view, wanted, following) {
  const was = tab;
  tab = wanted === "events" || Object.hasOwn(SHEETS, wanted) ? wanted : "messages";
  if (tab !== was) clearPane(pane);
  const [did, saw] = isShadow(turn) ? ["What it would have done", "What it would have seen"] : ["What the proxy did", "What the model saw"];
  byId("view-title").textContent = tab === "events" ? did : saw;
  byId("view-note").textContent = ABOUT[tab] + (tab === "events" ? remainderText(conversation.netDollars, inDollars(headline(conversation.session))) : "");
  for (const button of byId("tabs").children) button.ariaPressed = button.value === tab;
  if (tab === "events") showTimeline(pane, conversation, turn);
  else if (!turn.archived) showNoView("No text of this turn was kept.");
  else if (tab === "messages") keepingEnd(pane, following, () => showRows(view, conversation.messages));
  else showSheets(SHEETS[tab](view, isShadow(turn)));
}

function showSheets(sections) {
  const sheet = ({ heading }) => html("div", { class: "sheet" }, heading && html("h3", {}, heading), html("div", { class: "blocks" }), html("p", { class: "quiet" }));
  sync(pane, sections, (_, at) => at, sheet).forEach((element, at) => {
    const { parts, none } = sections[at];
    showParts(element.querySelector(".blocks"), parts);
    element.lastChild.textContent = parts.length ? "" : none;
  });
}

function showRows({ messages, sources, states }, history) {
  // One carry-over follows another at a new ref, and is the same row to its reader.
  const keyOf = ({ ref, origin }) => (origin === "carry-over" ? origin : `${ref} ${["hidden", "pin"].includes(origin) && origin}`);
  const rowFor = ({ ref, origin }) => emptyRow(ref, origin === "carry-over" && CARRY_OVER);
  sync(pane, sources, keyOf, rowFor).forEach((row, at) => {
    const [message, { ref, origin, hidden_blocks }] = [messages[at], sources[at]];
    const state = { history: states[parseRef(ref).at] ?? "reply", kept: "repeated" }[origin] ?? origin;
    const originals = blocksOf(history[parseRef(ref).at]?.content).map(textOf);
    // "m1" is a ref only in text that the proxy wrote. Elsewhere it may be a chip or a variable.
    const about = (block, index) => ({ linked: !originals.includes(textOf(block)), ours: hidden_blocks.includes(index) });
    showMessage(row, ["carry-over", "pin"].includes(origin) ? "proxy" : message.role, partsOf(message, about));
    setState(row, state);
  });
}

/** Marks what the view has of a message of the history, or else the carry-over that stands in for it. */
export function pointAt(ref, view, scroll) {
  const at = placeOf(ref);
  const itself = `.message[data-ref="m${at}"]:not([data-state="carry-over"], [data-state="hidden"], [data-state="pin"])`;
  const row = pane.querySelector(itself) ?? (view.states[at] === "archived" ? pane.querySelector('.message[data-state="carry-over"]') : null);
  if (tab === "messages") markCurrent(pane, row);
  if (scroll) bringIntoSight(row);
}
