// Brings the page in line with the address: the session, its branch, the turn and the message.

import { here, link, move } from "./address.js";
import { drawChart, moveCursor, watchChart } from "./chart.js";
import { byId, showMain } from "./dom.js";
import { showHeading, showTurn } from "./heading.js";
import { isShadow, Line } from "./line.js";
import { scrollTo, scrollToEnd } from "./scroll.js";
import { searchIn, watchSearch } from "./search.js";
import { chooseMessage, currentRow, rowAt, showMessages, showStates } from "./transcript.js";
import { clearView, pointAt, showView } from "./view.js";

let line = null;
let shown = {}; // the turn, view and part in the panes, and the address that they were scrolled for

export const currentLine = () => line;

export function closeSession() {
  line = null;
}

/** With `poll`, asks whether the session has grown. */
export async function showSession(poll) {
  const place = here();
  if (line?.id !== place.session || line.tenant !== place.tenant) {
    line = new Line(place.session, place.tenant);
    byId("session").inert = true; // it still shows the last one
  }
  if (poll || !line.session) await line.poll();
  const stay = await line.follow(place.branch ?? place.turn);
  showMain("session");
  byId("session").inert = false;
  showHeading(line);
  if (stay === 0) {
    shown = {};
    clearView();
  }
  if (stay !== null) {
    showMessages(line.messages, stay);
    searchIn(line.messages, stay);
    drawChart(line);
  }
  const turn = showChosenTurn();
  if (turn !== shown.turn) {
    byId("view").ariaBusy = true;
    const view = await line.read("/view", { turn: turn.id, shadow: isShadow(turn) });
    Object.assign(shown, { turn, view, part: null });
    byId("view").ariaBusy = false;
  }
  const redrawn = shown.part !== (place.show ?? "");
  if (redrawn) showView(shown.view, isShadow(turn), (shown.part = place.show ?? ""));
  if (redrawn || stay !== null) showStates(shown.view.states, turn.status === 200);
  // If the address has moved on meanwhile, another run follows.
  if (link(place) === link(here())) scrollFor(place, turn);
}

function scrollFor(place, turn) {
  if (place.turn && place.turn !== shown.scrolledTo) scrollToTurn(turn);
  if (place.message !== shown.message) chooseMessage((shown.message = place.message));
  if (link(place) !== link(shown.place ?? {})) pointAt(place.message, shown.view);
  Object.assign(shown, { place, scrolledTo: place.turn });
}

/** Unless a message is chosen: then the reader is watching what becomes of it. */
function scrollToTurn(turn) {
  shown.scrolledTo = String(turn.turn);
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
  const compacted = (turn) => line.compactionsAt(turn).length;
  return {
    "earlier-compaction": earlier.find(compacted),
    "earlier-turn": earlier[0],
    "later-turn": later[0],
    "later-compaction": later.find(compacted),
  };
}

/** A turn alone names a branch only if no earlier branch shares it. */
const branchField = () => (line.branch.main ? null : line.branch.own_turns.at(-1));

function chooseTurn(turn) {
  move({ branch: branchField(), turn: turn.turn });
  scrollToTurn(showChosenTurn());
}

export function stepMessage(by) {
  const row = rowAt(here().message);
  const next = row ? (by > 0 ? row.nextSibling : row.previousSibling) : currentRow();
  if (!next) return;
  next.focus({ preventScroll: true });
  chooseMessage((shown.message = next.dataset.ref));
  move({ message: shown.message });
}

export function watchSession() {
  watchChart(chooseTurn);
  watchSearch((ref) => move({ message: (shown.message = ref) }));
  for (const button of document.querySelectorAll(".steps button")) button.onclick = () => chooseTurn(steps()[button.id]);
  for (const button of byId("parts").children) button.onclick = () => move({ show: button.value !== "messages" && button.value });
  byId("branch").onchange = ({ target }) => move({ branch: target.value, turn: null, message: null });
  byId("latest").onclick = () => {
    move({ branch: branchField(), turn: null, message: null });
    showChosenTurn();
    scrollToEnd(byId("transcript"));
    if (!here().show) scrollToEnd(byId("view"));
  };
  for (const type of ["pointerover", "click"]) {
    document.querySelector(".panes").addEventListener(type, ({ target }) => {
      if (target.matches("a[data-ref]")) target.href = link({ ...here(), message: target.dataset.ref });
    });
  }
}
