import jwt
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from bellwire_emulators import tokens

ISSUER = "http://127.0.0.1:9"


def create_issuer_client(keys_dir):
    app = FastAPI()
    app.include_router(tokens.create_router(ISSUER, keys_dir))
    return TestClient(app, base_url=ISSUER)


def issue_token(client, **request):
    return client.post("/tokens", json=request).json()["token"]


def verify_token(client, token):
    """Verify `token` as a relying party does: fetch the discovery document, then the key set."""
    discovery = client.get("/.well-known/openid-configuration").json()
    keys = jwt.PyJWKSet.from_dict(client.get(discovery["jwks_uri"]).json())
    key = keys[jwt.get_unverified_header(token)["kid"]]
    return jwt.decode(token, key, ["ES256"], audience="bellwire", issuer=discovery["issuer"])


def test_token_verifies_through_discovery_with_extra_claims(tmp_path):
    client = create_issuer_client(tmp_path)
    claims = verify_token(
        client, issue_token(client, user_id="ana", claims={"workspace": "home"}, expires_in=60)
    )
    assert (claims["sub"], claims["workspace"], claims["exp"] - claims["iat"]) == ("ana", "home", 60)


def test_numeric_user_id_is_coerced_to_string(tmp_path):
    client = create_issuer_client(tmp_path)
    assert verify_token(client, issue_token(client, user_id=42))["sub"] == "42"


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [({"expires_in": -1}, jwt.ExpiredSignatureError), ({"claims": {"aud": "x"}}, jwt.InvalidAudienceError)],
)
def test_token_with_invalid_overrides_fails_verification(tmp_path, overrides, expected_error):
    client = create_issuer_client(tmp_path)
    with pytest.raises(expected_error):
        verify_token(client, issue_token(client, user_id="ana", **overrides))


def test_token_is_valid_after_restart_but_not_for_other_issuer(tmp_path):
    token = issue_token(create_issuer_client(tmp_path / "one"), user_id="ana")
    assert verify_token(create_issuer_client(tmp_path / "one"), token)["sub"] == "ana"
    with pytest.raises(KeyError):
        verify_token(create_issuer_client(tmp_path / "other"), token)


def test_private_key_is_unpublished_and_owner_only(tmp_path):
    [public_jwk] = create_issuer_client(tmp_path).get("/.well-known/jwks.json").json()["keys"]
    [key_path] = tmp_path.iterdir()
    assert "d" not in public_jwk
    assert key_path.stat().st_mode & 0o077 == 0


def test_empty_user_id_returns_422(tmp_path):
    response = create_issuer_client(tmp_path).post("/tokens", json={"user_id": ""})
    assert response.status_code == 422
    assert "user_id" in response.text
