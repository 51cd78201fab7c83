// One branch of one session, as far as it has been read. Following it fetches only what is new.

import { request } from "./api.js";
import { blocksOf, isShadow, parseRef } from "./content.js";
import { storiesOf } from "./events.js";
import { paybacks } from "./payback.js";

export class Conversation {
  turns = [];
  messages = [];
  #compactions = [];
  #path = []; // the turns that lead to the branch's end, with those of earlier parts
  #stories = new Map();
  #version;
  #readAt;
  #reading = new AbortController();

  constructor(id, tenant) {
    Object.assign(this, { id, tenant });
  }

  /** Ends every read. Changes and downloads go on. */
  close() {
    this.#reading.abort();
  }

  get closed() {
    return this.#reading.signal.aborted;
  }

  request(path, query, options) {
    return request(`sessions/${encodeURIComponent(this.id)}${path}`, { ...query, tenant: this.tenant }, options);
  }

  async read(path, query) {
    return this.#body(await this.request(path, query, { signal: this.#reading.signal }));
  }

  async #body(response) {
    const body = await response.json();
    this.#reading.signal.throwIfAborted();
    return body;
  }

  async poll() {
    const headers = this.#version ? { "if-none-match": this.#version } : {};
    const response = await this.request("", {}, { headers, signal: this.#reading.signal });
    if (response.status === 304) return;
    this.session = this.#same(await this.#body(response));
    this.tenant = this.session.tenant; // from now on it is always named: another may use the same id
    this.branches = this.session.histories.map((each) => ({ ...each, isNewest: each.id === this.session.parts.at(-1).branch }));
    this.#version = response.headers.get("etag");
  }

  /** Reads the session again just before a change, since the last poll may be old. */
  async checkSame() {
    return this.#same(await (await this.request("")).json());
  }

  /** The id of an erased session can be used again. */
  #same(session) {
    if (!this.session || session.created_at === this.session.created_at) return session;
    throw Object.assign(new Error("the session was erased, and another now has its id"), { status: 404 });
  }

  get tip() {
    return this.turns.find((turn) => turn.id === this.branch?.id);
  }

  /** The branch that the conversation is now on. */
  get newest() {
    return this.branches.find((each) => each.isNewest);
  }

  /** How the address names the branch. On the main line a turn is enough. */
  get branchInAddress() {
    return this.branch.main && this.session.parts.length === 1 ? null : this.branch.own_turns.at(-1);
  }

  async viewAt(turn) {
    if (!turn.archived) return { messages: [], sources: [], states: [] };
    const view = await this.read("/view", { turn: turn.id, shadow: isShadow(turn), speech: true });
    // As the carry-over counts them: a message is archived even where its call is repeated after the note.
    const [first, last] = [view.archived?.first, view.archived?.last].map((ref) => parseRef(ref)?.at);
    const states = view.states.map((state, at) => (at >= first && at <= last ? "archived" : state));
    return { ...view, states, messages: withSpeech(view, 0) };
  }

  /** Reads the branch that the address leads to. Returns whether anything has changed. */
  async follow(place) {
    const { session, tip } = this;
    const branch = branchFor(this.branches, place);
    if (branch === this.branch && session === this.#readAt) return false;

    // If the old tip is still in its place, all before it is too. Its reply is read again: clients alter their echo.
    let start = Math.max(0, this.#path.indexOf(tip));
    let { data: turns } = await this.read("/turns", { branch: branch.id, start });
    const extended = tip && turns[0]?.id === tip.id;
    const unchanged = extended && tip.archived && !turns.slice(1).some((turn) => turn.starts_part) ? tip.messages : 0;
    // A summary is charged to the turn that ordered it, which may be several turns back by then.
    if (start && (!extended || session.summary_calls !== this.#readAt.summary_calls)) {
      start = 0;
      turns = (await this.read("/turns", { branch: branch.id })).data;
    }
    const [transcript, compactions] = await Promise.all([
      turns.at(-1).archived ? this.read("/transcript", { branch: branch.id, start: unchanged, speech: true }) : { messages: [] },
      session.compactions === this.#compactions.length ? { data: this.#compactions } : this.read("/compactions"),
    ]);
    this.#path = this.#path.slice(0, start).concat(turns);
    this.turns = lastPart(this.#path);
    this.messages = this.messages.slice(0, unchanged).concat(withSpeech(transcript, unchanged));
    this.#compactions = compactions.data;
    const byTurn = Map.groupBy(compactions.data, (compaction) => compaction.turn_id);
    const cutsAt = (turn) => byTurn.get(turn.id) ?? [];
    const { sentences, netDollars } = paybacks(this.turns, cutsAt);
    this.netDollars = netDollars;
    this.#stories = storiesOf(this.turns, cutsAt, sentences);
    this.branch = branch;
    this.#readAt = session;
    return true;
  }

  /** The turn with this number, or else the latest. */
  turn(number) {
    return this.turns.find((turn) => turn.turn === Number(number)) ?? this.tip;
  }

  /** Whether a ref leads anywhere. Of another part, only the length is known. */
  has(ref) {
    const { part, at, block = null } = parseRef(ref) ?? {};
    if (part !== undefined) return at < this.session.parts[part - 1]?.messages;
    return at < this.messages.length && (block === null || block < blocksOf(this.messages[at].content).length);
  }

  storyAt(turn) {
    return this.#stories.get(turn);
  }

  eventsAt(turn) {
    return this.storyAt(turn).events;
  }
}

/** The turns of the last part, from the first try at its first turn. The refs of earlier turns name other messages. */
function lastPart(turns) {
  const first = turns.findLast((turn) => turn.starts_part);
  return first ? turns.slice(turns.findIndex((turn) => turn.starts_part && turn.parent === first.parent)) : turns;
}

export const branchAt = (branches, turn) => branches.find((each) => each.own_turns.includes(Number(turn)));

/** The branch that an address leads to. */
export const branchFor = (branches, { branch, turn }) => branchAt(branches, branch ?? turn) ?? branches.find((each) => each.isNewest);

const withSpeech = ({ messages, speech }, start) => messages.map(({ role, content }, at) => ({ role, content, speech: speech?.[start + at] }));

/** What the session's screen holds. Only session.js puts another session here. */
export const shown = {
  conversation: null,
  turn: null, // the one that `view` is of
  view: null,
  tab: null,
  place: null, // the address that the panes were last scrolled for; null until the session is drawn
};
