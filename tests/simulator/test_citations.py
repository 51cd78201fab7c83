import pytest

from proxy.simulator import Api, assistant, call, result, text, user
from tests.simulator.support import document, refusal, request, search_result, searched

READ = call("read")
FETCH = call("web_fetch") | {"type": "server_tool_use"}
FETCHED = {
    "type": "web_fetch_tool_result",
    "tool_use_id": FETCH["id"],
    "content": {"type": "web_fetch_result", "url": "https://example.com/c", "content": document("C")},
}
HISTORY = [
    user(document("A"), search_result("one")),
    assistant(*searched("https://example.com/hit"), READ),
    user(result(READ, [search_result("two"), document("B")])),
    assistant(FETCH, FETCHED),
]


def citing(citation, history=HISTORY):
    return request(*history, assistant(text("It says so.", citations=[citation])), user("Go on."))


def of_document(index, title=None):
    return {"type": "char_location", "document_index": index, "document_title": title}


def of_result(index, source, title="Found"):
    return {"type": "search_result_location", "search_result_index": index, "source": source, "title": title}


def of_page(url):
    return {"type": "web_search_result_location", "url": url}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (of_document(0, "A"), of_document(0, "B")),
        (of_document(1, "B"), of_document(2, "B")),
        (of_document(2, "C"), of_document(1, "C")),
        (of_document(2), of_document(3)),
        (of_document(0), of_document(-1)),
        (of_result(0, "one"), of_result(1, "one")),
        (of_result(1, "two"), of_result(2, "two")),
        (of_result(1, "two", None), of_result(1, "two", "Another")),
        (of_page("https://example.com/hit"), of_page("https://example.com/c")),
    ],
)
def test_a_citation_names_its_source(right, wrong):
    Api().accept(citing(right))
    assert refusal(Api(), citing(wrong)).kind == "citation"


def test_a_cut_moves_the_sources_after_it():
    cut = [user("So far."), *HISTORY[1:]]
    assert refusal(Api(), citing(of_document(1, "B"), cut)).kind == "citation"
    Api().accept(citing(of_document(0, "B"), cut))


def test_a_web_citation_is_refused_once_its_search_is_cut():
    error = refusal(Api(), citing(of_page("https://example.com/hit"), HISTORY[:1]))
    assert "Could not find search result for citation index" in error.message
