// Brings the session's screen in line with the address: its branch, the turn and the message.

import { closeDialogs, showPins, updatePins } from "./actions.js";
import { here, link, replaceAddress } from "./address.js";
import { access, oneAtATime, readAccess } from "./api.js";
import { holdBranch, holdMessage, showBranches } from "./branches.js";
import { drawChart } from "./chart.js";
import { placeOf } from "./content.js";
import { Conversation, shown } from "./conversation.js";
import { byId, say, showMain, warn } from "./dom.js";
import { findAgain, showFound } from "./find.js";
import { quoted } from "./format.js";
import { showHeading } from "./heading.js";
import { showList } from "./list.js";
import { partElements } from "./message.js";
import { clearPane } from "./scroll.js";
import { forgetHits } from "./search.js";
import { failed } from "./sign-in.js";
import { scrollToTurn, showChosenTurn } from "./stepping.js";
import { openEntry } from "./timeline.js";
import { chooseMessage, clearStates, rowAt, showFate, showMessages, showStates } from "./transcript.js";
import { pointAt, showNoView, showView } from "./view.js";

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
  let place = amend(here(), { tenant: conversation.tenant, ...holdBranch(known) });
  const changed = await conversation.follow(place);
  place = amend(place, holdMessage(place));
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

/** Adds `changes` to a place, and to the address too, unless the reader has moved on. */
function amend(place, changes) {
  const amended = { ...place, ...changes };
  if (link(place) === link(here()) && link(amended) !== link(place)) replaceAddress(amended);
  return amended;
}

function startScreen() {
  shown.place = {};
  showMain("session"); // first, since a hidden pane cannot be scrolled back to its top
  byId("session").scrollTop = 0;
  clearPane(byId("transcript"));
  clearPane(byId("view"));
  showPins([]);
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
  if (link(place) === link(here())) await scrollFor(place, turn);
}

/** The panes move only when the address has, never because the session has grown. */
async function scrollFor(place, turn) {
  const moved = (name) => place[name] !== shown.place[name];
  if (place.turn && moved("turn")) scrollToTurn(turn);
  if (moved("message") || (moved("branch") && !moved("turn"))) chooseMessage(place.message);
  if (["message", "turn", "show"].some(moved)) pointAt(place.message, shown.view, true);
  if (moved("turn") || moved("show")) openEntry(byId("view"));
  const isNewHit = place.find && (moved("find") || moved("message")) && rowAt(place.message);
  shown.place = place;
  if (isNewHit) await showHit(place).catch(failed);
}

async function showHit({ message, branch, find }) {
  const { data } = await shown.conversation.read(`/refs/m${placeOf(message)}/matches`, { q: find, branch: shown.conversation.turn(branch).id });
  if (!showFound(partElements(rowAt(message)), data)) say(`${quoted(find)} is not in this message as the client last sent it.`);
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

async function showGone(conversation) {
  const { id, tenant } = conversation;
  await readAccess(); // a token that was changed finds no session either
  if (conversation.closed) return;
  if (shown.place) warn("The session that you were reading has been erased.");
  closeSession();
  forgetHits();
  shown.conversation = new Conversation(id, tenant); // polling goes on, since its first turn may be yet to come
  // The proxy keeps no keys, so it takes any mistyped credential for a key that has made no sessions.
  showMain(access.tenant === null || access.tenant === tenant ? "missing" : "locked");
}
