// Brings the session's screen in line with the address: its branch, the turn and the message.

import { here, link, replaceAddress } from "./address.js";
import { access, oneAtATime } from "./api.js";
import { holdBranch, showBranches } from "./branches.js";
import { drawChart } from "./chart.js";
import { Conversation } from "./conversation.js";
import { closeDialogs } from "./dialogs.js";
import { byId, showMain } from "./dom.js";
import { showFate } from "./fate.js";
import { findAgain, showFound } from "./find.js";
import { showHeading } from "./heading.js";
import { showList } from "./list.js";
import { partElements } from "./message.js";
import { warn } from "./notice.js";
import { forgetHits } from "./search.js";
import { shown } from "./shown.js";
import { failed } from "./sign-in.js";
import { showPins, updatePins } from "./steering.js";
import { scrollToTurn, showChosenTurn } from "./stepping.js";
import { openEntry } from "./timeline.js";
import { chooseMessage, clearStates, clearTranscript, rowAt, showMessages, showStates } from "./transcript.js";
import { clearView, pointAt, showNoView, showView } from "./view.js";

let pollDue = false;

export const updateSession = oneAtATime(async () => {
  const { conversation } = shown;
  if (conversation) await update(conversation).catch((error) => showFailure(conversation, error));
}, failed);

/** Asks whether the session has grown. */
export function pollSession() {
  pollDue = true;
  updateSession();
}

export function openSession(id, tenant) {
  if (shown.conversation?.id === id && shown.conversation.tenant === tenant) return;
  closeSession();
  shown.conversation = new Conversation(id, tenant);
  byId("opening-note").textContent = "Opening…";
  showMain("opening");
}

export function closeSession() {
  if (!shown.conversation) return;
  if (shown.place) closeDialogs();
  shown.conversation.close();
  Object.assign(shown, { conversation: null, turn: null, view: null, tab: null, place: null });
}

async function update(conversation) {
  const [asked, known] = [here(), conversation.branches];
  if (pollDue || !conversation.session) {
    pollDue = false;
    await conversation.poll();
  }
  if (here().session !== asked.session || here().tenant !== asked.tenant) return; // the router is about to hear of it
  // The address is made to say the place in full, so that it goes on meaning what the reader sees.
  const place = { ...here(), tenant: conversation.tenant, ...holdBranch(known) };
  if (link(place) !== link(here())) replaceAddress(place);

  const changed = await conversation.follow(place);
  if (!shown.place) startScreen();
  byId("session").classList.toggle("following", !place.turn);
  showHeading(conversation);
  showBranches(conversation, place);
  if (changed) {
    showMessages(conversation.messages, !place.turn);
    drawChart(conversation);
  }
  await Promise.all([updateView(conversation, place, changed), changed && updatePins(conversation)]);
}

function startScreen() {
  shown.place = {};
  clearTranscript();
  clearView();
  showPins([]);
  showMain("session");
  showList(); // the address may only now name the tenant
}

async function updateView(conversation, place, changed) {
  const turn = showChosenTurn();
  const newTurn = turn !== shown.turn;
  if (newTurn) {
    byId("view").ariaBusy = true;
    shown.view = await conversation.viewAt(turn);
    shown.turn = turn;
    byId("view").ariaBusy = false;
  }
  if (changed || newTurn || shown.tab !== place.show) {
    shown.tab = place.show;
    showView(conversation, turn, shown.view, place.show, !place.turn);
    showStates(shown.view.states, turn.status === 200);
    findAgain();
  }
  pointAt(place.message, shown.view, false);
  showFate(place.message, conversation, turn, shown.view);
  // If the address has moved on meanwhile, another run follows.
  if (link(place) === link(here())) scrollFor(place, turn);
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

/** Nothing of another session or turn stays under the heading. The next poll tries again. */
function showFailure(conversation, error) {
  if (conversation.closed) return;
  if (error.status === 404) return showGone(conversation);
  if (!shown.place) {
    byId("opening-note").textContent = "This session could not be read. Trying again…";
  } else if (conversation.turn(here().turn) !== shown.turn) {
    Object.assign(shown, { turn: null, view: null });
    showNoView("This turn could not be read. Trying again…");
    clearStates();
    byId("fate").hidden = true;
  }
  throw error;
}

function showGone({ id, tenant }) {
  if (shown.place) warn("The session that you were reading has been erased.");
  closeSession();
  forgetHits();
  shown.conversation = new Conversation(id, tenant); // polling goes on, since its first turn may be yet to come
  // The proxy keeps no keys, so it takes any mistyped credential for a key that has made no sessions.
  showMain(access.tenant === null || access.tenant === tenant ? "missing" : "locked");
}
