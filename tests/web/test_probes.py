import pytest


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_a_probe_answers_get_and_head_and_is_in_the_schema_once(proxy, path):
    whole, head = proxy.http.get(path), proxy.http.head(path)

    assert (whole.status_code, head.status_code, head.content) == (200, 200, b"")
    assert head.headers["content-type"] == whole.headers["content-type"]
    assert list(proxy.read("/openapi.json")["paths"][path]) == ["get"]
