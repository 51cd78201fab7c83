// Which branch is on show: the menu, what happens when a newer one appears, and a link to one that is missing.

import { here, move } from "./address.js";
import { placeOf } from "./content.js";
import { branchAt, branchFor, shown } from "./conversation.js";
import { byId, html, redraw, say } from "./dom.js";
import { count, nameOf, quoted } from "./format.js";
import { isAtEnd } from "./scroll.js";

export function watchBranches() {
  const choose = (branch) => move({ branch, turn: null, message: null });
  byId("branch").onchange = ({ target }) => choose(target.value);
  byId("newer").onclick = () => choose(null);
}

/**
 * After a poll, the address may lead off the branch on show, to other messages under the same refs. This returns what
 * it must add to stay. `known` are the branches from before the poll.
 */
export function holdBranch(known) {
  const [{ session, branch, branches, newest }, place] = [shown.conversation, here()];
  if (!branch) return {};
  const tip = branch.own_turns.at(-1);
  if (branchFor(known, place) !== branchAt(known, tip)) return {}; // the reader is the one who moved
  if (branchFor(branches, place) === branchAt(branches, tip)) return {};

  const newPart = newest.part > branch.part;
  const news = newPart ? `has begun a new history, in part ${newest.part}` : "has gone on in another branch";
  say(`${quoted(nameOf(session))} ${news}.`);
  // Following a fork that was there before would mean changing sides on every turn, while both grow.
  const isNew = newPart || !known.some((each) => newest.own_turns.includes(each.own_turns.at(-1)));
  const following = !place.branch && !place.turn && !place.message && isAtEnd(byId("transcript"));
  if (isNew && following) return {};
  shown.place.branch = String(tip); // so that the panes do not take it for a move
  return { branch: String(tip) };
}

/**
 * A ref means one message only in one turn's history. This returns what the address must add for its `branch` to be a
 * turn that has the chosen message, so that no later rewind or compaction by the client gives the link another.
 */
export function holdMessage({ branch, turn, message }) {
  const { turns, tip, branches } = shown.conversation;
  const named = turns.find((each) => each.turn === Number(branch ?? turn));
  const hasIt = named?.messages >= placeOf(message);
  if (!message || (branch && (hasIt || !named))) return {};
  if (!hasIt && message !== shown.place?.message && branches.filter((each) => each.part).length > 1) {
    say(`This link does not say which branch or part its ${quoted(message)} is in, so it may have meant another.`);
  }
  return { branch: String(tip.turn) };
}

export function showBranches(conversation, place) {
  const { session, branch, branches, newest } = conversation;
  const listed = branches.toSorted((a, b) => (a.part ?? Infinity) - (b.part ?? Infinity));
  byId("branch").hidden = listed.length < 2;
  redraw(byId("branch"), [listed, session.parts], () => listed.map((each) => option(each, session.parts)));
  byId("branch").selectedIndex = listed.indexOf(branch);
  byId("newer").hidden = branch.isNewest;
  byId("newer").textContent = newest.part > branch.part && !branch.side ? "Newest part" : "Newest branch";
  byId("not-found").textContent = notFound(conversation, place);
}

function notFound(conversation, { branch, turn, message }) {
  const noBranch = branch && !branchAt(conversation.branches, branch);
  const noTurn = turn && conversation.turn(turn).turn !== Number(turn);
  const named = conversation.turn(branch);
  const isContinued = named === conversation.tip || conversation.turns.some((each) => each.parent === named.id);
  const replaced = !isContinued && placeOf(message) >= named.messages;
  return [
    replaced && `The client asked again after turn ${named.turn}, so ${quoted(message)} is now another reply than the one that was linked.`,
    noBranch && `This session has no branch ${quoted(branch)}, so the newest is shown.`,
    noTurn && `This branch has no turn ${quoted(turn)}, so its latest is shown.`,
  ].filter(Boolean).join(" ");
}

function option(branch, parts) {
  const label = `${branchName(branch, parts)}${branch.isNewest ? " (newest)" : ""} · ${count(branch.messages, "message")}`;
  return html("option", { value: branch.isNewest ? "" : branch.own_turns.at(-1) }, label);
}

function branchName({ id, main, side, part, own_turns: [first] }, parts) {
  if (parts.length > 1 && parts.some((each) => each.branch === id)) return `Part ${part} of ${parts.length}`;
  if (side) return `Side request at turn ${first}`;
  return main && parts.length === 1 ? "Main line" : `Branch from turn ${first}`;
}
