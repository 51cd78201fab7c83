import pytest

from proxy.simulator import Api, Limits, assistant, call, result, user
from tests.simulator.support import document, file, png, refusal, request, search_result, searched

READ = call("read")
PDF = file("document", b"%PDF /Type /Pages /Type /Page /Type/Page")


def error(raw, **limits):
    return refusal(Api(limits=Limits(**limits)), raw).body("req_1")["error"]


def test_json_values_count_at_any_depth_and_keys_do_not():
    raw = request({"role": "user", "content": "Hi"}, metadata={"a": [None, 1]})
    Api(limits=Limits(json_values=11)).accept(raw)
    assert error(raw, json_values=10)["details"] == {"error_code": "request_json_values_limit_exceeded"}


@pytest.mark.parametrize(
    "messages",
    [
        [user(document("A", "x" * 20), document("B", "x" * 20), document("Not cited", "x" * 99, cited=False))],
        [user("Hi"), assistant(READ), user(result(READ, [search_result("one", "x" * 40)]))],
        [user("Hi"), assistant(*searched("a", "b", page="x" * 20))],
        [user(PDF)],
    ],
)
def test_document_text(messages):
    Api(limits=Limits(document_text=40)).accept(request(*messages))
    assert error(request(*messages), document_text=39)["details"] == {"error_code": "document_text_limit_exceeded"}


def test_images_and_pdf_pages_share_a_limit():
    raw = request(user(png(), PDF), assistant(READ), user(result(READ, [png(), png()])))
    Api(limits=Limits(media=5)).accept(raw)
    assert error(raw, media=4)["message"] == "Too much media: 2 document pages + 3 images > 4"


def test_wide_images_are_refused_past_twenty():
    def with_others(count):
        others = [png(2000)] * count
        return request(user("Hi"), user("See", png(2001)), assistant(READ), user(result(READ, [png(8, 2001), *others])))

    Api().accept(with_others(18))
    refused = error(with_others(19))
    assert refused["message"].endswith("exceed max allowed size for many-image requests: 2000 pixels")
    assert refused["details"] == {
        "error_code": "image_dimensions_too_large",
        "max_side_length_pixels": 2000,
        "paths": ["messages.1.content.1", "messages.3.content.0.content.0"],
    }


def test_one_image_can_be_too_large_alone():
    Api().accept(request(user(png(8000))))
    assert error(request(user(png(8001))))["details"]["max_side_length_pixels"] == 8000


@pytest.mark.parametrize("kind", ["image", "document"])
@pytest.mark.parametrize("data", ["", "A", "한글", "iVBORw0KGgo=", None])
def test_a_file_that_cannot_be_read_has_no_size(kind, data):
    api = Api(limits=Limits(image_side=0, document_text=8))
    assert api.accept(request(user({"type": kind, "source": {"type": "base64", "data": data}}))).prompt.tokens
