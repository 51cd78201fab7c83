// One branch of one session, as far as it has been read. Following it fetches only what is new.

import { request } from "./api.js";
import { parseRef } from "./content.js";
import { eventsOf } from "./events.js";

export class Line {
  turns = [];
  messages = [];
  #compactions = [];
  #events = new Map();
  #version;
  #readAt;

  constructor(id, tenant) {
    Object.assign(this, { id, tenant });
  }

  request(path, query, options) {
    return request(`sessions/${encodeURIComponent(this.id)}${path}`, { ...query, tenant: this.tenant }, options);
  }

  async read(path, query) {
    return (await this.request(path, query)).json();
  }

  async poll() {
    const response = await this.request("", {}, { headers: this.#version ? { "if-none-match": this.#version } : {} });
    if (response.status === 304) return;
    this.session = await response.json();
    this.tenant = this.session.tenant; // from now on it is always named: another may use the same id
    this.branches = branchesOf(this.session);
    this.#version = response.headers.get("etag");
  }

  get tip() {
    return this.turns.find((turn) => turn.id === this.branch?.id);
  }

  /** The branch that the conversation is now on. */
  get newest() {
    return this.branches.find((each) => each.id === this.session.parts.at(-1).branch);
  }

  /** How the address names the branch. On the main line a turn is enough. */
  get branchField() {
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

  /** Reads the branch that holds this turn, else the newest. Returns whether anything has changed. */
  async follow(number) {
    const { session, tip } = this;
    const branch = this.branches.find((each) => each.own_turns.includes(Number(number))) ?? this.newest;
    if (branch === this.branch && session === this.#readAt) return false;

    // If the old tip is still in its place, all before it is too. Its reply is read again: clients alter their echo.
    let start = Math.max(0, this.turns.indexOf(tip));
    let { data: turns } = await this.read("/turns", { branch: branch.id, start });
    const extended = tip && turns[0]?.id === tip.id;
    if (start && !extended) ({ data: turns } = await this.read("/turns", { branch: branch.id, start: (start = 0) }));
    const stay = extended && tip.archived ? tip.messages : 0;
    const [transcript, compactions] = await Promise.all([
      turns.at(-1).archived ? this.read("/transcript", { branch: branch.id, start: stay, speech: true }) : { messages: [] },
      session.compactions === this.#compactions.length ? { data: this.#compactions } : this.read("/compactions"),
    ]);
    this.turns = this.turns.slice(0, start).concat(turns);
    this.messages = this.messages.slice(0, stay).concat(withSpeech(transcript, stay));
    this.#compactions = compactions.data;
    const byTurn = Map.groupBy(compactions.data, (compaction) => compaction.turn_id);
    this.#events = new Map(this.turns.map((turn, at) => [turn, eventsOf(turn, byTurn.get(turn.id) ?? [], this.turns[at - 1])]));
    this.branch = branch;
    this.#readAt = session;
    return true;
  }

  /** By number; else the latest. */
  turn(number) {
    return this.turns.find((turn) => turn.turn === Number(number)) ?? this.tip;
  }

  eventsAt(turn) {
    return this.#events.get(turn);
  }
}

/** The client's own compaction may end a part in the middle of a branch. That part is then listed as a branch too. */
function branchesOf({ branches, parts }) {
  const inside = parts.filter((part) => !branches.some((each) => each.id === part.branch)).map(({ part, branch, last_turn, first_turn, messages }) => {
    const { own_turns } = branches.find((each) => each.own_turns.includes(last_turn));
    return { id: branch, part, messages, own_turns: own_turns.filter((turn) => turn >= first_turn && turn <= last_turn) };
  });
  return [...inside, ...branches];
}

const withSpeech = ({ messages, speech }, start) => messages.map(({ role, content }, at) => ({ role, content, speech: speech?.[start + at] }));

export const isShadow = (turn) => turn.shadow_tokens !== null;
export const viewTokens = (turn) => turn.shadow_tokens ?? turn.view_tokens;
