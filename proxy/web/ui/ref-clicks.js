// Where the link of a ref leads. That depends on where the reader is, so it is filled in when it is pointed at.

import { here, link } from "./address.js";
import { parseRef } from "./content.js";
import { byId } from "./dom.js";
import { shown } from "./shown.js";
import { chooseMessage } from "./transcript.js";
import { pointAt } from "./view.js";

export function watchRefLinks() {
  for (const type of ["pointerover", "focusin", "click"]) {
    document.querySelector(".panes").addEventListener(type, ({ target, ctrlKey, metaKey, shiftKey }) => {
      if (!target.matches("a[data-ref]")) return;
      const { part, inPart } = parseRef(target.dataset.ref);
      const { session, tip } = shown.conversation;
      const elsewhere = part && { branch: session.parts[part - 1].last_turn, turn: null };
      target.href = link({ ...here(), branch: tip.turn, ...elsewhere, message: inPart, find: null });
      if (type === "click" && !(elsewhere || ctrlKey || metaKey || shiftKey)) follow(inPart, !target.closest("#history"));
    });
  }
}

/** A ref leads to its message in the transcript. The pane that the reader clicked in stays where it is. */
function follow(ref, fromView) {
  shown.place.message = ref;
  chooseMessage(ref);
  if (shown.view) pointAt(ref, shown.view, !fromView);
  if (fromView) byId("history").scrollIntoView({ block: "nearest" }); // on a phone, the panes are one above the other
}
