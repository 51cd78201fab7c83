// Signs in, then keeps the list and the main area up to date.

import { watchActions } from "./actions.js";
import { here, takeToken } from "./address.js";
import { access, credential, oneAtATime, read } from "./api.js";
import { byId, showMain } from "./dom.js";
import { showFinding, watchFinding } from "./finding.js";
import { showHome } from "./home.js";
import { watchKeys } from "./keys.js";
import { readList, restorePlace, showList, watchList } from "./list.js";
import { warn } from "./notice.js";
import { closeSession, showSession, watchSession } from "./session.js";
import { watchSteering } from "./steering.js";
import { watchTheme } from "./theme.js";

const SESSION_POLL_MS = 2000;
const LIST_POLL_MS = 5000;

let stale = true; // whether to ask if the session has grown

const updateList = oneAtATime(async () => {
  if (!byId("app").hidden) return readList();
  Object.assign(access, await read("access"));
  document.body.classList.toggle("read-only", !access.can_change);
  await readList();
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
  restorePlace();
  updateMain();
}, failed);

const updateMain = oneAtATime(async () => {
  if (byId("app").hidden) return;
  if (!here().session) {
    closeSession();
    return here().show === "search" ? showFinding() : showHome();
  }
  const poll = stale;
  stale = false;
  await showSession(poll).then(showList, (error) => {
    if (error.status !== 404) throw error;
    closeSession();
    // The proxy keeps no keys, so it takes any mistyped credential for a key that has made no sessions.
    showMain(access.tenant === null ? "missing" : "locked");
  });
}, failed);

function refresh() {
  stale = true;
  return Promise.all([updateList(), updateMain()]);
}

function failed(error) {
  if (error.status === 401) return askToSignIn(`Refused: ${error.message}.`);
  if (error.status === undefined) reportError(error);
  warn(`That failed: ${error.message}.`);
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
  updateList();
}

function signOut() {
  credential.forget();
  location.reload(); // so that nothing that was read stays in memory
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
byId("sign-out").onclick = byId("sign-in-again").onclick = signOut;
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
watchFinding(failed);
watchActions(refresh, failed);
watchSteering(refresh);
poll(() => updateList().then(() => here().session || updateMain()), LIST_POLL_MS);
poll(() => {
  stale = true;
  if (here().session) updateMain();
}, SESSION_POLL_MS);
if (given) signIn(given);
else askToSignIn("");
