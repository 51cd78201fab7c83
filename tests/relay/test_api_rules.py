"""The API's finer rules, through the proxy: citations, what hidden rounds must keep, and halves of surrogate pairs."""

import json
import random

import pytest

from proxy.simulator import Limits, Reply, assistant, call, text, thinking, user
from tests.relay.support import AUTH, HELLO, NOW, event, events_in, message, recall, sdk_turn, sse
from tests.simulator.support import FALLBACK, document, file, png, search_result, searched
from tests.support import filler, stored

BOX = {"id": "container_1", "expires_at": "2027-01-01T00:00:00Z"}


def every(value, kind):
    if isinstance(value, list):
        return [found for item in value for found in every(item, kind)]
    if not isinstance(value, dict):
        return []
    return [value] if value.get("type") == kind else every(value.get("content"), kind)


def citation(source, index):
    if source["type"] == "document":
        return {"type": "char_location", "document_index": index, "document_title": source["title"]}
    return {"type": "search_result_location", "search_result_index": index, "source": source["source"]}


def citing_all(*after):
    """A model that cites every source that it can see, by its place in the request."""

    def model(request):
        sources = [every(request.messages, kind) for kind in ("document", "search_result")]
        citations = [citation(source, index) for each in sources for index, source in enumerate(each)]
        hits = every(request.messages, "web_search_result")
        citations += [{"type": "web_search_result_location", "url": hit["url"]} for hit in hits]
        return [thinking(), text("They say so.", **({"citations": citations} if citations else {})), *after]

    return model


def assert_cites_the_history(agent):
    """Returns how many citations there are in the last reply."""
    found = [each for block in every(agent.history[-1], "text") for each in block.get("citations") or []]
    for each in found:
        for kind in ("document", "search_result"):
            if (index := each.get(f"{kind}_index")) is not None:
                assert each == citation(every(agent.history, kind)[index], index)
    return len(found)


@pytest.mark.parametrize("seed", range(4))
def test_citations_name_their_sources_on_both_sides_of_any_cut(proxy, sim, seed):
    chance, agent, cuts = random.Random(seed), proxy.agent(), 0
    for number in range(22):
        words = filler(number, chance.choice([300, 3_000, 6_000]))
        source = chance.choice([document(f"D{number}", words), search_result(f"s{number}", words), document("Same")])
        asks = chance.random() < 0.5
        more = [*searched(f"https://example.com/{number}"), text("Found.")] if chance.random() < 0.3 else []
        hidden = [citing_all(recall(ref="m0"))] if cuts and chance.random() < 0.3 else []
        breaks = sim.cache_breaks
        sdk_turn(agent, *hidden, citing_all(*more, *[call("read")] * asks), stream=seed % 2)
        made = sum(
            len(block.get("citations", [])) for turn in sim.turns[-1 - len(hidden) :] for block in turn.reply["content"]
        )
        assert assert_cites_the_history(agent) == made
        cuts += sim.cache_breaks > breaks
        agent.answer([source]) if asks else agent.history.append(user(source, "And this?"))
        if number == 15:
            proxy.restart()
    assert 1 <= cuts <= 7
    assert not sim.rejections


@pytest.fixture
def cut_past_a_pdf(proxy):
    """The view has lost the first of two documents."""
    agent = proxy.agent()
    agent.work(2, chars=3_000)
    agent.turn("Send it.")
    agent.history.append(user(file("document", b"%PDF") | {"title": "First"}, "Read it."))
    agent.turn("Read.")
    agent.say("Now mend the lexer.")
    agent.work_until_compacted()
    agent.turn("Next?")
    agent.history.append(user(document("Second"), "And this."))
    return agent


def test_a_citation_of_a_recalled_document_names_the_client_s_copy(cut_past_a_pdf, sim, stream):
    agent = cut_past_a_pdf
    sdk_turn(agent, [thinking(), recall(ref="m6")], citing_all(), stream=stream)
    assert [each["title"] for each in every(sim.turns[-1].messages, "document")] == ["Second", "First"]
    assert [each["document_index"] for each in agent.history[-1]["content"][-1]["citations"]] == [1, 0]
    made = sim.turns[-1].reply["content"]
    agent.say("Go on.")
    agent.work(1)
    assert sim.turns[-1].messages[-2]["content"] == made
    agent.turn("Done.", headers=NOW)
    assert sim.summaries and not sim.rejections


def test_a_document_that_the_reply_fetches_is_numbered_after_the_history_s(cut_past_a_pdf, sim, stream):
    agent, fetch = cut_past_a_pdf, call("web_fetch") | {"type": "server_tool_use"}
    page = {"type": "web_fetch_result", "url": "https://example.com", "content": document("Third")}
    fetched = [fetch, {"type": "web_fetch_tool_result", "tool_use_id": fetch["id"], "content": page}]
    cited = text("So.", citations=[citation(document("Third"), 1)])
    sdk_turn(agent, [*fetched, cited, recall(ref="m2")], [cited], stream=stream)
    assert assert_cites_the_history(agent) == 2
    agent.say("Go on.")
    agent.work(1)
    assert not sim.rejections


def test_hidden_rounds_keep_the_container_and_every_other_key(compacted, sim, stream):
    def verdict(id):
        return {"type": "dangerous_tool_use", "status": {"type": "available", "tool_uses": {id: {"type": "evaluated"}}}}

    first = Reply([recall(ref="m2")], fields={"container": BOX, "safeguard_results": [verdict("a")], "novel": 1})
    sim.script(first, Reply("Found.", fields={"container": None, "safeguard_results": [verdict("b")], "later": 2}))
    compacted.fields["stream"] = stream
    response = compacted.send()
    ending = events_in(response.content)[-2] if stream else response.json()
    keys = ending["delta"] if stream else ending
    assert (keys["container"], keys["novel"], keys["later"], keys["stop_reason"]) == (BOX, 1, 2, "end_turn")
    [merged] = keys["safeguard_results"]
    assert set(merged["status"]["tool_uses"]) == {"a", "b"}
    assert sim.turns[-1].body["container"] == BOX["id"]
    assert ending["usage"]["output_tokens"] == sum(turn.usage.output for turn in sim.turns[-2:])


def test_a_hidden_round_leaves_out_what_a_fallback_voids(compacted, sim, stream):
    void = [thinking("Declined."), recall(ref="m4"), call("read")]
    compacted.fields["stream"] = stream
    sim.script([*void, text("Looking."), FALLBACK, thinking(), recall(ref="m2")], "Found.")
    assert compacted.send().status_code == 200
    asked, answered = sim.turns[-1].messages[-2:]
    assert [block["type"] for block in asked["content"]] == ["text", "fallback", "thinking", "tool_use"]
    assert len(answered["content"]) == 1
    assert not sim.rejections


def test_too_many_images_are_refused_once(start, sim):
    agent, sim.api.limits = start(budget_tokens=500_000).agent(), Limits(media=12)
    for _ in range(12):
        agent.turn([thinking(), call("read")])
        agent.answer([png()] * 3)
    assert sim.rejections == {"media": 1}
    assert len(every(sim.turns[-1].messages[-1], "image")) == 3


def streamed(*pieces, after=()):
    """A text in these pieces. Python's own JSON can write half a pair."""
    start, _, opened, *rest = sse(text("X"), *after)
    deltas = [event(type="content_block_delta", index=0, delta={"type": "text_delta", "text": each}) for each in pieces]
    return [start, opened, *deltas, *rest[1:]]


def test_half_a_surrogate_pair_passes_and_is_stored(bare, raw, stream):
    sent = b"".join(streamed("cut at \ud83d")) if stream else json.dumps(message(text("cut at \ud83d"))).encode()
    raw.script.append(lambda call: call.stream(sent) if stream else call.reply(sent))
    response = bare.http.post("/v1/messages", json=HELLO | {"stream": stream}, headers=AUTH)
    assert (response.status_code, response.content) == (200, sent)
    assert any(
        "cut at \ufffd".encode() in each for table in stored(bare).values() for each in table if isinstance(each, bytes)
    )


def test_halves_go_through_a_hidden_round_and_are_joined_where_they_meet(start, raw):
    proxy = start(upstream=raw.url, own_tools="always")
    first = streamed("a \ud83d", "\ude00 b \ud83d", after=[recall(ref="m0")])
    raw.script.extend([lambda call: call.stream(*first), lambda call: call.stream(*streamed("\ud83d", "\ude00"))])
    got = events_in(proxy.agent(stream=True, marks=False).send().content)
    pieces = [(each["index"], each["delta"]["text"]) for each in got if each["type"] == "content_block_delta"]
    assert pieces == [(0, "a \ud83d"), (0, "\ude00 b \ud83d"), (1, "\ud83d"), (1, "\ude00")]
    assert json.loads(raw.calls[-1].body)["messages"][1]["content"][:1] == assistant("a 😀 b \ufffd")["content"]
