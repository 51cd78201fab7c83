// The one way that elements are made. A string child becomes a text node, so no text is ever read as markup.

import { undirected } from "./format.js";

const drawn = new WeakMap();
const keys = new WeakMap();
const SHOWN_MS = 8000; // longer than a poll, so that trouble which lasts stays on show
const timers = new Map();

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A name that a client chose, which cannot reorder what is around it. */
export const isolated = (text) => html("bdi", {}, undirected(text));

const present = (value) => value !== null && value !== undefined && value !== false;

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (present(value)) element.setAttribute(name, value);
  return fill(element, ...children);
}

/** Replaces an element's children. Arrays are flattened; null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (present(child)) element.append(child);
  return element;
}

/** Like `fill`, but leaves the element alone while `data` is the same, so that polling keeps focus and selection. */
export function redraw(element, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(element) !== key) fill(element, children());
  drawn.set(element, key);
}

/**
 * Gives `parent` a child for each item, and returns them. An item whose key was there before keeps its element, and
 * with it its folds, focus and selection. The browser then holds the scroll position by itself.
 */
export function sync(parent, items, keyOf, make) {
  const focused = document.activeElement;
  const unused = Map.groupBy(parent.children, (child) => keys.get(child));
  const children = items.map((item, at) => {
    const key = keyOf(item, at);
    const child = unused.get(key)?.shift() ?? make(item, at);
    keys.set(child, key);
    return child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // an element that is moved loses it
  return children;
}

export function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, rows.map((cells) => row("td", cells))));
}

export function showMain(id) {
  if (!byId(id).hidden) return;
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== id;
  window.scrollTo(0, 0); // on a phone it is the window that scrolls
}

/** Makes this element, or none, the current one in `pane`. */
export function markCurrent(pane, element) {
  pane.querySelector("[aria-current]")?.removeAttribute("aria-current");
  element?.setAttribute("aria-current", "true");
}

/** A line in the corner, which says what was done or what went wrong. */
function show(element, text) {
  Object.assign(element, { hidden: false, textContent: text });
  clearTimeout(timers.get(element));
  timers.set(element, setTimeout(() => element.toggleAttribute("hidden", true), SHOWN_MS));
}

export const say = (text) => show(byId("done"), text);
export const warn = (text) => show(byId("trouble"), text);
