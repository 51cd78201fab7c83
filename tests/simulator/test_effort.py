import pytest

from proxy.simulator import Api, call, text, user
from tests.simulator.support import request

SUMMARY = [text("x" * 297)]  # 100 tokens
LOW = {"role": "system", "content": [], "output_config": {"effort": "low"}}


def answer(max_tokens, *more, content=SUMMARY, counts_thinking=True, **fields):
    api = Api(counts_thinking=counts_thinking)
    return api.answer(api.accept(request(user("Hi"), *more, max_tokens=max_tokens, **fields)), content).message


@pytest.mark.parametrize(
    ("more", "fields", "thought"),
    [
        ([], {}, 8000),
        ([], {"output_config": {"effort": "max"}}, 40_000),
        ([LOW], {"output_config": {"effort": "max"}}, 1000),
        ([], {"thinking": {"type": "disabled"}}, 0),
        ([], {"thinking": {"type": "enabled", "budget_tokens": 2048}}, 2048),
        ([], {"model": "claude-opus-4-8"}, 0),
        ([], {"model": "claude-opus-4-8", "thinking": {"type": "adaptive"}}, 8000),
    ],
)
def test_a_reply_needs_room_for_its_thinking(more, fields, thought):
    whole, cut = answer(thought + 100, *more, **fields), answer(thought + 51, *more, **fields)
    assert (whole["stop_reason"], whole["content"]) == ("end_turn", SUMMARY)
    assert (cut["stop_reason"], cut["content"]) == ("max_tokens", [text("x" * 150)])
    assert (whole["usage"]["output_tokens"], cut["usage"]["output_tokens"]) == (thought + 100, thought + 51)


def test_what_was_not_reached_is_left_out():
    assert answer(5000)["content"] == []
    assert answer(8150, content=[*SUMMARY, call("read"), text("More.")])["content"] == SUMMARY


def test_by_default_a_reply_is_never_cut_off():
    assert answer(1, counts_thinking=False)["content"] == SUMMARY
