import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.messages.history import BadRef
from proxy.simulator import assistant, call, result, text, thinking, user
from proxy.tools.recall import Past, recall
from tests.support import filler, history_of


def history_with(output, **fields):
    read = call("read", path="src/app.py")
    reply = assistant(thinking("private"), "Reading.", read)
    return history_of(user("Fix it."), reply, user(result(read, output, **fields)))


def ask(history, page_chars=1000, **arguments):
    return recall(
        call("recall_history", arguments), history if isinstance(history, Past) else Past(history), page_chars
    )


def words(answer):
    content = answer["content"]
    return content if isinstance(content, str) else content[0]["text"]


def pages(history, page_chars=1000, **arguments):
    """Follows each heading's advice, as a model would."""
    offset = 0
    while offset is not None:
        answer = ask(history, page_chars, offset=offset, **arguments)
        heading, _, rest = words(answer).partition("\n")
        yield rest, answer
        offset = int(more[1]) if (more := re.search(r"go on with offset (\d+)\]$", heading)) else None


def image(number):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": f"AAA{number}"}}


def test_a_page_is_headed_by_what_it_is():
    answer = ask(history_with("No such file", is_error=True), ref="m2.0")
    assert words(answer) == '[m2.0: tool error of read "path: src/app.py"; characters 0–12 of 12]\nNo such file'
    assert "is_error" not in answer


def test_a_message_shows_each_block_with_its_ref_and_no_thinking():
    page = words(ask(history_with("ok"), ref="m1"))
    assert page.endswith("[m1.1: assistant text]\nReading.\n\n[m1.2: assistant call to read]\npath: src/app.py")
    assert "private" not in page + words(ask(history_with("ok"), ref="m1.0"))
    assert "No line" in words(ask(history_with("ok"), query="private"))


@given(st.text(max_size=300), st.integers(1, 100))
def test_pages_are_bounded_and_add_up_to_the_original(original, size):
    found = [page for page, _ in pages(history_with(original), size, ref="m2")]
    assert "".join(found) == original
    assert max(map(len, found)) <= size


@pytest.mark.parametrize("size", [3, 10, 1000])
def test_each_image_comes_once_and_a_few_at_a_time(size):
    images = [image(number) for number in range(10)]
    found = [answer["content"][1:] for _, answer in pages(history_with([text("Shots:"), *images]), size, ref="m2.0")]
    assert [each for page in found for each in page] == images
    assert max(map(len, found)) <= 4


@pytest.mark.parametrize(
    ("line", "query"),
    [
        ("Raise TimeoutError here", "here timeouterror"),
        ("設定ファイルを読み込めません", "ファイル"),
        ("ﾌｧｲﾙがない", "ファイル"),
        ("Ошибка чтения", "ОШИБКА"),
        ("Die Straße", "STRASSE"),
        (unicodedata.normalize("NFD", "café 한글"), "café 한글"),
        ("خطأ في الملف", "الملف"),
        ("Échec de la dépendance", "echec dependance"),
        ("Lodz, Istanbul", "ŁÓDŹ İSTANBUL?"),
        ("shipped 🎉", "🎉"),
        ("a[0].*(b", "[0].*("),
    ],
)
def test_a_query_finds_lines_in_any_script(line, query):
    found = words(ask(history_with(f"first\n{line}\nlast"), query=query))
    assert found == f"[Matches 1–1 of 1, best first]\nm2.0 (offset 6):\n  first\n> {line}\n  last"


def test_a_match_in_a_long_line_is_shown_and_its_offset_leads_to_it():
    history = history_with([text("head"), text("ﬃ" * 30_000 + " needle " + "x" * 30_000)])
    hit = words(ask(history, query="NEEDLE")).partition("\n")[2]
    assert "needle" in hit
    assert len(hit) < 400
    assert "needle" in words(ask(history, ref="m2.0", offset=int(re.search(r"offset (\d+)", hit)[1])))


def marked(answer):
    return re.findall(r"^> (.*)", words(answer), re.MULTILINE)


def test_the_phrase_ranks_first_then_the_line_then_the_lines_around():
    texts = ["the pool size is 8", "size of the pool", "the pool\nhas a size", "a pool alone"]
    found = marked(ask(history_of(user(*texts)), query="pool size"))
    assert found[:2] == texts[:2]
    assert len(found) == 3


def test_a_word_of_a_compound_name_ranks_above_the_inside_of_a_word():
    found = marked(ask(history_of(user("parse_date()", "parseDate()", "update()")), query="date"))
    assert found == ["parseDate()", "parse_date()", "update()"]


def test_with_no_full_match_the_rarest_word_leads():
    answer = ask(history_of(user("the quince failed", "the end", "the start")), query="the quince tree")
    assert "none has all the words" in words(answer)
    assert marked(answer)[0] == "the quince failed"


def test_a_file_that_was_read_twice_is_found_once_at_its_latest_ref():
    answer = ask(history_of(user("a\nneedle\nb", "a\nneedle\nb")), query="needle")
    assert re.findall(r"m\d\.\d", words(answer)) == ["m0.1"]


@pytest.mark.parametrize("arguments", [{"query": "private"}, {"ref": "m1.0"}, {"ref": "m1"}])
def test_progress_notes_are_recalled_as_text(arguments):
    answer = recall(call("recall_history", arguments), Past(history_with("ok"), progress_notes=True), 1000)
    assert words(answer).count("private") == 1
    assert [block["type"] for block in answer["content"] if isinstance(block, dict)] in ([], ["text"])
    assert "No line" not in words(answer)


def test_connector_text_is_always_a_note():
    note = {"type": "connector_text", "connector_text": "Found the leak.", "signature": "c2VhbGVk"}
    history = history_of(user("Go."), assistant(note, "Done."))
    assert marked(ask(history, query="leak")) == ["Found the leak."]
    assert "c2VhbGVk" not in words(ask(history, ref="m1"))


def test_matches_come_in_pages():
    output = filler("log", 5000)
    found = [page for page, _ in pages(history_with(output), query="says little")]
    assert "\n".join(found).count("says little") == output.count("says little")
    assert max(map(len, found)) <= 1000


@pytest.mark.parametrize(
    ("where", "found"), [(None, ["m1.0", "m0.1", "m0.0"]), ("m0", ["m0.1", "m0.0"]), ("m0.1", ["m0.1"])]
)
def test_a_ref_narrows_a_query(where, found):
    history = history_of(user("one fish", "two fish"), assistant("red fish"))
    assert re.findall(r"m\d\.\d", words(ask(history, query="fish", ref=where))) == found


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "neither"),
        ({"query": " "}, "neither"),
        ({"ref": "m99"}, "m0 to m2"),
        ({"ref": "m2.7"}, "has 1 blocks"),
        ({"ref": "src/app.py"}, "looks like m41"),
        ({"ref": "m-1"}, "looks like m41"),
        ({"ref": 2}, "ref"),
        ({"ref": "m1.0"}, "thinking"),
        ({"ref": "m2", "offset": -1}, "from 0"),
        ({"ref": "m2", "offset": "next"}, "offset"),
        ({"ref": "m2", "offset": 2}, "only 2 characters"),
        ({"query": "ok", "offset": 1}, "only 1 matches"),
    ],
)
def test_a_bad_argument_says_what_to_do_instead(arguments, cause):
    answer = ask(history_with("ok"), **arguments)
    assert answer["is_error"]
    assert cause in words(answer)
    assert "Do not retry" in words(answer)


REFS = st.text("m0123456789.٣²- \n", max_size=12) | st.from_regex(r"m[0-3](\.[0-3])?", fullmatch=True) | st.text()
VALUES = st.none() | st.booleans() | st.integers() | REFS | st.lists(st.integers(), max_size=1)


@given(REFS)
def test_any_text_is_a_ref_to_what_it_spells_or_a_bad_ref(given):
    history = history_with("ok")
    valid = {(at, index) for at in range(3) for index in [None, *range(len(history[at].blocks))]}
    spelled = re.fullmatch(r"m(\d+)(?:\.(\d+))?", given.strip(), re.ASCII)
    if spelled and (place := (int(spelled[1]), spelled[2] and int(spelled[2]))) in valid:
        assert history.resolve(given)[:2] == place
    else:
        with pytest.raises(BadRef):
            history.resolve(given)


@given(st.dictionaries(st.sampled_from(["ref", "query", "offset", "other"]), VALUES) | VALUES)
def test_any_input_gets_a_result_with_text(given):
    asked = call("recall_history") | {"input": given}
    answer = recall(asked, Past(history_with("ok 12")), 1000)
    assert answer["tool_use_id"] == asked["id"]
    assert words(answer).strip()


def results_of(*outputs):
    messages = [user("Fix it.")]
    for output in outputs:
        messages += [assistant(run := call("bash")), user(result(run, output))]
    return history_of(*messages)


def refs_found(history, query, **more):
    return re.findall(r"^(\S+) \(offset", words(ask(history, 20_000, query=query, **more)), re.MULTILINE)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ('"connection refused"', {"m2.0"}),
        ("“Connection Refused”", {"m2.0"}),
        ("connection refused", {"m2.0", "m4.0"}),
        ("FAIL|panic", {"m6.0", "m8.0"}),
        ("(FAIL|panic)", {"m6.0", "m8.0"}),
        (r"FAIL\|panic", {"m6.0", "m8.0"}),
        ("FAIL OR panic", {"m6.0", "m8.0"}),
        ('"connection refused"|panic nil', {"m2.0", "m8.0"}),
        ("a || b", {"m10.0"}),
        ("|", {"m10.0"}),
    ],
)
def test_a_query_can_have_phrases_and_alternatives(query, found):
    outputs = "connection refused", "it refused the connection", "--- FAIL: TestX", "panic: nil map", "if a || b"
    assert set(refs_found(results_of(*outputs), query)) == found


def test_the_first_page_spreads_over_messages():
    long = "\n".join(f"error {n}\n.\n.\n.\n.\n." for n in range(50))
    found = refs_found(results_of("errors: one", long, "errors: two", "errors: three"), "error")
    assert set(found[:6]) == {"m2.0", "m4.0", "m6.0", "m8.0"}


@pytest.mark.parametrize("span", ["m3-m6", "m3–m6", "m3-6", "m3..m6", "m3 - m6"])
def test_a_range_gives_its_messages_in_order(span):
    history = results_of("one", "two", "three", "four")
    page = words(ask(history, ref=span))
    assert page.startswith("[m3–m6: 4 messages;")
    assert re.findall(r"^\[(m\d+\.0):", page, re.MULTILINE) == ["m3.0", "m4.0", "m5.0", "m6.0"]
    assert refs_found(history, "one|two|four", ref=span) == ["m4.0"]


def test_a_range_ends_with_the_history_and_cannot_run_backwards():
    history = results_of("one")
    assert words(ask(history, ref="m1-m999999999")).startswith("[m1–m2:")
    assert ask(history, ref="m2-m1")["is_error"]


def test_a_ref_into_an_earlier_part_is_no_ref_to_the_model():
    assert ask(Past(results_of("the word is quince")), ref="p1:m2")["is_error"]
