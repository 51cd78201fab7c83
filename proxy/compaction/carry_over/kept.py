"""Kept rounds: calls and results that stay as what they were, since tool output must never become user text."""

import re
from functools import lru_cache
from itertools import groupby

from propcache import cached_property

from proxy.compaction.carry_over.calls import TOOL_NAME_CHARS, Call
from proxy.compaction.draft import Draft
from proxy.compaction.policy import Policy
from proxy.compaction.results import place, preview, with_text
from proxy.compaction.view import Entry
from proxy.messages import rounds
from proxy.messages.blocks import parts, text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.messages.speech import holds_users_word
from proxy.messages.tokens import block_tokens

ASKS_USER = re.compile(r"ask.?(user|human|followup)|question|user.?input|exit.?plan")
RULES_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md", ".cursorrules", "copilot-instructions.md")


def must_keep(call: Call, result: Json, policy: Policy) -> bool:
    """The result holds instructions or the user's own word, which running the tool again would not bring back."""
    return (
        _is_protected(call.name[:TOOL_NAME_CHARS], *policy.protected_tools)
        or holds_users_word(text_of(result))
        or (call.reads and any(path.endswith(RULES_FILES) for path in call.files))
    )


@lru_cache(1024)
def _is_protected(name: str, *protected: str) -> bool:
    return name.lower() in map(str.lower, protected) or bool(ASKS_USER.search(name.lower()))


class Kept:
    def __init__(self, draft: Draft, removed: range, calls: list[Call]) -> None:
        self.draft, self.removed = draft, removed
        # A call made by server-side code is valid only inside that code's own call.
        self.calls = [call for call in calls if call.outline and "tool_id" not in (call.block.get("caller") or {})]
        self._results: dict[str, Json] = {}

    def __contains__(self, call: Call) -> bool:
        return call.block["id"] in self._results

    def add(self, call: Call, room: float, most: float = float("inf")) -> int:
        """Keep a call, if it fits, with its result cut to `most`. Returns the tokens taken."""
        result = call.result
        if (whole := block_tokens(result)) > most:
            where = place(self.draft.history, call.result_at, call.result_index, self.draft.limits.folder)
            result = with_text(
                result, preview(result, where, int(len(text_of(result)) * most / whole), self.draft.can_recall)
            )
        tokens = block_tokens(call.block) + block_tokens(result)
        if call in self or tokens > room:
            return 0
        self._results[call.block["id"]] = result
        return tokens

    def add_required(self, room: float) -> int:
        """First what the view is invalid or short of tools without, then what `must_keep` names, as it fits."""
        policy = self.draft.policy
        begun = any(call.began_running for call in self.calls)  # a call that has ended gets no later result
        running = rounds.running_calls([self.draft.history[at] for at in self.removed]) if begun else set()
        used = sum(
            self.add(call, float("inf"), policy.protected_tokens if call.block["id"] in running else float("inf"))
            for call in self.calls
            if call.block["id"] in running or _loads_tools(call.outline)
        )
        wanted = [call for call in self.ordinary if must_keep(call, call.outline, policy)]
        latest = {(call.name, call.key_argument, text_of(call.result)): call for call in wanted}  # a skill loaded twice
        limit = min(room, used + policy.protected_total_tokens)
        for call in sorted(latest.values(), key=lambda call: block_tokens(call.result)):
            used += self.add(call, limit - used, min(policy.protected_tokens, max(0.8 * (limit - used), 100)))
        return used

    @cached_property
    def ordinary(self) -> list[Call]:
        """Client calls that ended with their first result."""
        return [call for call in self.calls if call.block["type"] == "tool_use" and not call.began_running]

    def entries(self) -> list[Entry]:
        opener = self._opener()
        taken = {block.get("id") for entry in opener for block in entry.message.blocks}
        entries = []
        for at, group in groupby((c for c in self.calls if c in self and c.block["id"] not in taken), lambda c: c.at):
            asked, answers = [], []
            for call in sorted(group, key=lambda call: call.block["type"] == "tool_use"):
                asked.append(call.block)
                if call.block["type"] == "tool_use":
                    answers.append(
                        Entry(call.result_at, Message.make("user", [self._results[call.block["id"]]]), "kept")
                    )
                else:
                    asked.append(self._results[call.block["id"]])
            entries.append(Entry(at, Message.make("assistant", asked), "kept"))
            for result_at, same in groupby(sorted(answers, key=lambda entry: entry.at), lambda entry: entry.at):
                entries.append(Entry(result_at, Message.make("user", [e.message.blocks[0] for e in same]), "kept"))
        return opener + entries

    def _opener(self) -> list[Entry]:
        """With manual thinking the open turn must start with thinking, so its first round comes first."""
        start, entries = self.draft.open_turn, self.draft.entries
        if start is None or start not in self.removed:
            return []
        first = next((n for n, e in enumerate(entries) if e.at == start and e.message.role == "assistant"), None)
        if first is None or not entries[first].message.traits.thinking_tokens:
            return []
        end = first + next(iter(rounds.cuts(self.draft.messages[first:])), 0)
        opener: list[Entry] = []
        asked: set[str] = set()
        for entry in entries[first:end]:
            blocks = entry.message.blocks
            asked.update(block["id"] for block in blocks if block["type"] == "tool_use")
            if entry.message.role != "assistant":
                blocks = [block for block in blocks if block.get("tool_use_id") in asked]
            if blocks:
                opener.append(Entry(entry.at, entry.message.with_blocks(blocks), "kept"))
        return opener


def _loads_tools(result: Json) -> bool:
    if isinstance(result.get("content"), str):
        return False
    return result["type"] == "tool_search_tool_result" or any(p["type"] == "tool_reference" for p in parts(result))
