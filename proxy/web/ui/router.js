// Chooses the screen that the address names. It never waits, so nothing of the last screen can be pressed meanwhile.

import { here } from "./address.js";
import { oneAtATime } from "./api.js";
import { byId } from "./dom.js";
import { readHome, showHome } from "./home.js";
import { showList } from "./list.js";
import { showSearch } from "./search.js";
import { closeSession, openSession, updateSession } from "./session.js";
import { failed } from "./sign-in.js";
import { readUser, showUser } from "./user.js";

const updateHome = oneAtATime(readHome, failed);
const updateUser = oneAtATime(readUser, failed);

export function route() {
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

export function pollHome() {
  if (!byId("home").hidden) updateHome();
  if (!byId("user").hidden) updateUser();
}
