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
    agent.work_until_compacted()
    agent.work(1, headers={"x-compact": "now"})
    asked = len(sim.requests)
    schema = schemathesis.openapi.from_dict(proxy.read("/openapi.json"))
    operations = [each.ok() for each in schema.get_all_operations()]
    assert not [each.path for each in operations if each.path.startswith(("/v1", "/api"))]
    answered = set()

    def check(operation):
        @settings(max_examples=10, phases=[Phase.generate])
        @given(cases(operation), st.sampled_from([KEY, ADMIN]), st.booleans())
        def run(case, key, real):
            if real and case.path_parameters:  # a made-up session only ever finds the 404
                known = {"id": agent.session, "ref": "m2"}
                case.path_parameters |= {name: known[name] for name in known.keys() & case.path_parameters.keys()}
            response = case.call_and_validate(base_url=proxy.url, headers={"x-api-key": key}, checks=CHECKS)
            answered.add((operation.label, response.status_code))

        run()

    for operation in sorted(operations, key=lambda each: each.method == "delete"):
        check(operation)
    assert {("GET /sessions/{id}/view", 200), ("DELETE /sessions/{id}", 200)} <= answered
    assert len(sim.requests) == asked


def cases(operation):
    return st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
