// Download and delete.

import { byId, fill, html } from "./dom.js";
import { count, nameOf, quoted } from "./format.js";
import { dropFromList } from "./list.js";
import { say } from "./notice.js";
import { currentLine } from "./session.js";

const RELEASE_MS = 60_000;

export function watchActions(refresh, failed) {
  for (const button of byId("formats").children) button.onclick = () => download(currentLine(), button.value).catch(failed);
  byId("delete").onclick = () => {
    const line = currentLine(); // the one that the question names, wherever the address goes meanwhile
    const { session } = line;
    fill(byId("doomed"),
      html("b", { dir: "auto" }, nameOf(session)),
      html("span", {}, "Owner ", html("bdi", {}, session.owner)),
      html("span", {}, "Session ", html("bdi", {}, session.id), ` · ${count(session.turns, "turn")}`));
    byId("erase").onclick = () => erase(line).then(refresh, failed);
    byId("confirm").showModal();
  };
}

async function erase(line) {
  const { sessions } = await (await line.request("", {}, { method: "DELETE" })).json();
  const subagents = sessions > 1 ? `, and its ${count(sessions - 1, "subagent")}` : "";
  say(`Deleted ${quoted(nameOf(line.session))} of ${line.session.owner}${subagents}.`);
  dropFromList(line.session);
  location.replace("#");
}

/** Fetched and handed over, since a plain link cannot carry the credential's header. */
async function download(line, format) {
  byId("formats").hidePopover();
  // The newest part of several is downloaded with those before it.
  const whole = line.branch === line.newest && line.session.parts.length > 1;
  const response = await line.request("/transcript", { branch: !whole && line.branch.id, format });
  const href = URL.createObjectURL(await response.blob());
  const [, name] = response.headers.get("content-disposition").split("filename*=UTF-8''");
  html("a", { href, download: decodeURIComponent(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), RELEASE_MS);
}
