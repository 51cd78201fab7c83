// Moving within a session: from turn to turn, from message to message, and along the link of a ref.

import { here, link, move } from "./address.js";
import { moveCursor, watchChart } from "./chart.js";
import { parseRef } from "./content.js";
import { shown } from "./conversation.js";
import { byId } from "./dom.js";
import { showTurn } from "./heading.js";
import { bringIntoSight, scrollToEnd } from "./scroll.js";
import { chooseMessage, currentRow, rowAt } from "./transcript.js";
import { pointAt } from "./view.js";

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

/** Shows what is known of the chosen turn without a request, so that the chart answers at once. */
export function showChosenTurn() {
  const turn = shown.conversation.turn(here().turn);
  showTurn(shown.conversation, turn);
  moveCursor(turn);
  for (const [id, target] of Object.entries(steps())) byId(id).disabled = !target;
  byId("latest").ariaPressed = !here().turn;
  return turn;
}

/** Scrolls to the turn's last message, unless the reader has chosen a message to watch. */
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

/** Where a ref leads depends on where the reader is, so its link is filled in when it is pointed at. */
export function watchRefLinks() {
  for (const type of ["pointerover", "focusin", "click"]) {
    document.querySelector(".panes").addEventListener(type, ({ target, ctrlKey, metaKey, shiftKey }) => {
      if (!target.matches("a[data-ref]")) return;
      const { part, inPart } = parseRef(target.dataset.ref);
      const { session, tip } = shown.conversation;
      const elsewhere = part && { branch: session.parts[part - 1].last_turn, turn: null };
      target.href = link({ ...here(), branch: tip.turn, ...elsewhere, message: inPart, find: null });
      if (type === "click" && !(elsewhere || ctrlKey || metaKey || shiftKey)) follow(inPart, !target.closest("#history"));
    });
  }
}

/** A ref leads to its message in the transcript. The pane that the reader clicked in stays where it is. */
function follow(ref, fromView) {
  shown.place.message = ref;
  chooseMessage(ref);
  if (shown.view) pointAt(ref, shown.view, !fromView);
  if (fromView) byId("history").scrollIntoView({ block: "nearest" }); // on a phone, the panes are one above the other
}
