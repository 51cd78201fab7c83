// The keyboard, and the help that lists it.

import { byId, fill, html } from "./dom.js";
import { stepSession } from "./list.js";
import { stepMessage } from "./stepping.js";
import { toggleFolds } from "./transcript.js";

const press = (id) => () => byId(id).hidden || byId(id).click();
const focus = (id) => () => byId(id).focus();

const ANYWHERE = {
  "Filter the sessions": { f: focus("filter") },
  "Search all sessions": { s: press("show-search") },
  "Next, previous session": { J: () => stepSession(1), K: () => stepSession(-1) },
  "Show these keys": { "?": press("show-keys") },
};
const IN_A_SESSION = {
  "Previous, next turn": { "[": press("earlier-turn"), "]": press("later-turn") },
  "Previous, next compaction": { p: press("earlier-compaction"), n: press("later-compaction") },
  "Go to the latest turn, and follow": { l: press("latest") },
  "Next, previous message": { j: () => stepMessage(1), k: () => stepMessage(-1) },
  "Unfold or fold the message": { o: toggleFolds },
  "Deselect the message": { Escape: press("deselect") },
  "Find; Enter goes to the next": { "/": focus("find") },
  "Go to the chart, transcript, view": { c: focus("chart"), t: focus("transcript"), v: focus("view") },
  "Download": { d: press("download") },
};

export function watchKeys() {
  fill(byId("key-list"), Object.entries({ ...IN_A_SESSION, ...ANYWHERE }).flatMap(([what, keys]) => [
    html("dt", {}, Object.keys(keys).map((key) => html("kbd", {}, key))),
    html("dd", {}, what),
  ]));
  byId("show-keys").onclick = () => byId("keys").showModal();
  document.onkeydown = (event) => {
    const typing = event.target.matches("input, select, textarea");
    if (typing && event.key === "Escape" && !event.target.value) event.target.blur();
    // Many layouts need AltGr or Option for brackets.
    const command = event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && /^\w$/.test(event.key));
    if (typing || command || byId("app").hidden || document.querySelector("dialog[open], :popover-open")) return;
    const available = Object.values({ ...ANYWHERE, ...(byId("session").hidden ? {} : IN_A_SESSION) });
    const act = available.find((keys) => Object.hasOwn(keys, event.key))?.[event.key];
    if (act) event.preventDefault();
    act?.();
  };
}
