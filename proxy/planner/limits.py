"""The limits that a turn's stages work to: the budget or the ceiling, the depth of a cut, and the window."""

from dataclasses import replace

from proxy.compaction.draft import Limits, has_recall
from proxy.compaction.policy import Policy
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


def limits_for(facts: Facts, policy: Policy, record: Turn, lessons: Lessons) -> Limits:
    request, scale, room = facts.request, record.scale, None
    prefix = request.prefix.tokens * scale
    if window := min(filter(None, (record.window, policy.window_tokens)), default=None):
        # A count of tokens has no max_tokens, and must leave the room that its request will.
        reply = lessons.reply_room or min(request.parameters.max_tokens or window, window / 8)
        room = max((window - reply) * WINDOW_MARGIN - prefix, 0) or None  # where the prefix is too long, no cut helps
    opening = [request.history.traits[at] for at in request.history.opening]
    limits = Limits(
        policy,
        scale=scale,
        room=room,
        summary_from=SUMMARY_FROM_TOKENS,
        tools=offered(request, policy) if record.allows_own_tools else [],
        adds_tools=policy.own_tools == "always",
        manual_thinking=request.manual_thinking,
        progress_notes=request.shows_progress_notes,
        caps=lessons.caps,
        pins=facts.pins,
        pinned=facts.pinned,
        folder=facts.folder,
    )
    if policy.states_budget:
        return limits
    ceiling = _ceiling(facts, window, can_recall=has_recall(limits.tools))
    budget = max(ceiling - prefix - scale * sum(traits.tokens for traits in opening), ceiling / 4)
    # A deep cut saves most, but what the model cannot recall is lost to it.
    depth = DEPTH_TOKENS if has_recall(limits.tools) else limits.max_target
    return replace(limits, budget=budget, max_target=depth, summary_from=0)


def _ceiling(facts: Facts, window: int | None, *, can_recall: bool) -> float:
    model = model_named(facts.request.parameters.model)
    if not window and model.generation and model.generation < 5:
        # Claude Code takes these models to have the standard window unless it sends the beta.
        assumed = STANDARD_WINDOW if facts.options.claude_code else model.window
        window = LONG_WINDOW if facts.options.long_context else assumed
    # Staying under a model's dearer rate is a saving, and so no reason to lose text that cannot be recalled.
    dearer_above = model.long_prompt[0] if model.long_prompt and can_recall else MOST_CEILING
    return min(CEILING_SHARE * (window or model.window or LONG_WINDOW), dearer_above, MOST_CEILING)
