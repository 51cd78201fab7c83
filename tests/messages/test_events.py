import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from proxy.messages.errors import NOT_A_MESSAGE
from proxy.messages.events import Event, Splitter
from proxy.messages.replies import Assembler
from proxy.simulator import call, text
from proxy.simulator.forms import stream

WORDS = st.text(max_size=20)
INPUTS = st.dictionaries(WORDS, WORDS | st.integers() | st.lists(st.booleans(), max_size=2), max_size=3)
BLOCKS = st.one_of(
    st.builds(text, WORDS),
    st.builds(lambda words: text("Cited.", citations=[{"cited_text": words}] * 2), WORDS),
    st.builds(lambda words: {"type": "thinking", "thinking": words, "signature": "c2ln"}, WORDS),
    st.builds(
        lambda kind, input: call("tool", input, id="id") | {"type": kind},
        st.sampled_from(["tool_use", "server_tool_use", "mcp_tool_use"]),
        INPUTS,
    ),
    st.builds(lambda words: {"type": "compaction", "content": words}, WORDS),
    st.builds(lambda input: {"type": "novel", "data": input}, INPUTS),
)
CUTS = st.lists(st.integers(0, 2000), max_size=30)


def split(whole, cuts):
    splitter, edges = Splitter(), [0, *sorted(cut % (len(whole) + 1) for cut in cuts), len(whole)]
    return [event for start, end in pairwise(edges) for event in splitter.feed(whole[start:end])], splitter.pending


def assembled(events):
    assembler = Assembler()
    for event in events:
        assembler.feed(event)
    return assembler.message


def block(index, start, *deltas, **stop):
    yield Event.of({"type": "content_block_start", "index": index, "content_block": start})
    yield from (Event.of({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
    yield Event.of({"type": "content_block_stop", "index": index, **stop})


@given(st.lists(BLOCKS, max_size=5), CUTS, st.sampled_from([b"\n", b"\r\n"]))
def test_any_message_is_rebuilt_wherever_its_stream_is_cut(content, cuts, newline):
    message = {"content": content, "stop_reason": "end_turn", "stop_sequence": None, "usage": {"output_tokens": 7}}
    assert assembled(split(b"".join(stream(message)).replace(b"\n", newline), cuts)[0]) == message


@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"data:", b"{}", b"[", b"\xff", b'"']) | st.binary()), CUTS)
def test_any_bytes_are_split_alike_and_none_is_lost(pieces, cuts):
    events, rest = split(whole := b"".join(pieces), cuts)
    assert b"".join(event.raw for event in events) + rest == whole
    assert (events, rest) == split(whole, [])


KINDS = ["message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta"]
KEYS = st.sampled_from(["message", "content", "content_block", "index", "delta", "usage", "text", "partial_json"])
JUNK = st.recursive(
    st.none() | st.integers(-1, 2) | WORDS, lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=5
)


@given(st.lists(st.tuples(st.sampled_from([*KINDS, "message_stop"]), st.dictionaries(KEYS, JUNK)), max_size=4))
def test_nonsense_raises_only_what_the_relay_expects(described):
    try:
        message = assembled([*block(0, text("")), *(Event.of(rest | {"type": kind}) for kind, rest in described)])
    except NOT_A_MESSAGE:
        return
    assert "content" in message


def test_data_can_span_lines_and_a_comment_is_no_event():
    events, _ = split(b': hello\n\nevent: x\ndata:{"type":\ndata: "ping"}\n\ndata: ' + b"[" * 100_000 + b"\n\n", [])
    assert [event.kind for event in events] == ["", "ping", ""]


def test_an_incomplete_block_frees_its_index():
    events = [*block(0, text("Half"), incomplete=True), *block(0, text(""), {"type": "text_delta", "text": "Whole"})]
    assert assembled(events)["content"] == [text("Whole")]


def test_input_that_was_cut_off_stays_empty_and_numbers_stay_as_written():
    def input_of(spelled):
        events = block(0, call("t"), {"type": "input_json_delta", "partial_json": spelled})
        return Event.of(assembled(events)["content"][0]).raw.partition(b'"input":')[2].strip()[:-1]

    assert json.loads(input_of('{"path": "a')) == {}
    assert input_of('{"n":1.50,"m":123456789012345678901234567890}') == b'{"n":1.50,"m":123456789012345678901234567890}'


def test_usage_that_a_delta_leaves_out_keeps_its_start_value():
    start = Event.of({"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}})
    end = Event.of({"type": "message_delta", "delta": {}, "usage": {"input_tokens": None, "output_tokens": 5}})
    assert assembled([start, end])["usage"] == {"input_tokens": 9, "output_tokens": 5}
