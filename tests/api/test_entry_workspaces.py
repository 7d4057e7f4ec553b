from fastapi.testclient import TestClient


def test_create_entry_accepts_only_token_workspace(api, issuer):
    token = issuer.create_token(sub="worker", workspace="acme")
    user = TestClient(api().app, headers={"Authorization": f"Bearer {token}"})
    for fields in ({}, {"workspace": "acme"}):
        assert user.post("/v1/schedule", json={"in": "1h"} | fields).json()["workspace"] == "acme"
    assert user.post("/v1/schedule", json={"in": "1h", "workspace": "other"}).status_code == 403


def test_idempotency_key_reused_in_other_workspace_is_rejected(api):
    headers = {"Bellwire-User": "worker"}
    for path in ("/v1/schedule", "/v1/tools/set_timer"):
        headers["Idempotency-Key"] = path
        first, second = (
            api().post(path, json={"in": "1h"}, headers=headers | {"Bellwire-Workspace": workspace})
            for workspace in ("acme", "other")
        )
        assert "acme" in first.text
        assert "Idempotency-Key: " in second.text
        assert "acme" not in second.text
