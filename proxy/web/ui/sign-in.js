// Signing in and out, and what follows a failed request.

import { access, credential } from "./api.js";
import { byId, warn } from "./dom.js";

const REFUSAL_STORED_AS = "compact-proxy refusal";

export function watchSignIn(signIn) {
  byId("sign-in").onsubmit = (event) => {
    event.preventDefault();
    signIn(byId("credential").value);
    byId("credential").value = "";
  };
  byId("sign-out").onclick = byId("sign-in-again").onclick = () => signOut("");
}

export function askToSignIn() {
  byId("sign-in").hidden = false;
  byId("refusal").textContent = sessionStorage.getItem(REFUSAL_STORED_AS);
  sessionStorage.removeItem(REFUSAL_STORED_AS);
  byId("credential").focus();
}

function signOut(refusal) {
  credential.forget();
  sessionStorage.setItem(REFUSAL_STORED_AS, refusal);
  if (!access.role) askToSignIn();
  else location.reload(); // so that nothing that was read stays in memory
}

export function failed(error) {
  if (error.name === "AbortError") return; // the reader has left that session
  if (error.status === 401) return signOut(`Refused: ${error.message}.`);
  if (error.status === undefined) reportError(error);
  warn(`That failed: ${error.message}.`);
}
