"""Anonymous sign-ins can schedule reminders and timers, but not jobs or prompts."""

import pytest
from fastapi.testclient import TestClient

ANONYMOUS_CLAIMS = [{"is_anonymous": True}, {"firebase": {"sign_in_provider": "anonymous", "identities": {}}}]
ACCOUNT_CLAIMS = [
    {"is_anonymous": False},
    {"firebase": {"sign_in_provider": "anonymous", "identities": {"email": ["ana@example.com"]}}},
]
ARGUMENTS_BY_KIND = {
    "job": {"in": "1h", "job": {"name": "note", "args": {"text": "a", "number": 1}}},
    "prompt": {"in": "1h", "message": "Any news?"},
}


@pytest.fixture
def token_client_factory(isolated_api, issuer):
    return lambda claims: TestClient(
        isolated_api().app, headers={"Authorization": f"Bearer {issuer.create_token(**claims)}"}
    )


def call_mcp(client, method, **params):
    return client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()[
        "result"
    ]


@pytest.mark.parametrize("claims", ANONYMOUS_CLAIMS, ids=["supabase", "firebase"])
def test_anonymous_user_cannot_create_jobs_or_prompts(token_client_factory, claims):
    client = token_client_factory(claims)
    for kind, arguments in ARGUMENTS_BY_KIND.items():
        problem = client.post("/v1/schedule", json=arguments | {"kind": kind}).json()
        assert (problem["status"], problem["field"]) == (403, "kind")
        assert client.post(f"/v1/tools/schedule_{kind}", json=arguments).json()["error"] == "forbidden"
        result = call_mcp(client, "tools/call", name=f"schedule_{kind}", arguments=arguments)
        assert (result["isError"], result["structuredContent"]["error"]) == (True, "forbidden")
    assert client.get("/v1/schedule").json() == client.get("/v1/schedule/jobs").json() == []
    tool_names = [tool["name"] for tool in call_mcp(client, "tools/list")["tools"]]
    assert tool_names == ["set_reminder", "set_timer", "list_reminders", "cancel_reminder"]
    for kind in ("reminder", "timer"):
        assert client.post("/v1/schedule", json={"kind": kind, "title": "Tea", "in": 60}).status_code == 201


def test_anonymous_user_can_cancel_but_not_edit_existing_job_or_prompt(token_client_factory):
    anonymous = token_client_factory(ANONYMOUS_CLAIMS[0])
    for claims, (kind, arguments) in zip(ACCOUNT_CLAIMS, ARGUMENTS_BY_KIND.items(), strict=True):
        response = token_client_factory(claims).post("/v1/schedule", json=arguments | {"kind": kind})
        path = f"/v1/schedule/{response.raise_for_status().json()['id']}"
        assert anonymous.patch(path, json={"in": "5m"}).status_code == 403
        assert anonymous.post(f"{path}/cancel").status_code == 200
