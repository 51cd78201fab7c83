import pytest

from proxy.simulator import Api, Usage, assistant, call, result, text, thinking, user
from tests.simulator.support import HOUR, MARKER, READ, refusal, request

OPENING = user("x" * 5997)  # 2,000 tokens


def send(api, *messages, **fields):
    return api.answer(api.accept(request(*messages, **{"cache_control": MARKER} | fields)), []).usage


def test_a_growing_prompt_reads_what_the_last_one_wrote():
    api = Api()
    assert send(api, OPENING) == Usage(written_5m=2000)
    assert send(api, OPENING, assistant("OK"), user("Go")) == Usage(read=2000, written_5m=2)
    assert api.bill.cost() == 2002 * 1.25 + 200
    assert api.cache_breaks == 0


def test_nothing_is_cached_without_a_marker_or_under_the_minimum():
    api = Api()
    for _ in range(2):
        assert send(api, OPENING, cache_control=None) == Usage(uncached=2000)
        assert send(api, user("Hi")) == Usage(uncached=1)


@pytest.mark.parametrize(("marker", "seconds"), [(MARKER, 300), (HOUR, 3600)])
def test_an_entry_lives_on_while_it_is_read(marker, seconds):
    times = iter([0, seconds - 1, 2 * seconds - 2, 3 * seconds])
    api = Api(clock=lambda: next(times))
    assert [send(api, OPENING, cache_control=marker).read for _ in range(4)] == [0, 2000, 2000, 0]


def test_each_stretch_is_written_at_its_marker_s_price():
    assert send(Api(), OPENING, system=[text("x" * 5997, cache_control=HOUR)]) == Usage(0, 2000, 2000)


@pytest.mark.parametrize(("blocks", "read"), [(19, 2000), (20, 0)])
def test_a_marker_looks_back_twenty_positions(blocks, read):
    api = Api()
    send(api, OPENING)
    assert send(api, OPENING, user(*["a"] * blocks)).read == read


def test_a_run_of_calls_or_results_is_one_position():
    api, calls = Api(), [call("read") for _ in range(30)]
    send(api, OPENING)
    assert send(api, OPENING, assistant(*calls), user(*map(result, calls))).read == 2000


@pytest.mark.parametrize(
    ("change", "read"),
    [({"tools": [READ]}, 0), ({"model": "other"}, 0), ({"thinking": {"type": "adaptive"}}, 2000)],
)
def test_a_change_invalidates_from_its_level(change, read):
    api, system = Api(), [text("x" * 5997, cache_control=MARKER)]
    send(api, OPENING, system=system)
    assert send(api, OPENING, system=system, **change).read == read
    assert api.cache_breaks == 1


def test_a_new_remaining_budget_breaks_the_messages_cache():
    api, system = Api(), [text("x" * 5997, cache_control=MARKER)]
    budgets = [{"task_budget": {"type": "tokens", "total": 90_000, "remaining": left}} for left in (9, 9, 8)]
    assert [send(api, OPENING, system=system, output_config=budget).read for budget in budgets] == [0, 4000, 2000]
    assert api.cache_breaks == 1


def test_the_cache_can_be_switched_off():
    api = Api(caches=False)
    assert [send(api, OPENING), send(api, OPENING)] == [Usage(uncached=2000)] * 2


def work(api, view, opening):
    history = [OPENING]
    for _ in range(80):
        read = call("read")
        answer = api.answer(api.accept(request(*view(history), cache_control=MARKER)), [*opening, read])
        history += [assistant(*answer.message["content"]), user(result(read, "x" * 1500))]
        yield history


def slide(history):
    return history[:1] + history[1:][-50:]


def test_a_sliding_window_costs_more_than_no_proxy():
    direct, sliding = Api(), Api()
    list(work(direct, list, []))
    list(work(sliding, slide, []))
    assert sliding.peak < direct.peak
    assert sliding.bill.cost() > 2 * direct.bill.cost()
    assert (direct.cache_breaks, sliding.cache_breaks) == (0, 54)


def test_a_sliding_window_makes_thinking_stale():
    api = Api()
    history = next(history for history in work(api, slide, [thinking()]) if len(history) > 51)
    assert refusal(api, request(*slide(history))).kind == "stale_thinking"
