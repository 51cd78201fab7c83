import pytest

from proxy.messages.blocks import live_calls, resendable
from proxy.messages.errors import NOT_A_MESSAGE
from proxy.messages.replies import joined, read_reply, with_container
from proxy.simulator import call, text, thinking
from tests.simulator.support import FALLBACK, searched


def test_only_the_last_fallback_counts_and_text_and_answered_server_calls_stay():
    answered, unanswered, live = searched("a"), searched("b")[0], call("read")
    void = [thinking(), call("read"), {"type": "connector_text"}, unanswered]
    reply = [FALLBACK, *void, *answered, text("So."), FALLBACK, thinking(), live]
    assert resendable(reply) == [FALLBACK, *answered, text("So."), FALLBACK, thinking(), live]
    assert live_calls(reply) == [live]


def test_output_adds_up_and_the_context_s_size_is_the_last_round_s():
    def usage(size):
        made = {"output_tokens": 5, "server_tool_use": {"web_search_requests": 1}}
        return made | {"input_tokens": size, "iterations": [{"type": "message", "input_tokens": size}]}

    both = joined({"usage": usage(10)}, {"usage": usage(30)})["usage"]
    assert (both["input_tokens"], both["output_tokens"], both["server_tool_use"]) == (
        30,
        10,
        {"web_search_requests": 2},
    )
    assert [each["input_tokens"] for each in both["iterations"]] == [10, 30]
    assert "iterations" not in joined({"usage": usage(10)}, {"usage": {"input_tokens": 30}})["usage"]


def test_lists_lose_nothing_and_only_the_last_round_says_why_it_stopped():
    one, other = ({"type": "thinking_dropped", "path": path} for path in "ab")
    earlier = {"input_transformations": [one], "stop_details": {"why": "earlier"}}
    assert joined(earlier, {"input_transformations": [one, other]}) == {"input_transformations": [one, other]}


def test_the_container_keeps_the_client_s_skills():
    reply = {"container": {"id": "box"}}
    assert with_container({"container": {"skills": [1]}}, reply) == {"container": {"skills": [1], "id": "box"}}
    assert with_container({"container": "mine"}, {"container": None}) == {"container": "mine"}


def test_a_broken_reply_is_no_message_even_with_half_a_pair_in_it():
    assert read_reply(rb'{"text": "\\ud83d \ud83d"}') == {"text": "\\ud83d \ufffd"}
    with pytest.raises(NOT_A_MESSAGE):
        read_reply(rb'{"text": "\ud83d"')
