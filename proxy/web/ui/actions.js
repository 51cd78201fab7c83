// Download and delete.

import { byId, html } from "./dom.js";
import { currentLine } from "./session.js";

const EXTENSIONS = { json: "json", jsonl: "jsonl", markdown: "md" };
const RELEASE_MS = 60_000;

export function watchActions(failed) {
  for (const button of byId("formats").children) button.onclick = () => download(currentLine(), button.value).catch(failed);
  byId("delete").onclick = () => {
    const line = currentLine(); // the one that the question names, wherever the address goes meanwhile
    byId("doomed").textContent = line.session.title || line.id;
    byId("erase").onclick = () => line.request("", {}, { method: "DELETE" }).then(() => location.replace(location.pathname), failed);
    byId("confirm").showModal();
  };
}

/** Fetched and handed over, since a plain link cannot carry the credential's header. */
async function download(line, format) {
  byId("formats").hidePopover();
  const response = await line.request("/transcript", { branch: line.branch.id, format });
  const href = URL.createObjectURL(await response.blob());
  html("a", { href, download: `${line.id}.${EXTENSIONS[format]}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), RELEASE_MS);
}
