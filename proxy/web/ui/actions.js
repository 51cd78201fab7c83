// What a reader can do to a session: download, delete, pin and compact.

import { here } from "./address.js";
import { access } from "./api.js";
import { shown } from "./conversation.js";
import { byId, fill, html, isolated, redraw, say, warn } from "./dom.js";
import { count, moment, nameOf, quoted, undirected, whole } from "./format.js";
import { releaseList } from "./list.js";
import { forgetHits } from "./search.js";
import { failed } from "./sign-in.js";

const RELEASE_MS = 60_000;

/** Each dialog names its session, and closes when the reader leaves that session. */
function openDialog(id, session) {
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

export function watchActions(updateList) {
  for (const button of byId("formats").children) button.onclick = () => download(shown.conversation, button.value).catch(failed);
  byId("delete").onclick = () => askToErase(shown.conversation, updateList).catch(failed);
}

async function askToErase(conversation, updateList) {
  const { session } = conversation;
  const { data: subagents } = await conversation.read("/subagents");
  const what = session.parts.length > 1 ? `all ${session.parts.length} parts of this session` : "this session";
  byId("confirm-title").textContent = `Delete ${what}${andSubagents(subagents.length)}?`;
  byId("erase").onclick = () => erase(conversation, session, subagents).then(updateList, failed);
  openDialog("confirm", session);
}

const andSubagents = (number) => (number ? ` and its ${count(number, "subagent")}` : "");

/** Erases only what the question described: the session `named`, with these `subagents`. */
async function erase(conversation, named, subagents) {
  const { parts } = await conversation.checkSame();
  if (parts.length > named.parts.length) return warn("Nothing was deleted: the session has begun another part since you were asked.");
  const { data: now } = await (await conversation.request("/subagents")).json();
  if (now.some((id) => !subagents.includes(id))) return warn("Nothing was deleted: the session has started another subagent since you were asked.");
  const { sessions } = await (await conversation.request("", {}, { method: "DELETE" })).json();
  say(`Deleted ${quoted(nameOf(named))} of ${undirected(named.owner)}${andSubagents(sessions - 1)}.`);
  releaseList();
  forgetHits();
  if (here().session === named.id && here().tenant === named.tenant) location.replace("#");
}

/** Fetched and handed over, since a plain link cannot carry the credential's header. */
async function download(conversation, format) {
  byId("formats").hidePopover();
  // The newest part of several is downloaded with those before it.
  const whole = conversation.branch.isNewest && conversation.session.parts.length > 1;
  const response = await conversation.request("/transcript", { branch: !whole && conversation.branch.id, format });
  const href = URL.createObjectURL(await response.blob());
  const [, name] = response.headers.get("content-disposition").split("filename*=UTF-8''");
  html("a", { href, download: decodeURIComponent(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), RELEASE_MS);
}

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

/** Sends a change. An error shows in the dialog, which keeps what was typed. True if it worked and the session is still open. */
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
