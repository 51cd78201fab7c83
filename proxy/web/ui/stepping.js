// Stepping from turn to turn, and from message to message.

import { here, move } from "./address.js";
import { moveCursor, watchChart } from "./chart.js";
import { byId } from "./dom.js";
import { showTurn } from "./heading.js";
import { bringIntoSight, scrollToEnd } from "./scroll.js";
import { shown } from "./shown.js";
import { chooseMessage, currentRow, rowAt } from "./transcript.js";

export function watchStepping() {
  watchChart(chooseTurn);
  for (const button of byId("turn-steps").children) button.onclick = () => chooseTurn(steps()[button.id]);
  byId("latest").onclick = chooseLatest;
  byId("deselect").onclick = () => move({ message: null, find: null });
  byId("story").onclick = ({ target }) => {
    if (!target.matches("button")) return;
    move({ branch: shown.conversation.branchInAddress, turn: target.value, show: "events" });
    byId("view").parentElement.scrollIntoView({ block: "nearest" });
  };
}

/** All that needs no request, so that the chart answers at once. */
export function showChosenTurn() {
  const turn = shown.conversation.turn(here().turn);
  showTurn(shown.conversation, turn);
  moveCursor(turn);
  for (const [id, target] of Object.entries(steps())) byId(id).disabled = !target;
  byId("latest").ariaPressed = !here().turn;
  return turn;
}

/** Unless a message is chosen: then the reader is watching what becomes of it. */
export function scrollToTurn(turn) {
  if (!here().message) bringIntoSight(rowAt(`m${turn.messages - 1}`));
}

function steps() {
  const { conversation } = shown;
  const at = conversation.turns.indexOf(conversation.turn(here().turn));
  const [earlier, later] = [conversation.turns.slice(0, at).reverse(), conversation.turns.slice(at + 1)];
  const compacted = (turn) => conversation.eventsAt(turn).some((event) => event.compaction);
  return {
    "earlier-compaction": earlier.find(compacted),
    "earlier-turn": earlier[0],
    "later-turn": later[0],
    "later-compaction": later.find(compacted),
  };
}

function chooseTurn(turn) {
  move({ branch: shown.conversation.branchInAddress, turn: turn.turn });
  scrollToTurn(showChosenTurn());
}

function chooseLatest() {
  const { branch, newest } = shown.conversation;
  const fork = !branch.isNewest && branch.part === newest.part; // which may be growing too
  move({ branch: fork && branch.own_turns.at(-1), turn: null, message: null, find: null });
  showChosenTurn();
  scrollToEnd(byId("transcript"));
  if (!here().show) scrollToEnd(byId("view"));
}

export function stepMessage(by) {
  const row = rowAt(here().message);
  const next = row ? (by > 0 ? row.nextSibling : row.previousSibling) : currentRow();
  if (!next) return;
  next.focus({ preventScroll: true });
  chooseMessage(next.dataset.ref);
  move({ branch: shown.conversation.tip.turn, message: next.dataset.ref, find: null });
}
