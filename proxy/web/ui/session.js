// Brings the page in line with the address: the session, its branch, the turn and the message.

import { here, link, move, reword } from "./address.js";
import { drawChart, moveCursor, watchChart } from "./chart.js";
import { byId, showMain } from "./dom.js";
import { showFate } from "./fate.js";
import { showHeading, showTurn } from "./heading.js";
import { Line } from "./line.js";
import { partElements } from "./message.js";
import { say } from "./notice.js";
import { isAtEnd, scrollTo, scrollToEnd } from "./scroll.js";
import { searchAgain, showFound, watchSearch } from "./search.js";
import { steer, updatePins } from "./steering.js";
import { openEntry } from "./timeline.js";
import { chooseMessage, clearTranscript, currentRow, rowAt, showMessages, showStates } from "./transcript.js";
import { clearView, pointAt, showView } from "./view.js";

let line = null;
let shown = {}; // the line, turn, view and tab in the panes, and the address that they were scrolled for

export const currentLine = () => line;

export function closeSession() {
  line = null;
}

/** With `poll`, asks whether the session has grown. */
export async function showSession(poll) {
  const place = await openLine(here(), poll);
  const changed = await line.follow(place.branch ?? place.turn);
  if (shown.line !== line) {
    shown = { line, place: {} };
    clearTranscript();
    clearView();
    steer(line);
  }
  showMain("session");
  byId("session").inert = false;
  byId("session").classList.toggle("following", !place.turn);
  showHeading(line);
  if (changed) {
    showMessages(line.messages, !place.turn);
    drawChart(line);
  }
  const turn = showChosenTurn();
  const newTurn = turn !== shown.turn;
  if (newTurn) {
    byId("view").ariaBusy = true;
    Object.assign(shown, { view: await line.viewAt(turn), turn });
    byId("view").ariaBusy = false;
  }
  if (changed || newTurn || shown.tab !== place.show) {
    showView(line, turn, shown.view, (shown.tab = place.show), !place.turn);
    showStates(shown.view.states, turn.status === 200);
    searchAgain();
  }
  pointAt(place.message, shown.view, false);
  showFate(place.message, line, turn, shown.view);
  // If the address has moved on meanwhile, another run follows.
  if (link(place) === link(here())) scrollFor(place, turn);
  if (changed) await updatePins();
}

/** Returns the place in full, and makes the address say it, so that it goes on meaning what the reader sees. */
async function openLine(given, poll) {
  if (line?.id !== given.session || line.tenant !== given.tenant) {
    line = new Line(given.session, given.tenant);
    byId("session").inert = true; // it still shows the last one
  }
  const parts = line.session?.parts.length;
  if (poll || !line.session) await line.poll();
  const place = { ...given, tenant: line.tenant };
  // A new part has other messages under the same refs. Only a reader who was following is taken there.
  if (line.branch && line.session.parts.length > parts && !place.branch && !place.turn) {
    if (place.message || !isAtEnd(byId("transcript"))) place.branch = String(line.branchField);
    say(`The client has compacted its history, and the conversation goes on in part ${line.session.parts.length}.`);
  }
  if (link(given) === link(here()) && link(given) !== link(place)) reword(place);
  return place;
}

/** The panes move only when the address has, never because the session has grown. */
function scrollFor(place, turn) {
  const moved = (name) => place[name] !== shown.place[name];
  if (place.turn && moved("turn")) scrollToTurn(turn);
  if (moved("message") || (moved("branch") && !moved("turn"))) chooseMessage(place.message);
  if (["message", "turn", "show"].some(moved)) pointAt(place.message, shown.view, true);
  if (moved("turn") || moved("show")) openEntry(byId("view"));
  if (place.find && moved("find") && rowAt(place.message)) showFound(partElements(rowAt(place.message)), place.find);
  shown.place = place;
}

/** Unless a message is chosen: then the reader is watching what becomes of it. */
function scrollToTurn(turn) {
  if (!here().message) scrollTo(rowAt(`m${turn.messages - 1}`));
}

/** All that needs no request, so that the chart answers at once. */
function showChosenTurn() {
  const turn = line.turn(here().turn);
  showTurn(line, turn);
  moveCursor(turn);
  for (const [id, target] of Object.entries(steps())) byId(id).disabled = !target;
  byId("latest").ariaPressed = !here().turn;
  return turn;
}

function steps() {
  const at = line.turns.indexOf(line.turn(here().turn));
  const [earlier, later] = [line.turns.slice(0, at).reverse(), line.turns.slice(at + 1)];
  const compacted = (turn) => line.eventsAt(turn).some((event) => event.compaction);
  return {
    "earlier-compaction": earlier.find(compacted),
    "earlier-turn": earlier[0],
    "later-turn": later[0],
    "later-compaction": later.find(compacted),
  };
}

function chooseTurn(turn) {
  move({ branch: line.branchField, turn: turn.turn });
  scrollToTurn(showChosenTurn());
}

export function stepMessage(by) {
  const row = rowAt(here().message);
  const next = row ? (by > 0 ? row.nextSibling : row.previousSibling) : currentRow();
  if (!next) return;
  next.focus({ preventScroll: true });
  chooseMessage(next.dataset.ref);
  move({ message: next.dataset.ref, find: null });
}

/** A ref leads to its message in the transcript. The pane that the reader clicked in stays where it is. */
function followRef(anchor) {
  const { ref } = anchor.dataset;
  const fromView = !anchor.closest("#history");
  chooseMessage((shown.place.message = ref));
  pointAt(ref, shown.view, !fromView);
  if (fromView) byId("history").scrollIntoView({ block: "nearest" }); // on a phone, the panes are one above the other
}

export function watchSession() {
  watchChart(chooseTurn);
  watchSearch();
  for (const button of byId("turn-steps").children) button.onclick = () => chooseTurn(steps()[button.id]);
  for (const button of byId("tabs").children) button.onclick = () => move({ show: button.value !== "messages" && button.value });
  byId("branch").onchange = ({ target }) => move({ branch: target.value, turn: null, message: null });
  byId("let-go").onclick = () => move({ message: null, find: null });
  byId("story").onclick = ({ target }) => {
    if (!target.matches("button")) return;
    move({ branch: line.branchField, turn: target.value, show: "events" });
    byId("view").parentElement.scrollIntoView({ block: "nearest" });
  };
  byId("latest").onclick = () => {
    const fork = line.branch !== line.newest && line.branch.part === line.newest.part; // which may be growing too
    move({ branch: fork && line.branch.own_turns.at(-1), turn: null, message: null, find: null });
    showChosenTurn();
    scrollToEnd(byId("transcript"));
    if (!here().show) scrollToEnd(byId("view"));
  };
  for (const type of ["pointerover", "click"]) {
    document.querySelector(".panes").addEventListener(type, ({ target, ctrlKey, metaKey, shiftKey }) => {
      if (!target.matches("a[data-ref]")) return;
      const [, part, ref] = /^(?:p(\d+):)?(.*)/.exec(target.dataset.ref);
      const elsewhere = part && { branch: line.session.parts[part - 1]?.last_turn, turn: null };
      target.href = link({ ...here(), ...elsewhere, message: ref, find: null });
      if (type === "click" && !(elsewhere || ctrlKey || metaKey || shiftKey)) followRef(target);
    });
  }
}
