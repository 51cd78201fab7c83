// Pins, and the request to compact.

import { access } from "./api.js";
import { openDialog } from "./dialogs.js";
import { byId, html, redraw } from "./dom.js";
import { moment, whole } from "./format.js";
import { say } from "./notice.js";
import { shown } from "./shown.js";
import { failed } from "./sign-in.js";

export function watchSteering(pollSession) {
  byId("show-pins").onclick = () => {
    openDialog("pins", shown.conversation.session);
    updatePins(shown.conversation).catch(failed);
  };
  byId("new-pin").onsubmit = async (event) => {
    event.preventDefault();
    if (await attempt("pins", "POST", "/pins", { text: byId("pin-text").value })) event.target.reset();
  };
  byId("show-compact").onclick = () => openDialog("compact", shown.conversation.session);
  byId("ask-compact").onsubmit = async (event) => {
    if (event.submitter.value === "cancel") return;
    event.preventDefault();
    if (!(await attempt("compact", "POST", "/compact", { focus: byId("focus").value }))) return;
    event.target.reset();
    byId("compact").close();
    say("The session will be compacted on its next turn.");
    pollSession();
  };
}

/** What goes wrong is said in the dialog, which still holds what was typed. True if it worked, and the reader is still here. */
async function attempt(dialog, method, path, json) {
  const { conversation } = shown;
  const fault = byId(dialog).querySelector("[role=alert]");
  fault.textContent = "";
  try {
    await conversation.checkSame();
    await conversation.request(path, {}, { method, json });
  } catch (error) {
    if (conversation.closed) failed(error);
    else fault.textContent = `That failed: ${error.message}.`;
    return false;
  }
  updatePins(conversation).catch(failed);
  return !conversation.closed;
}

export const updatePins = async (conversation) => showPins((await conversation.read("/pins")).data);

export function showPins(pins) {
  byId("show-pins").textContent = pins.length ? `Pins (${whole(pins.length)})` : "Pins";
  byId("show-pins").hidden = !pins.length && !(access.can_change && shown.conversation.session.archived);
  redraw(byId("pin-list"), pins, () => pins.map(pinItem));
}

function pinItem({ id, text, at }) {
  const remove = html("button", { class: "plain changes" }, "Remove");
  remove.onclick = () => attempt("pins", "DELETE", `/pins/${encodeURIComponent(id)}`);
  return html("li", {}, html("p", { dir: "auto", title: moment(at) }, text), remove);
}
