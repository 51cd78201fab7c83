"""The limits that a turn's stages work to: the budget or the ceiling, the depth of a cut, and the window."""

from dataclasses import replace

from proxy.compaction.draft import Limits
from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages import rounds
from proxy.messages.history import History
from proxy.messages.models import LONG_WINDOW, STANDARD_WINDOW, model_named
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.record import Turn
from proxy.tools import offered

WINDOW_MARGIN = 0.97
CEILING_SHARE = 0.75  # of the window; clients start to compact for themselves a little above it
MOST_CEILING = 300_000
DEPTH_TOKENS = 18_000
SUMMARY_FROM_TOKENS = 40_000  # under a stated budget, a cut that removes this much has a summary
CHEAP_REWRITE_TOKENS = 10_000


def limits_for(facts: Facts, policy: Policy, record: Turn, lessons: Lessons) -> Limits:
    request, scale, room = facts.request, record.scale, None
    prefix = request.preamble.tokens * scale
    if window := min(filter(None, (record.window, policy.window_tokens)), default=None):
        # A count of tokens has no max_tokens, and must leave the room that its request will.
        reply = lessons.reply_room or min(request.options.max_tokens or window, window / 8)
        room = max((window - reply) * WINDOW_MARGIN - prefix, 0) or None  # where the prefix is too long, no cut helps
    opening = [request.history.traits[at] for at in request.history.opening]
    # Our tools come first in the prompt, so to add them later would have a large prefix written again.
    early = policy.own_tools == "auto" and _is_opening(request.history) and prefix >= CHEAP_REWRITE_TOKENS
    limits = Limits(
        policy,
        scale=scale,
        room=room,
        summary_from=SUMMARY_FROM_TOKENS,
        tools=[] if record.fallback else offered(request, policy),
        adds_tools=early or policy.own_tools == "always",
        manual_thinking=request.manual_thinking,
        progress_notes=request.shows_progress_notes,
        caps=lessons.caps,
        folder=facts.folder,
    )
    if policy.states_budget:
        return limits
    ceiling = _ceiling(facts, window)
    budget = max(ceiling - prefix - scale * sum(traits.tokens for traits in opening), ceiling / 4)
    return replace(limits, budget=budget, max_target=DEPTH_TOKENS, summary_from=0)


def _is_opening(history: History) -> bool:
    return len(history.opening) == len(history)


def without_cut(limits: Limits, view: View, prefix_tokens: int) -> Limits:
    """A spill leaves the cache as it is, so it brings our tools only where there is little to write again."""
    sent = view.messages[: rounds.last_round(view.messages)]
    cheap = prefix_tokens + sum([message.tokens for message in sent]) < CHEAP_REWRITE_TOKENS
    return limits if limits.adds_tools or cheap or limits.policy.own_tools != "auto" else replace(limits, tools=[])


def _ceiling(facts: Facts, window: int | None) -> float:
    model = model_named(facts.request.options.model)
    if not window and model.generation and model.generation < 5:
        # Claude Code takes these models to have the standard window unless it sends the beta.
        assumed = STANDARD_WINDOW if facts.wishes.claude_code else model.window
        window = LONG_WINDOW if facts.wishes.long_context else assumed
    dearer_above = model.long_prompt[0] if model.long_prompt else MOST_CEILING
    return min(CEILING_SHARE * (window or model.window or LONG_WINDOW), dearer_above, MOST_CEILING)
