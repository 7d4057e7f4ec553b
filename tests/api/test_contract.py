"""Responses to valid and invalid requests generated from the OpenAPI document conform to that document.

For a longer search: CONTRACT_EXAMPLES=200 pytest --timeout=0 tests/api/test_contract.py
"""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from tests.api.conftest import SERVICE_KEY, SERVICE_ONLY, VALID_BODIES

from bellwire_functions.assistant.tools import TOOLS

EXAMPLES = int(os.environ.get("CONTRACT_EXAMPLES", "3"))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.parametrize("as_service", [False, True], ids=["user", "service key"])
def test_responses_conform_to_openapi_document(isolated_api, alice_resources, issuer, subtests, as_service):
    token = SERVICE_KEY if as_service else issuer.create_token(exp=2**32)
    auth_headers = {"Authorization": f"Bearer {token}"}
    schema = schemathesis.openapi.from_asgi("/openapi.json", isolated_api().app)
    # Generated ids and headers are rejected early, so most requests use existing ones.
    existing_ids = {
        "/v1/schedule/{id}": ("id", st.sampled_from(alice_resources.entries)),
        "/v1/notifications/{id}": ("id", st.sampled_from(alice_resources.notifications)),
        "/v1/tools/{name}": ("name", st.sampled_from(list(TOOLS))),
    }

    def send_valid_request(operation):
        """Check the success response, because every generated request may be rejected."""
        names = {"id": "carol", "token": "mine", "name": "list_reminders"}
        if operation.path.startswith("/v1/schedule/"):
            names["id"] = alice_resources.entries[0]
        elif operation.path.startswith("/v1/notifications/"):
            names["id"] = alice_resources.notifications[0]
        case = operation.Case(
            path_parameters={
                parameter.name: names[parameter.name] for parameter in operation.path_parameters
            },
            query={"user_id": "alice"} if operation.path == "/v1/ops/explain" else {},
            headers={"Bellwire-User": "alice"} if as_service else {},
            **({"body": VALID_BODIES.get(operation.label, {})} if operation.body else {}),
        )
        status = case.call_and_validate(headers=auth_headers, checks=CHECKS).status_code
        allowed = as_service or not SERVICE_ONLY.match(operation.path)
        assert status in (range(200, 300) if allowed else [403])

    def send_generated_requests(operation):
        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.data())
        def send_request(data):
            case = data.draw(operation.as_strategy(generation_mode=mode))
            if data.draw(st.integers(0, 3)) < 3:
                case.headers.pop("Bellwire-User", None)
                case.headers.update({"Bellwire-User": "alice"} if as_service else {})
                for prefix, (name, values) in existing_ids.items():
                    if operation.path.startswith(prefix):
                        case.path_parameters[name] = data.draw(values)
            if (
                operation.label in VALID_BODIES
                and isinstance(case.body, dict)
                and case.body
                and data.draw(st.booleans())
            ):
                # One generated field in a valid body reaches more code than a fully generated body.
                name = data.draw(st.sampled_from(list(case.body)))
                case.body = VALID_BODIES[operation.label] | {name: case.body[name]}
            case.call_and_validate(headers=auth_headers, checks=CHECKS)

        for mode in schemathesis.GenerationMode:
            if mode.is_positive or operation.body or operation.query:
                send_request()

    for operation in (result.ok() for result in schema.get_all_operations()):
        with subtests.test(operation.label):
            send_valid_request(operation)
            send_generated_requests(operation)
