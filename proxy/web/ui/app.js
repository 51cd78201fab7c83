// The entry: chooses the screen, signs in, attaches the handlers, and polls.

import { watchActions, watchSteering } from "./actions.js";
import { here, takeToken } from "./address.js";
import { access, credential, oneAtATime, readAccess } from "./api.js";
import { watchBranches } from "./branches.js";
import { byId } from "./dom.js";
import { watchFind } from "./find.js";
import { readHome, readUser, showHome, showUser, watchHome, watchUser } from "./home.js";
import { watchKeys } from "./keys.js";
import { readList, restorePlace, showList, watchList } from "./list.js";
import { showSearch, watchSearch } from "./search.js";
import { closeSession, openSession, pollSession, updateSession } from "./session.js";
import { askToSignIn, failed, watchSignIn } from "./sign-in.js";
import { watchRefLinks, watchStepping } from "./stepping.js";
import { watchTabs } from "./view.js";

const THEME_STORED_AS = "compact-proxy theme";
const SESSION_POLL_MS = 2000;
const LIST_POLL_MS = 5000;

const updateHome = oneAtATime(readHome, failed);
const updateUser = oneAtATime(readUser, failed);

/** Shows the screen that the address names. It never waits, so nothing of the last screen can be pressed meanwhile. */
function route() {
  if (byId("app").hidden) return;
  const { session, tenant, show, user } = here();
  byId("confirm-user").close();
  if (session) {
    openSession(session, tenant);
    updateSession();
  } else if (show === "search") {
    closeSession();
    showSearch();
  } else if (user) {
    closeSession();
    showUser();
    updateUser();
  } else {
    closeSession();
    showHome();
    updateHome();
  }
  showList();
}

function pollHome() {
  if (!byId("home").hidden) updateHome();
  if (!byId("user").hidden) updateUser();
}

const { dataset } = document.documentElement;

/** Light or dark follows the system, until the reader chooses the other. */
function watchTheme() {
  dataset.theme = localStorage.getItem(THEME_STORED_AS) ?? "";
  byId("theme").onclick = () => {
    const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    dataset.theme = dataset.theme === other ? "" : other;
    localStorage.setItem(THEME_STORED_AS, dataset.theme);
  };
}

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
