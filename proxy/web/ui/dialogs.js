// The dialogs that act on a session. Each names it, and none outlasts it.

import { byId, fill, html, isolated } from "./dom.js";
import { count, nameOf } from "./format.js";

export function openDialog(id, session) {
  const parts = session.parts.length > 1 ? ` in ${count(session.parts.length, "part")}` : "";
  fill(byId(id).querySelector(".subject"),
    html("b", { dir: "auto" }, nameOf(session)),
    html("span", {}, "Owner ", isolated(session.owner)),
    html("span", {}, "Session ", isolated(session.id), ` · ${count(session.turns, "turn")}${parts}`));
  byId(id).querySelector("[role=alert]")?.replaceChildren();
  byId(id).showModal();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const form of document.querySelectorAll("dialog form")) form.reset();
  byId("formats").hidePopover();
}
