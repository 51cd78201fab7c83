// Download and delete.

import { here } from "./address.js";
import { openDialog } from "./dialogs.js";
import { byId, html } from "./dom.js";
import { count, nameOf, quoted, undirected } from "./format.js";
import { releaseList } from "./list.js";
import { say, warn } from "./notice.js";
import { forgetHits } from "./search.js";
import { shown } from "./shown.js";
import { failed } from "./sign-in.js";

const RELEASE_MS = 60_000;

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

/** `named` and `subagents` are as the question described them. */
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
