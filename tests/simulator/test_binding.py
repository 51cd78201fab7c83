import pytest

from proxy.simulator import Api, assistant, text, thinking, user
from proxy.simulator.binding import BETA
from tests.simulator.support import MARKER, READ, refusal, request

DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def go_on(history, *content, **fields):
    api = Api()
    answer = api.answer(api.accept(request(*history, **fields)), list(content or [thinking(), text("OK")]))
    return [*history, assistant(*answer.message["content"]), user("More")]


def without_thinking(history, *places):
    return [assistant("OK") if at in places else message for at, message in enumerate(history)]


@pytest.fixture
def history():
    return go_on(go_on(go_on([user("Hi")])))


def test_an_edit_makes_only_later_thinking_stale(history):
    history[2] = user("Edited")
    error = refusal(Api(), request(*history))
    assert error.message.startswith("messages.3.content.0: Invalid `signature`")
    assert "The block is bound to a different conversation" in error.message
    Api().accept(request(*go_on(without_thinking(history, 3, 5))))
    Api(binds_thinking=False).accept(request(*history))


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"tools": [READ]}])
def test_system_and_tools_are_bound(history, change):
    assert refusal(Api(), request(*history, **change)).kind == "stale_thinking"


@pytest.mark.parametrize(
    "first",
    [
        {"content": "Hi", "role": "user"},
        user(text("Hi", cache_control=MARKER)),
        user({"text": "Hi", "type": "text", "citations": None}),
    ],
)
def test_spelling_and_unused_deferred_tools_are_not_edits(history, first):
    respelled = request(first, *history[1:], tools=[READ | {"defer_loading": True}])
    assert Api().count(respelled) == Api().count(request(*history))


def test_thinking_may_be_left_out_at_either_end_but_not_between(history):
    for places in [(1,), (1, 3), (5,), (1, 3, 5)]:
        Api().accept(request(*without_thinking(history, *places)))
    assert refusal(Api(), request(*without_thinking(history, 3))).kind == "stale_thinking"


def test_restoring_thinking_spoils_what_was_made_without_it(history):
    later = go_on(without_thinking(history, 1, 3, 5))
    assert refusal(Api(), request(*history, *later[-2:])).message.startswith("messages.7.")


def test_drop_block_drops_and_says_so(history):
    history[2] = user("Edited")
    api = Api()
    answer = api.answer(api.accept(request(*history, thinking=DROP), BETA), [text("OK")])
    paths = [change["path"] for change in answer.message["input_transformations"]]
    assert paths == ["messages.3.content.0", "messages.5.content.0"]
    assert answer.usage.prompt == api.count(request(*without_thinking(history, 3, 5)))
    assert "Extra inputs" in refusal(api, request(*history, thinking=DROP)).message


def test_a_forged_signature_is_bad_rather_than_stale():
    error = refusal(Api(), request(user("Hi"), assistant(thinking(), "OK"), user("More")))
    assert error.kind == "bad_signature"
    assert "bound" not in error.message


def test_the_latest_thinking_must_come_back_whole():
    redacted = {"type": "redacted_thinking", "data": ""}
    first, reply, last = go_on([user("Hi")], thinking(), redacted, text("OK"))
    one, two, words = reply["content"]
    Api().accept(request(first, reply, last))
    for altered in [assistant(two, words), assistant(one | {"thinking": "Other"}, two, words)]:
        assert refusal(Api(binds_thinking=False), request(first, altered, last)).kind == "thinking_modified"


def test_turns_kept_through_a_server_compaction_keep_their_thinking(history):
    kept = [assistant({"type": "compaction", "content": "So far.", "signature": "s"}), *history[4:]]
    later = go_on(kept)
    later[3] = user("Edited")
    assert refusal(Api(), request(*later)).message.startswith("messages.4.")
