// Search across sessions.

import { here, link, sessionLink } from "./address.js";
import { access, read } from "./api.js";
import { readable } from "./content.js";
import { byId, html, isolated, showMain } from "./dom.js";
import { count, moment, quoted } from "./format.js";
import { failed } from "./sign-in.js";

const PAGE = 30;
const [input, hits, note, more] = ["words", "hits", "search-note", "more-hits"].map(byId);
let searched = null; // the words whose hits are on show
let latest = null; // the only request whose answer is still wanted

export function watchSearch() {
  byId("search-form").onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim() === searched) search(searched);
    else location.assign(link({ show: "search", find: input.value.trim() }));
  };
  byId("search-instead").onclick = ({ target }) => {
    if (target.href === location.href) search(searched);
  };
  more.onclick = readMore;
}

/** Searches again, unless the reader has come Back to the same hits and nothing was erased meanwhile. */
export function showSearch() {
  const { find = "" } = here();
  const arriving = byId("search").hidden;
  document.title = "Search · compact-proxy";
  showMain("search");
  if (arriving && !find) input.focus();
  if (find !== searched || !history.state?.visited) search(find);
  history.replaceState({ visited: true }, "");
}

export function forgetHits() {
  searched = latest = null;
  hits.replaceChildren();
  note.textContent = "";
  more.hidden = true;
}

function search(words) {
  forgetHits();
  searched = input.value = words;
  if (words) readMore();
}

async function readMore() {
  const asked = read("search", { q: searched, limit: PAGE, offset: hits.children.length });
  latest = asked;
  note.textContent = "Searching…";
  try {
    const answer = await asked;
    if (asked === latest) addHits(answer);
  } catch (error) {
    if (asked === latest) note.textContent = `That failed: ${error.message}.`;
    failed(error);
  }
}

function addHits({ data, has_more, pending_turns }) {
  hits.append(...data.map((hit) => hitItem(hit, searched)));
  more.hidden = !has_more;
  const none = hits.children.length ? "" : `No message holds ${quoted(searched)}. Only whole words are found. `;
  note.textContent = none + (pending_turns ? `${count(pending_turns, "older turn")} cannot be searched yet.` : "");
}

function hitItem(hit, find) {
  const { session: id, tenant, owner, title, ref, turn, at } = hit;
  return html("li", {}, html("a", { href: sessionLink({ id, tenant }, { branch: turn, message: ref, find }) },
    html("b", { dir: "auto" }, title || id),
    html("span", { class: "quiet" }, access.tenant === null && isolated(owner), `${ref} · ${moment(at)}`),
    html("p", { dir: "auto" }, marked(hit))));
}

function marked({ snippet, marks }) {
  const characters = [...snippet]; // the marks count code points
  const edges = [0, ...marks.flat(), characters.length];
  return edges.slice(1).map((end, at) => {
    const text = readable(characters.slice(edges[at], end).join(""));
    return at % 2 ? html("mark", {}, text) : text;
  });
}
