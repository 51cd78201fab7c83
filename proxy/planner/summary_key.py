"""What a summary is remembered by, so that it is paid for once, and never serves another conversation."""

from proxy.compaction.draft import Limits
from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.planner.drift.replies import essence, is_unique, reply_at, reply_starts
from proxy.planner.drift.typed import timeless, typed


def summary_key(history: History, depth: int, limits: Limits) -> bytes:
    """The replies that it covers, and what a person typed among them.

    A unique reply stands for all the rounds before it. From that one on the results count too, since nothing else
    tells forks, or two runs of one task, apart.
    """
    first, rounds, end = history.opening, [], depth
    for start in reply_starts(history, depth):
        reply = reply_at(history, start)
        rounds += [essence(reply), *(traits.id for traits in history.traits[history.echo(start).stop : end])]
        if is_unique(reply):
            break
        end = start
    said = [(timeless(typed(history, at)) if at in first else typed(history, at)).encode() for at in range(depth)]
    kind = b"terse summary" if limits.trigger == "reactive" else b"summary"
    return digest(history.tenant.encode(), kind, limits.focus.encode(), digest(*said), digest(*rounds))
