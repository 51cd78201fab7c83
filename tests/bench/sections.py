"""What is measured, and the targets. Each section gets fresh processes."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tests.bench.rig import Broken
from tests.bench.workload import MB, Conversation

TURNS_BY_MB = {0.1: 31, 1: 31, 4: 31, 40: 7}
SETTLE_SECONDS = 0.02  # what one route does after its reply must not slow the next
TICK_SECONDS = 0.005
STREAMS = 500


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
    proxy, added = await rig.proxy(), {}
    servers = [rig.direct, await rig.bare(), proxy]
    for size, count in TURNS_BY_MB.items():
        conversation = Conversation(size - count / 2 * 3_500 / MB)  # so that the middle turn has this size
        for server in servers:
            await rig.turn(server, conversation)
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
        added[size] = ours - direct
        yield Figure(f"A turn at {size} MB, ms", ours, bare=bare, direct=direct)
        yield Figure("  added to a direct call, ms", added[size], 2 * (bare - direct), bare - direct)
        if size == min(TURNS_BY_MB):
            await rig.check_archive(proxy, conversation)
    yield Figure("Added at 40 MB, over added at 4 MB", added[40] / added[4], 10)


async def compaction(rig):
    proxy = await rig.proxy("--no-summary")
    await rig.turn(proxy, Conversation(1))  # the first compaction of a process also pays for imports
    conversations = [Conversation(4) for _ in range(7)]
    first, later = [], []
    async with _listening(rig, rig.direct) as direct_ticks, _listening(rig, proxy) as ticks:
        direct_ticks.clear()  # opening the second stream held up this process, not the first stream
        for conversation in conversations:
            first.append(await _next_compaction(rig, proxy, conversation))
            later.append(await _next_compaction(rig, proxy, conversation))
    yield Figure("A turn that compacts 4 MB with no summary, ms", median(later), 150)
    yield Figure("  if the proxy has seen none of it before, ms", median(first))
    gap = f"  longest gap in a live stream of an event every {1000 * TICK_SECONDS:.0f} ms"
    yield Figure(gap, _longest_gap(ticks), 50, direct=_longest_gap(direct_ticks))


async def _next_compaction(rig, proxy, conversation):
    for _ in range(200):
        conversation.advance()
        if (turn := await rig.turn(proxy, conversation)).stages:
            return turn.ms
    raise Broken("200 turns were never compacted")


@asynccontextmanager
async def _listening(rig, server):
    """Yields the times at which a long stream's pieces arrive."""
    ticks = []

    async def listen(response):
        async for _ in response.content.iter_any():
            ticks.append(time.perf_counter())

    async with rig.post(server, Conversation(), words=20_000, pace=TICK_SECONDS) as response:
        listener = asyncio.create_task(listen(response))
        yield ticks
        if not listener.cancel():
            raise Broken("the live stream ended early")
        ticks.append(time.perf_counter())


def _longest_gap(ticks):
    return 1000 * max(later - earlier for earlier, later in pairwise(ticks))


async def memory(rig):
    conversation, figures = Conversation(100), []
    for server in (await rig.bare(), await rig.proxy()):
        idle = await _memory_at_rest(rig, server)
        turn = await rig.turn(server, conversation)
        await asyncio.sleep(3)
        figures.append((idle, server.memory(peak=True), server.memory() - idle, turn.ms / 1000))
    names = {
        "Memory at rest, MB": None,
        "  peak for a 100 MB history, MB": 500,
        "  held beyond rest 3 s later, MB": 50,
        "  time for that turn, none of it seen before, s": None,
    }
    for (name, at_most), bare, ours in zip(names.items(), *figures, strict=True):
        yield Figure(name, ours, at_most, bare)
    for size in (4, 40):
        proxy = await rig.proxy(data=f"data-{size}")  # a new process, since a peak never falls
        idle = await _memory_at_rest(rig, proxy)
        await rig.turn(proxy, Conversation(size))
        yield Figure(f"Peak beyond rest for a {size} MB history, MB", proxy.memory(peak=True) - idle, 5 * size)


async def _memory_at_rest(rig, server):
    await rig.turn(server, Conversation(1))
    return server.memory()


async def streams(rig):
    """Without the bare pass-through, whose stock client opens 100 connections at most."""
    proxy = await rig.proxy()
    (direct_broken, direct_seconds), (broken, seconds) = [await _waves(rig, each) for each in (rig.direct, proxy)]
    yield Figure(f"{STREAMS} streams at once, two waves: not intact", broken, 0, direct=direct_broken, digits=0)
    yield Figure("  peak memory, MB", proxy.memory(peak=True), 200)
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
            read_seconds = await _first_read(rig, started)
            started.stop()
        rows[-1].append(read_seconds)
    bare, new, again, read = map(median, zip(*rows, strict=True))
    yield Figure("Ready after start, s", again, 1.5, bare, digits=2)
    yield Figure("  the first time, with a store to make, s", new, 1.5, digits=2)
    yield Figure("  then the first GET /sessions, which loads its routes, s", read, digits=2)


async def _first_read(rig, server):
    started = time.perf_counter()
    async with rig.http.get(f"{server.url}/sessions"):
        return time.perf_counter() - started


async def store(rig):
    proxy, conversation = await rig.proxy(), Conversation()
    for _ in range(500):
        conversation.advance()
        await rig.turn(proxy, conversation)
    await rig.check_archive(proxy, conversation)
    stored = sum(file.stat().st_size for file in (rig.folder / "data").iterdir())  # with SQLite's log
    size = len(conversation.body())
    yield Figure(f"Store after 500 turns, over the conversation's {size / MB:.1f} MB", stored / size, 1.5, digits=2)


SECTIONS = {section.__name__: section for section in (turns, compaction, memory, streams, start, store)}
