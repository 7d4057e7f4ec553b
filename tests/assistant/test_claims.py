"""A token's scope and workspace."""

import re
import time

import jwt
import pytest
from pydantic import ValidationError
from starlette.datastructures import Headers

from bellwire.app.commands.caller import ForbiddenError
from bellwire_functions.api.auth import Authenticator
from bellwire_functions.api.problems import ApiError
from bellwire_functions.api.settings import AuthSettings

URL, SECRET = "http://127.0.0.1", "a-secret-of-more-than-32-characters"


def authenticate_claims(claims, headers=None, **settings):
    defaults = {"iss": f"{URL}/auth/v1", "aud": "authenticated", "role": "authenticated", "sub": "alice"}
    token = jwt.encode(defaults | {"exp": int(time.time()) + 60} | claims, SECRET)
    authenticator = Authenticator(AuthSettings(supabase_url=URL, supabase_jwt_secret=SECRET, **settings))
    return authenticator.authenticate(Headers({"Authorization": f"Bearer {token}", **(headers or {})}))


@pytest.mark.parametrize(
    ("claims", "is_voice"),
    [
        ({"scope": "openid voice"}, True),
        ({"scope": ["openid", "bellwire:voice"]}, True),
        ({"scp": "read,Voice"}, True),
        ({"scope": "invoice voicemail other:voice"}, False),
        ({}, False),
    ],
)
def test_voice_scope_is_detected_in_each_claim_format(claims, is_voice):
    assert authenticate_claims(claims).is_voice == is_voice


def test_voice_token_can_read_and_write_only_through_tools(alice_api):
    voice, regular = alice_api(scope="voice"), alice_api()
    allowed = set()
    for path, methods in regular.get("/openapi.json").json()["paths"].items():
        url = re.sub(r"\{.*?\}", "1", path)
        for method in methods:
            if method == "get":
                with (
                    voice.stream("GET", url) as voice_response,
                    regular.stream("GET", url) as regular_response,
                ):
                    assert voice_response.status_code == regular_response.status_code
            elif voice.request(method, url, json={}).status_code != 403:
                allowed.add(path)
    assert allowed == {"/v1/tools/{name}", "/v1/schedule/preview"}


@pytest.mark.parametrize(
    ("claim", "claims", "workspace"),
    [
        ("workspace", {"workspace": 7}, "7"),
        ("workspace", {"user_metadata": {"workspace": "acme"}}, None),
        ("app_metadata.workspace", {"app_metadata": {"workspace": "acme"}, "workspace": "other"}, "acme"),
        ("app_metadata.workspace", {"app_metadata": "acme"}, None),
        ("https://app.example/team", {"https://app.example/team": "acme"}, "acme"),
    ],
)
def test_workspace_is_read_from_configured_claim(claim, claims, workspace):
    assert authenticate_claims(claims, workspace_claim=claim).workspace == workspace


@pytest.mark.parametrize("value", [["a", "b"], True, "a\x00"])
def test_workspace_claim_that_is_not_one_id_is_rejected(value):
    with pytest.raises(ApiError, match="a single workspace id"):
        authenticate_claims({"workspace": value})


def test_user_cannot_choose_workspace():
    with pytest.raises(ValidationError, match="users can edit"):
        authenticate_claims({}, workspace_claim="user_metadata.workspace")
    with pytest.raises(ForbiddenError, match="Only the service key"):
        authenticate_claims({}, {"Bellwire-Workspace": "acme"})
