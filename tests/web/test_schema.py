"""Our own routes keep to their OpenAPI schema, whatever they are sent. The forwarding routes are not in it."""

import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support import ADMIN, KEY

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def test_every_route_keeps_to_the_schema(proxy, sim):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    agent.work(1, headers={"x-compact": "now"})
    asked = len(sim.requests)
    schema = schemathesis.openapi.from_dict(proxy.read("/openapi.json"))
    operations = [each.ok() for each in schema.get_all_operations()]
    assert not [each.path for each in operations if each.path.startswith(("/v1", "/api"))]
    pin = proxy.http.post(f"/sessions/{agent.session}/pins", json={"text": "A pin."}, headers={"x-api-key": KEY})
    known = {"id": agent.session, "ref": "m2", "pin": pin.json()["id"]}

    def check(operation):
        # Made-up values seldom find anything, so each route is first asked for what is there.
        there = {name: value for name, value in known.items() if f"{{{name}}}" in operation.path}
        body = {"body": {"text": "Another."}} if operation.label == "POST /sessions/{id}/pins" else {}
        plain = operation.Case(path_parameters=there, query={"q": "build"}, **body)
        response = plain.call_and_validate(base_url=proxy.url, headers={"x-api-key": KEY}, checks=CHECKS)
        assert response.status_code < 300 or operation.path in ("/tenants/{id}", "/users/{id}"), operation.label

        @settings(max_examples=10, phases=[Phase.generate])
        @given(cases(operation), st.sampled_from([KEY, ADMIN]), st.booleans())
        def run(case, key, real):
            if real and case.path_parameters:
                case.path_parameters |= there
            case.call_and_validate(base_url=proxy.url, headers={"x-api-key": key}, checks=CHECKS)

        run()

    for operation in sorted(operations, key=lambda each: (each.label == "DELETE /sessions/{id}", each.label)):
        check(operation)
    assert len(sim.requests) == asked


def cases(operation):
    return st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
