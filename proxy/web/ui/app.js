// The entry: signs in, attaches the handlers, and polls.

import { watchActions } from "./actions.js";
import { takeToken } from "./address.js";
import { access, credential, oneAtATime, readAccess } from "./api.js";
import { watchBranches } from "./branches.js";
import { byId } from "./dom.js";
import { watchFind } from "./find.js";
import { watchHome } from "./home.js";
import { watchKeys } from "./keys.js";
import { readList, restorePlace, watchList } from "./list.js";
import { watchRefLinks } from "./ref-clicks.js";
import { pollHome, route } from "./router.js";
import { watchSearch } from "./search.js";
import { pollSession } from "./session.js";
import { askToSignIn, failed, watchSignIn } from "./sign-in.js";
import { watchSteering } from "./steering.js";
import { watchStepping } from "./stepping.js";
import { watchTheme } from "./theme.js";
import { watchUser } from "./user.js";
import { watchTabs } from "./view.js";

const SESSION_POLL_MS = 2000;
const LIST_POLL_MS = 5000;

const updateList = oneAtATime(async () => {
  await readAccess();
  await readList();
  if (byId("app").hidden) enter();
}, failed);

function enter() {
  document.body.classList.toggle("read-only", !access.can_change);
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
  restorePlace();
  route();
}

function signIn(value) {
  credential.set(value);
  updateList();
}

function poll(update, period) {
  const inSight = () => document.hidden || update();
  setInterval(inSight, period);
  document.addEventListener("visibilitychange", inSight);
}

window.onhashchange = () => {
  const token = takeToken();
  if (!token) return route();
  credential.set(token);
  location.reload();
};

const given = takeToken() || credential.get();
watchTheme();
watchKeys();
watchSignIn(signIn);
watchList(updateList);
watchHome();
watchUser(updateList);
watchSearch();
watchBranches();
watchStepping();
watchTabs();
watchFind();
watchRefLinks();
watchActions(updateList);
watchSteering(pollSession);
poll(updateList, LIST_POLL_MS);
poll(pollHome, LIST_POLL_MS);
poll(pollSession, SESSION_POLL_MS);
if (given) signIn(given);
else askToSignIn();
