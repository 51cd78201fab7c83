// Signs in, then keeps the list and the main area up to date.

import { watchActions } from "./actions.js";
import { here, takeToken } from "./address.js";
import { credential } from "./api.js";
import { byId, showMain } from "./dom.js";
import { showHome } from "./home.js";
import { watchKeys } from "./keys.js";
import { readList, showList, watchList } from "./list.js";
import { closeSession, showSession, watchSession } from "./session.js";
import { watchTheme } from "./theme.js";

const SESSION_POLL_MS = 2000;
const LIST_POLL_MS = 5000;
const TROUBLE_MS = 6000; // longer than a poll, so that trouble which lasts stays on show

let stale = true; // whether to ask if the session has grown
let troubleTimer;

const updateList = oneAtATime(async () => {
  await readList();
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
});

const updateMain = oneAtATime(async () => {
  if (!here().session) {
    closeSession();
    return showHome();
  }
  const poll = stale;
  stale = false;
  await showSession(poll).catch((error) => {
    if (error.status !== 404) throw error;
    closeSession();
    showMain("missing");
  });
});

/** Calls that come while it runs become one more run, so that answers never land out of order. */
function oneAtATime(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted && credential.get() !== null) {
      wanted = false;
      await work().catch(failed);
    }
    running = false;
  };
}

function failed(error) {
  if (error.status === 401) return askToSignIn(`Refused: ${error.message}.`);
  if (error.status === undefined) reportError(error);
  Object.assign(byId("trouble"), { hidden: false, textContent: `That failed: ${error.message}.` });
  clearTimeout(troubleTimer);
  troubleTimer = setTimeout(() => (byId("trouble").hidden = true), TROUBLE_MS);
}

function askToSignIn(why) {
  credential.forget();
  closeSession();
  showMain(null);
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = why;
  byId("credential").focus();
}

function signIn(value) {
  credential.set(value);
  updateList().then(updateMain);
}

function poll(update, period) {
  const inSight = () => document.hidden || update();
  setInterval(inSight, period);
  document.addEventListener("visibilitychange", inSight);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("credential").value);
  byId("credential").value = "";
};
byId("sign-out").onclick = () => {
  credential.forget();
  location.reload(); // so that nothing that was read stays in memory
};
window.onhashchange = () => {
  const token = takeToken();
  if (token) {
    credential.set(token);
    return location.reload();
  }
  showList();
  updateMain();
};

const given = takeToken() || credential.get();
watchTheme();
watchKeys();
watchList(updateList);
watchSession();
watchActions(failed);
poll(() => updateList().then(() => here().session || updateMain()), LIST_POLL_MS);
poll(() => {
  stale = true;
  if (here().session) updateMain();
}, SESSION_POLL_MS);
if (given) signIn(given);
else askToSignIn("");
