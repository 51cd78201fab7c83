// Search across sessions.

import { here, link, sessionLink } from "./address.js";
import { access, read } from "./api.js";
import { readable } from "./content.js";
import { byId, html, showMain } from "./dom.js";
import { count, moment, quoted } from "./format.js";

const PAGE = 30;
const [input, hits] = [byId("find"), byId("hits")];
let shown = null; // the words whose hits are on show

export function watchFinding(failed) {
  byId("find-form").onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim() === shown) search(shown).catch(failed);
    else location.assign(link({ show: "search", find: input.value.trim() }));
  };
  byId("more-hits").onclick = () => search(shown, hits.children.length).catch(failed);
}

/** Hits stay as they are until the reader searches again, so Back leads to the same list. */
export async function showFinding() {
  const { find = "" } = here();
  const arriving = byId("finding").hidden;
  document.title = "Search · compact-proxy";
  showMain("finding");
  if (arriving && !find) input.focus();
  if (find !== shown) await search((input.value = find));
}

async function search(q, offset = 0) {
  shown = q;
  byId("more-hits").hidden = true;
  byId("find-note").textContent = q && "Searching…";
  if (!offset) hits.replaceChildren();
  if (!q) return;
  const { data, has_more, pending_turns } = await read("search", { q, limit: PAGE, offset }).catch((error) => {
    byId("find-note").textContent = `That failed: ${error.message}.`;
    throw error;
  });
  if (q !== shown || hits.children.length !== offset) return;
  hits.append(...data.map((hit) => hitItem(hit, q)));
  byId("more-hits").hidden = !has_more;
  const none = hits.children.length ? "" : `No message holds ${quoted(q)}. Only whole words are found. `;
  byId("find-note").textContent = none + (pending_turns ? `${count(pending_turns, "older turn")} cannot be searched yet.` : "");
}

function hitItem(hit, find) {
  const { session: id, tenant, title, ref, turn, at } = hit;
  return html("li", {}, html("a", { href: sessionLink({ id, tenant }, { branch: turn, message: ref, find }) },
    html("b", { dir: "auto" }, title || id),
    html("span", { class: "quiet" }, access.tenant === null && html("bdi", { title: tenant }, tenant), `${ref} · ${moment(at)}`),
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
