// One branch of one session, as far as it has been read. Following it fetches only what is new.

import { request } from "./api.js";

export class Line {
  turns = [];
  messages = [];
  #compactions = [];
  #byTurn = new Map();
  #version;
  #readAt;

  constructor(id, tenant) {
    Object.assign(this, { id, tenant });
  }

  request(path, query, options) {
    // Once known, the tenant is always named: another may use the same id.
    const tenant = this.tenant ?? this.session?.tenant;
    return request(`sessions/${encodeURIComponent(this.id)}${path}`, { ...query, tenant }, options);
  }

  async read(path, query) {
    return (await this.request(path, query)).json();
  }

  async poll() {
    const response = await this.request("", {}, { headers: this.#version ? { "if-none-match": this.#version } : {} });
    if (response.status === 304) return;
    this.session = await response.json();
    this.#version = response.headers.get("etag");
  }

  get tip() {
    return this.turns.find((turn) => turn.id === this.branch?.id);
  }

  /** Reads the branch that holds this turn, else the main line. Returns how many messages stay, or null if all is as it was. */
  async follow(number) {
    const { session, tip } = this;
    const branch = session.branches.find((each) => each.own_turns.includes(Number(number))) ?? session.branches[0];
    if (branch === this.branch && session === this.#readAt) return null;

    // If the old tip is still in its place, all before it is too. Its reply is read again: clients alter their echo.
    let start = Math.max(0, this.turns.indexOf(tip));
    let { data: turns } = await this.read("/turns", { branch: branch.id, start });
    const extended = tip && turns[0]?.id === tip.id;
    if (start && !extended) ({ data: turns } = await this.read("/turns", { branch: branch.id, start: (start = 0) }));
    const stay = extended ? tip.messages : 0;
    const [{ messages }, compactions] = await Promise.all([
      this.read("/transcript", { branch: branch.id, start: stay }),
      session.compactions === this.#compactions.length ? { data: this.#compactions } : this.read("/compactions"),
    ]);
    this.turns = this.turns.slice(0, start).concat(turns);
    this.messages = this.messages.slice(0, stay).concat(messages);
    this.#compactions = compactions.data;
    this.#byTurn = Map.groupBy(compactions.data, (compaction) => compaction.turn_id);
    this.branch = branch;
    this.#readAt = session;
    return stay;
  }

  /** By number; else the latest. */
  turn(number) {
    return this.turns.find((turn) => turn.turn === Number(number)) ?? this.tip;
  }

  compactionsAt(turn) {
    return this.#byTurn.get(turn.id) ?? [];
  }
}

export const isShadow = (turn) => turn.shadow_tokens !== null;
export const viewTokens = (turn) => turn.shadow_tokens ?? turn.view_tokens;
