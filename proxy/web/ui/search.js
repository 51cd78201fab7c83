// Finds text in the transcript's data, so that what is folded or out of sight is found too.

import { asText, blocksOf, isCall, textOf } from "./content.js";
import { byId } from "./dom.js";
import { whole } from "./format.js";
import { blockElements, unfold } from "./message.js";
import { scrollTo } from "./scroll.js";
import { chooseMessage, rowAt } from "./transcript.js";

const MOST_HIGHLIGHTS = 500;
const input = byId("search");
let messages = [];
let found = [];
let place = -1;

const pattern = (flags) => new RegExp(input.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);

export function watchSearch(chosen) {
  const visit = (next) => {
    place = found.length ? (next + found.length) % found.length : -1;
    showCount();
    if (place >= 0) chosen(reveal(found[place]));
  };
  input.oninput = () => {
    CSS.highlights?.clear();
    searchIn(messages, 0);
    visit(0);
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter") visit(event.shiftKey ? Math.max(place, 0) - 1 : place + 1);
  };
}

/** Looks at the messages after the first `stay`, which were looked at before. */
export function searchIn(all, stay) {
  messages = all;
  found = found.filter(({ at }) => at < stay);
  if (!stay) place = -1;
  const wanted = pattern("i");
  for (let at = stay; input.value && at < messages.length; at++) {
    blocksOf(messages[at].content).forEach((block, index) => {
      if (wanted.test(textOf(block)) || (isCall(block) && wanted.test(asText(block.name)))) found.push({ at, index });
    });
  }
  showCount();
}

function showCount() {
  const among = place < 0 ? `${whole(found.length)} found` : `${whole(place + 1)} of ${whole(found.length)}`;
  byId("matches").textContent = input.value ? (found.length ? among : "no match") : "";
}

function reveal({ at, index }) {
  const ref = `m${at}`;
  const block = blockElements(rowAt(ref))[index];
  unfold(block);
  const ranges = rangesIn(block.querySelector("pre") ?? block);
  CSS.highlights?.set("found", new Highlight(...ranges));
  chooseMessage(ref);
  scrollTo(rowAt(ref), ranges[0]);
  return ref;
}

function rangesIn(element) {
  const ranges = [];
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const match of texts.currentNode.data.matchAll(pattern("gi"))) {
      const range = new Range();
      range.setStart(texts.currentNode, match.index);
      range.setEnd(texts.currentNode, match.index + match[0].length);
      if (ranges.push(range) === MOST_HIGHLIGHTS) return ranges;
    }
  }
  return ranges;
}
