"""What is measured, and the targets. Each section gets fresh processes."""

import asyncio
import time
from dataclasses import dataclass
from statistics import median

from rich.markup import escape

from tests.bench.parsers import READERS, growths
from tests.bench.rig import Broken
from tests.bench.workload import MB, Conversation

TURNS_BY_MB = {0.1: 31, 1: 31, 4: 31, 40: 7}
DRIFT_ROUNDS = 150, 1_500
SETTLE_SECONDS = 0.02  # what one route does after its reply must not slow the next

# The targets.
ADDED_TIMES_BARE = 2
ADDED_MS = 15  # allowed whatever the bare pass-through adds
READY_SECONDS = 2
PEAK_TIMES_BODY = 6
STREAMS = 500
MOST_GROWTH = 15  # for ten times the input, with room for noise; a square would be 100
SEARCH_SESSIONS, SEARCH_MS, STORE_TIMES_TEXT = 1_000, 1_000, 2.5


@dataclass
class Figure:
    name: str
    proxy: float
    at_most: float | None = None
    bare: float | None = None
    direct: float | None = None
    digits: int = 1


async def turns(rig):
    """Ordinary turns: the proxy knows the conversation, archives what is new, and does not compact."""
    proxy = await rig.proxy()
    servers = [rig.direct, await rig.bare(), proxy]
    for size, count in TURNS_BY_MB.items():
        conversation = Conversation(size - count / 2 * 3_500 / MB)  # so that the middle turn has this size
        for server in servers:
            await rig.turn(server, conversation)
        await rig.finish_indexing(proxy)  # a history that had grown turn by turn would be indexed by now
        rows = []
        for number in range(count):
            conversation.advance()
            row = [None] * len(servers)
            for place in range(number, number + len(servers)):  # each goes first as often as the others
                row[place % len(servers)] = await rig.turn(servers[place % len(servers)], conversation)
                await asyncio.sleep(SETTLE_SECONDS)
            if not row[-1].stages:
                rows.append([turn.ms for turn in row])
        direct, bare, ours = map(median, zip(*rows, strict=True))
        allowed = max(ADDED_TIMES_BARE * (bare - direct), ADDED_MS)
        yield Figure(f"A turn at {size} MB, ms", ours, bare=bare, direct=direct)
        yield Figure("  added to a direct call, ms", ours - direct, allowed, bare - direct)
        if size == min(TURNS_BY_MB):
            await rig.check_archive(proxy, conversation)


async def compaction(rig):
    proxy = await rig.proxy("--no-summary")
    first, later = [], []
    for conversation in [Conversation(4) for _ in range(7)]:
        first.append(await _next_compaction(rig, proxy, conversation))
        later.append(await _next_compaction(rig, proxy, conversation))
    yield Figure("A turn that compacts 4 MB with no summary, ms", median(later))
    yield Figure("  if the proxy has seen none of it before, ms", median(first))


async def _next_compaction(rig, proxy, conversation):
    for _ in range(200):
        conversation.advance()
        if (turn := await rig.turn(proxy, conversation)).stages:
            return turn.ms
    raise Broken("200 turns were never compacted")


async def drift(rig):
    """A client that changes an old message on every turn, so that the view is built again each time."""
    proxy, cpu = await rig.proxy(), {}
    for rounds in DRIFT_ROUNDS:
        conversation, samples = Conversation(), []
        for _ in range(rounds):
            conversation.advance()
        await rig.turn(proxy, conversation, {"x-compact": "now"})
        for minute in range(9):
            await rig.finish_indexing(proxy)
            conversation.advance()
            conversation.stamp(minute)
            before = proxy.cpu_ms()
            stages = (await rig.turn(proxy, conversation)).stages
            samples.append(proxy.cpu_ms() - before)
            if stages:
                raise Broken("a drifted turn was cut anew")
        cpu[rounds] = median(samples)
        yield Figure(f"CPU of a drifted turn at {rounds:,} rounds, ms", cpu[rounds])
    few, many = DRIFT_ROUNDS
    yield Figure("  the second over the first", cpu[many] / cpu[few], many / few)


async def parsers(_):
    for name, reader in READERS.items():
        found = list(growths(reader))
        growth, _, what = max(found)
        yield Figure(f"Most growth of {name} at ten times the size: {escape(what)}", growth, MOST_GROWTH)
        yield Figure("  the slowest input, ms", 1000 * max(seconds for _, seconds, _ in found), digits=0)


async def memory(rig):
    for size in (4, 40, 100):
        proxy, conversation = await rig.proxy(data=f"data-{size}"), Conversation(size)  # a peak never falls
        await rig.turn(proxy, Conversation(1))
        at_rest = proxy.memory()
        turn = await rig.turn(proxy, conversation)
        peak = proxy.memory(peak=True) - at_rest
        proxy.stop()
        yield Figure(f"Peak memory beyond rest for a {size} MB history, MB", peak, PEAK_TIMES_BODY * size)
        yield Figure("  time for that turn, none of it seen before, s", turn.ms / 1000)
    yield Figure("Memory at rest, MB", at_rest)


async def streams(rig):
    """Without the bare pass-through, whose stock client opens 100 connections at most."""
    proxy = await rig.proxy()
    (direct_broken, direct_seconds), (broken, seconds) = [await _waves(rig, each) for each in (rig.direct, proxy)]
    yield Figure(f"{STREAMS} streams at once, two waves: not intact", broken, 0, direct=direct_broken, digits=0)
    yield Figure("  peak memory, MB", proxy.memory(peak=True))
    yield Figure("  time for both, s", seconds, direct=direct_seconds)


async def _waves(rig, server):
    broken, started = 0, time.perf_counter()
    for _ in range(2):
        wave = [rig.turn(server, Conversation(0.02), words=40, pace=0.04, together=STREAMS) for _ in range(STREAMS)]
        broken += sum(isinstance(each, Exception) for each in await asyncio.gather(*wave, return_exceptions=True))
    return broken, time.perf_counter() - started


async def start(rig):
    rows = []
    for number in range(7):
        rows.append([])
        for server in (rig.bare(), rig.proxy(data=f"data-{number}"), rig.proxy(data=f"data-{number}")):
            rows[-1].append((started := await server).ready_seconds)
            started.stop()
    bare, new, again = map(median, zip(*rows, strict=True))
    yield Figure("Ready after start, s", again, READY_SECONDS, bare, digits=2)
    yield Figure("  the first time, with a store to make, s", new, READY_SECONDS, digits=2)


async def store(rig):
    proxy, conversation = await rig.proxy(), Conversation()
    for _ in range(500):
        conversation.advance()
        await rig.turn(proxy, conversation)
    await rig.check_archive(proxy, conversation)
    stored = await rig.indexed_size(proxy)
    size = len(conversation.body())
    yield Figure(
        f"Store after 500 turns, over the conversation's {size / MB:.1f} MB", stored / size, STORE_TIMES_TEXT, digits=2
    )


async def search(rig):
    """Each session arrives with most of its history, and has three turns."""
    proxy, size = await rig.proxy(), 0
    for number in range(SEARCH_SESSIONS):
        conversation = Conversation(0.1, start=number * 7_919)
        for _ in range(3):
            conversation.advance()
            await rig.turn(proxy, conversation)
        size += len(conversation.body())
    stored = await rig.indexed_size(proxy)
    name = f"Store with its index, over {SEARCH_SESSIONS:,} sessions' {size / MB:.0f} MB"
    yield Figure(name, stored / size, STORE_TIMES_TEXT, digits=2)
    queries = {
        "a word that most messages have": ("the", True),
        "three common words": ("self return none", True),
        "a path": ("src/module_7.py", True),
        "one session's words": (f"review code project {conversation.turn.partition('_')[0]}", True),
        "a word that none has": ("quince", False),
    }
    for kind, (words, is_there) in queries.items():
        times = []
        for _ in range(5):
            started = time.perf_counter()
            if bool((await rig.search(proxy, words))["data"]) != is_there:
                raise Broken(f"the search for {words!r} gave the wrong answer")
            times.append(1000 * (time.perf_counter() - started))
        yield Figure(f"  slowest of 5 searches for {kind}, ms", max(times), SEARCH_MS)


SECTIONS = {
    section.__name__: section for section in (turns, compaction, drift, parsers, memory, streams, start, store, search)
}
