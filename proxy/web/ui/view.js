// What the model saw at the chosen turn: its messages, the carry-over, the summary, or the system prompt and tools.

import { asText, blocksOf, textOf } from "./content.js";
import { byId, fill, html, markCurrent } from "./dom.js";
import { fold, messageRow, setState, words } from "./message.js";
import { keepingEnd, scrollTo } from "./scroll.js";

const pane = byId("view");
const prose = (content) => words(blocksOf(content).map(textOf).join("\n\n"));
const note = (text) => html("p", { class: "quiet" }, text);
let keys = []; // of what the pane holds

const SHEETS = {
  "carry-over": (view) => {
    const carried = view.messages.filter((_, at) => view.sources[at].origin === "carry-over");
    return carried.length ? carried.map((each) => prose(each.content)) : note("No rounds had been removed by this turn, so it has no carry-over.");
  },
  summary: (view, shadow) => {
    if (shadow && view.summary) return note("A model would have written a summary by this turn. Shadow mode calls none, and counts a blank of that size.");
    return view.summary ? words(view.summary) : note("This turn has no summary. One is written only when the cheaper stages are not enough, or on request.");
  },
  system: ({ system, tools }) => [
    html("h3", {}, "Tools"),
    ...(Array.isArray(tools) && tools.length ? tools.map(toolFold) : [note("None.")]),
    html("h3", {}, "System prompt"),
    system ? prose(system) : note("None."),
  ],
};

const toolFold = (tool) => fold(asText(tool?.name), asText(tool?.description), () => asText(tool), "call");

export function clearView() {
  pane.replaceChildren();
  keys = [];
}

export function showView(view, shadow, wanted) {
  const part = Object.hasOwn(SHEETS, wanted) ? wanted : "messages";
  byId("view-title").textContent = shadow ? "What it would have seen" : "What the model saw";
  for (const button of byId("parts").children) button.ariaPressed = button.value === part;
  if (part === "messages") return showRows(view);
  const sheet = html("div", { class: "sheet" }, SHEETS[part](view, shadow));
  if (keys[0] === sheet.textContent) return;
  keys = [sheet.textContent];
  fill(pane, sheet).scrollTop = 0;
}

/** Between checkpoints a view only grows, so most rows stay, with their folds. */
function showRows({ messages, sources, states }) {
  const fresh = messages.map((message, at) => JSON.stringify([sources[at], message]));
  let stay = 0;
  while (stay < fresh.length && fresh[stay] === keys[stay]) stay++;
  keys = fresh;
  if (!stay) pane.replaceChildren();
  keepingEnd(pane, () => {
    while (pane.children.length > stay) pane.lastChild.remove();
    for (let at = stay; at < messages.length; at++) pane.append(row(messages[at], sources[at], states));
  });
}

function row(message, { ref, origin }, states) {
  const element = messageRow(message, ref);
  const ours = origin === "carry-over" || origin === "hidden";
  setState(element, ours ? origin : states[Number(ref.slice(1))]);
  return element;
}

/** Points at a message of the history, or at the carry-over that stands in for it. */
export function pointAt(ref, view) {
  const rows = [...pane.querySelectorAll(".message")];
  const archived = ref && view.states[Number(ref.slice(1))] === "archived";
  const found = rows.find(({ dataset }) => (dataset.state === "carry-over" ? archived : dataset.ref === ref));
  markCurrent(pane, found);
  scrollTo(found);
}
