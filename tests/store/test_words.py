"""Which queries find which texts, and what is shown. Both databases get the same hashes, so none is needed here."""

import pytest

from proxy.messages.codec import encode
from proxy.messages.masking import masked
from proxy.simulator import call, thinking
from proxy.store.search.snippets import snippet
from proxy.store.search.words import Query, text_hashes, texts


def found(typed, content):
    query, blocks = Query(typed), texts(encode({"role": "user", "content": content}))
    return snippet(blocks, query, masked) if query.hashes <= text_hashes("\n".join(blocks)) else None


def marked(shown):
    return [shown.text[start:end] for start, end in shown.marks]


@pytest.mark.parametrize(
    ("typed", "text", "marks"),
    [
        ("CAFE", "the café's rota", ["café"]),
        ("café", "the cafe\u0301 rota", ["cafe\u0301"]),
        ("strasse rota", "Straße, große Rota", ["Straße", "Rota"]),
        ("ПРИВЕТ", "он сказал: привет!", ["привет"]),
        ("كتب", "هو كَتَبَ الدرس", ["كَتَبَ"]),
        ("हिन्दी", "यह हिन्दी भाषा है", ["हिन्दी"]),
        ("東京", "明日は東京タワーへ", ["東京"]),
        ("京", "明日は東京タワーへ", ["京"]),
        ("ﾀﾜｰ", "明日は東京タワーへ", ["タワー"]),
        ("redis", "请重启Redis服务", ["Redis"]),
        ("重启redis", "请重启Redis服务", ["重启Redis"]),
        ("ภาษา", "ฉันชอบภาษาไทยมาก", ["ภาษา"]),
        ("서버", "먼저 서버를 재시작", ["서버"]),
        ("✅", "✅passed", ["✅"]),
        ("failed test", "\x1b[1;31mFAIL\x1b[0mED\x1b(B \x1b]8;;file:///a\x07test\x1b]8;;\x07", ["FAILED", "test"]),
        ("utils/date.ts", "in src/utils/date.ts:12", ["utils/date.ts"]),
        ("date", "parse_date()", ["date"]),
        ("parse_date", "def parse_date_range():", ["parse_date"]),
        ("ReadTimeout", "HTTPReadTimeoutError", ["ReadTimeout"]),
        ('"quince AND (NEAR*', "near a quince and a pear", ["near", "quince", "and"]),
        ("-rota ^col:", "col rota", ["col", "rota"]),
    ],
)
def test_a_query_finds_and_marks(typed, text, marks):
    assert marked(found(typed, text)) == marks


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("cat", "concatenate"),
        ("quince pear", "a quince"),
        ("quince OR pear", "a quince and a pear"),
        ("date.ts", "a date in main.ts"),
        ("東京都", "東京と京都"),
        ("किताब", "कातिब"),
        ("31m", "\x1b[31m red"),
    ],
)
def test_a_query_does_not_find(typed, text):
    assert not found(typed, text)


def test_calls_are_searched_and_thinking_is_not():
    content = [thinking("a pear"), call("bash", command="grep quince")]
    assert found("quince", content).block == 1 and not found("pear", content)


def test_the_snippet_is_where_most_of_the_words_are_whole():
    blocks = [{"type": "text", "text": text} for text in ("concatenate food", "a cat\nits\ncat food\nfood")]
    shown = found("cat food", blocks)
    assert (shown.block, shown.text) == (1, "cat food")


def test_words_that_are_far_apart_are_all_shown():
    shown = found("quince rota pear", "a pear\n" + "große " * 500 + "quince " + "große " * 500 + "rota")
    assert marked(shown) == ["pear", "quince", "rota"] and len(shown.text) < 400


def test_a_block_of_an_unknown_shape_has_no_words():
    assert texts(encode({"role": "user", "content": [{"type": "document"}]})) == []
