// Pins, and the request to compact.

import { access } from "./api.js";
import { byId, html, redraw } from "./dom.js";
import { moment, whole } from "./format.js";
import { say } from "./notice.js";

let line; // the one on show
let asked; // the one that was on show when a dialog opened, wherever the address goes meanwhile

/** Called before the buttons of another session can be pressed. */
export function steer(shown) {
  line = shown;
  if (!byId("pins").open) showPins([], line);
}

export async function updatePins() {
  if (asked === line || !byId("pins").open) await readPins(line);
}

export function watchSteering(refresh) {
  byId("show-pins").onclick = () => open("pins");
  byId("new-pin").onsubmit = (event) => {
    event.preventDefault();
    attempt("pins", async () => {
      await asked.request("/pins", {}, { method: "POST", json: { text: byId("pin-text").value } });
      event.target.reset();
    });
  };
  byId("show-compact").onclick = () => open("compact");
  byId("ask-compact").onsubmit = (event) => {
    if (event.submitter.value === "cancel") return;
    event.preventDefault();
    attempt("compact", async () => {
      await asked.request("/compact", {}, { method: "POST", json: { focus: byId("focus").value } });
      event.target.reset();
      byId("compact").close();
      say("The session will be compacted on its next turn.");
      refresh();
    });
  };
}

function open(id) {
  asked = line;
  byId(id).querySelector(".bad").textContent = "";
  byId(id).showModal();
}

/** What goes wrong is said in the dialog, which still holds what was typed. */
async function attempt(id, change) {
  const fault = byId(id).querySelector(".bad");
  try {
    await change();
    await readPins(asked);
    fault.textContent = "";
  } catch (error) {
    fault.textContent = `That failed: ${error.message}.`;
  }
}

const readPins = async (from) => showPins((await from.read("/pins")).data, from);

function showPins(pins, { session }) {
  byId("show-pins").textContent = pins.length ? `Pins (${whole(pins.length)})` : "Pins";
  byId("show-pins").hidden = !pins.length && !(access.can_change && session.archived);
  redraw(byId("pin-list"), pins, () => pins.map(pinItem));
}

function pinItem({ id, text, at }) {
  const remove = html("button", { class: "plain changes" }, "Remove");
  remove.onclick = () => attempt("pins", () => asked.request(`/pins/${encodeURIComponent(id)}`, {}, { method: "DELETE" }));
  return html("li", {}, html("p", { dir: "auto", title: moment(at) }, text), remove);
}
