// Finds text in both panes, inside the folds too. Typing only counts the matches; Enter goes to one.

import { readable } from "./content.js";
import { byId } from "./dom.js";
import { whole } from "./format.js";
import { SEARCHED, textsOf, unfold } from "./message.js";
import { bringIntoSight } from "./scroll.js";

const MOST_HIGHLIGHTS = 500;
const UNSEEN = "[\\xad\\u200b]"; // soft hyphens and zero-width spaces, which the proxy's search leaves out
const input = byId("find");
let found = []; // each part that has matches, with how many
let current = null; // a part, and which of its matches

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const patternOf = (phrase) => new RegExp(escaped(readable(phrase)), "giu");
const total = (parts) => parts.reduce((sum, { matches }) => sum + matches, 0);

export function watchFind() {
  input.oninput = () => {
    current = null;
    CSS.highlights.clear();
    findAgain();
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) step(event.shiftKey ? -1 : 1);
  };
  byId("earlier-match").onclick = () => step(-1);
  byId("later-match").onclick = () => step(1);
}

/** For when the panes have changed. */
export function findAgain() {
  const pattern = patternOf(input.value);
  const matchesIn = (part) => textsOf(part).reduce((sum, text) => sum + (text.match(pattern)?.length ?? 0), 0);
  const parts = readable(input.value) ? [...document.querySelectorAll(".panes .part")] : [];
  found = parts.map((part) => ({ part, matches: matchesIn(part) })).filter(({ matches }) => matches);
  showMatches();
}

/** The current match's place among all, from 0; or -1. */
function place() {
  const at = found.findIndex(({ part }) => part === current?.part);
  return at < 0 ? -1 : total(found.slice(0, at)) + current.nth;
}

/** How many matches the reader has scrolled past. Rows are measured, since the parts of one out of sight have no layout. */
function matchesAbove() {
  const isAbove = ({ part }) => (part.closest(".message") ?? part).getBoundingClientRect().bottom <= part.closest(".scrolls").getBoundingClientRect().top;
  const first = found.findIndex((each) => !isAbove(each));
  return first < 0 ? 0 : total(found.slice(0, first));
}

function step(by) {
  if (!found.length) return;
  const next = place() < 0 ? matchesAbove() + Math.min(by, 0) : place() + by;
  let nth = (next + total(found)) % total(found);
  let at = 0;
  while (nth >= found[at].matches) nth -= found[at++].matches;
  const { part } = found[at];
  current = { part, nth };
  unfold(part);
  showMatches();
  reveal(part, rangesIn(part, patternOf(input.value), nth, 1)[0]);
}

function showMatches() {
  const inView = total(found.filter(({ part }) => part.closest("#view")));
  const all = place() < 0 ? `${whole(total(found))} found` : `${whole(place() + 1)} of ${whole(total(found))}`;
  byId("matches").textContent = input.value && (found.length ? `${all}${inView ? `, ${whole(inView)} in the view` : ""}` : "no match");
  byId("earlier-match").disabled = byId("later-match").disabled = !found.length;
  if (!input.value) return;
  // A common letter has too many matches to paint, so those from the current one on come first.
  const at = Math.max(found.findIndex(({ part }) => part === current?.part), 0);
  const ranges = [];
  for (const { part } of [...found.slice(at), ...found.slice(0, at)].slice(0, MOST_HIGHLIGHTS)) {
    ranges.push(...rangesIn(part, patternOf(input.value), 0, MOST_HIGHLIGHTS - ranges.length));
  }
  CSS.highlights.set("found", new Highlight(...ranges));
}

/** Shows the matches that the proxy found in these parts, and goes to the first. False if that one is not among them. */
export function showFound(parts, matches) {
  const ranges = matches.map((match) => rangeOf(match, parts.filter((part) => Number(part.dataset.block) === match.block)));
  CSS.highlights.set("found", new Highlight(...ranges.filter(Boolean)));
  if (ranges[0]) reveal(ranges[0].startContainer.parentElement.closest(".part"), ranges[0]);
  return Boolean(ranges[0]);
}

/** The page lays a block out in its own way, so a match is known by its spelling and by the text around it. */
function rangeOf(match, parts) {
  const [before, text, after] = [match.before, match.text, match.after].map(readable);
  const pattern = new RegExp([...text].map(escaped).join(`${UNSEEN}*`), "gu");
  const holders = parts.filter((part) => textsOf(part).some((each) => each.match(pattern)));
  holders.forEach(unfold);
  const likeness = ({ around, start, end }) =>
    agreeing(before, (n) => before.at(-1 - n) === around[start - 1 - n]) + agreeing(after, (n) => after[n] === around[end + n]);
  const places = holders.flatMap((part) => placesIn(part, pattern)).map((place) => ({ ...place, likeness: likeness(place) }));
  return places.length ? rangeAt(places.reduce((best, each) => (each.likeness > best.likeness ? each : best))) : null;
}

/** For how many characters of `text`, from the first, `agrees` holds. */
function agreeing(text, agrees) {
  let length = 0;
  while (length < text.length && agrees(length)) length++;
  return length;
}

function reveal(part, range) {
  CSS.highlights.set("current", Object.assign(new Highlight(range), { priority: 1 }));
  part.closest("section").scrollIntoView({ block: "nearest" }); // on a phone, the panes are one above the other
  bringIntoSight(part, range);
}

/** At most `most` of a part's matches, from the one numbered `first`. */
const rangesIn = (part, pattern, first, most) => placesIn(part, pattern).slice(first, first + most).map(rangeAt);

function placesIn(part, pattern) {
  return [...part.querySelectorAll(SEARCHED)].flatMap((element) =>
    Array.from(element.textContent.matchAll(pattern), (match) => ({ element, around: match.input, start: match.index, end: match.index + match[0].length })));
}

/** A match may run across styled text. */
function rangeAt({ element, start, end }) {
  const range = new Range();
  range.setStart(...positionIn(element, start));
  range.setEnd(...positionIn(element, end));
  return range;
}

function positionIn(element, offset) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode().length < offset) offset -= texts.currentNode.length;
  return [texts.currentNode, offset];
}
