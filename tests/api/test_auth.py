import base64
import hashlib
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from bellwire.errors import BellwireError
from bellwire_functions.api import jwks

UNREAD = "/v1/notifications/unread"
SECRET = "a-supabase-secret-of-more-than-32-characters"
FIREBASE = {"iss": "https://securetoken.google.com/trips", "aud": "trips"}


def get_unread(client, token):
    return client.get(UNREAD, headers={"Authorization": f"Bearer {token}"})


def build_raw_token(header, claims, secret=b""):
    """Sign manually, because PyJWT cannot create malformed tokens."""

    def encode(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + encode(hmac.digest(secret, signed, hashlib.sha256) if secret else b"")).decode()


@pytest.fixture
def supabase(client_factory, issuer, clock):
    return client_factory(clock=clock, supabase_url=f"{issuer.url}/", supabase_jwt_secret=SECRET)


@pytest.fixture
def session_claims(issuer):
    return issuer.build_claims(iss=f"{issuer.url}/auth/v1", aud="authenticated", role="authenticated")


@pytest.mark.parametrize("key", ["rsa", "ec"])
def test_oidc_token_authenticates_its_subject(api, issuer, notify, key):
    notify("alice")
    assert get_unread(api(), issuer.create_token(key, sub="alice")).json() == {"count": 1}
    assert get_unread(api(), issuer.create_token(key, sub="bob")).json() == {"count": 0}


def test_jwks_url_setting_skips_discovery(client_factory, issuer):
    client = client_factory(oidc_issuer=issuer.url, oidc_audience="app", oidc_jwks_url=f"{issuer.url}/keys")
    assert (
        get_unread(client, issuer.create_token(iss=f"{issuer.url}/", aud=["other", "app"])).status_code == 200
    )
    assert issuer.fetched == ["/keys"]


def test_discovery_document_for_other_issuer_returns_503(client_factory, issuer):
    client = client_factory(oidc_issuer=f"{issuer.url}/tenant", oidc_audience="app")
    assert get_unread(client, issuer.create_token(iss=f"{issuer.url}/tenant")).status_code == 503


def test_token_without_key_id_requires_single_key_issuer(api, issuer, clock):
    token = jwt.encode(issuer.build_claims(), issuer.keys["rsa"], "RS256")
    assert get_unread(api(), token).status_code == 401
    issuer.published = ["rsa"]
    clock.advance(jwks.MIN_FETCH_INTERVAL_SECONDS)
    assert get_unread(api(), token).status_code == 200


@pytest.mark.parametrize(
    "change",
    [
        *({name: None} for name in ("sub", "exp", "aud", "iss")),
        *({"sub": sub} for sub in ("", 7, "a\x00", "\ud800", "x" * 256, "bob ", "\tbob")),
        *({"workspace": workspace} for workspace in ("w" * 256, " acme")),
        {"aud": "another-app"},
        {"iss": "https://issuer.invalid"},
        {"iss": ["a list"]},
        {"exp": "never"},
        {"exp": float("inf")},
        {"nbf": 2**33},
    ],
    ids=lambda change: f"{change!a:.30}",
)
def test_token_with_missing_or_invalid_claim_returns_401(api, issuer, change):
    claims = json.dumps(issuer.build_claims(**change)).encode()
    response = get_unread(api(), jwt.PyJWS().encode(claims, issuer.keys["rsa"], "RS256", {"kid": "rsa"}))
    assert (response.status_code, response.json()["code"]) == (401, "invalid_token")


def test_expired_token_returns_token_expired(api, issuer):
    assert get_unread(api(), issuer.create_token(exp=int(time.time()) - 1)).json()["code"] == "token_expired"


def test_token_with_future_iat_is_accepted(api, issuer):
    assert get_unread(api(), issuer.create_token(iat=int(time.time()) + 20)).status_code == 200


@pytest.mark.parametrize(("skew_seconds", "status"), [(3, 200), (59, 200), (120, 401)])
def test_token_with_future_nbf_is_accepted_within_one_minute(api, issuer, skew_seconds, status):
    token = issuer.create_token(nbf=int(time.time()) + skew_seconds)
    assert get_unread(api(), token).status_code == status


@pytest.mark.parametrize(
    ("audience_claim", "claims", "status"),
    [
        ("client_id", {"aud": None, "client_id": "app"}, 200),
        ("client_id", {"aud": "https://api.example.com", "client_id": "app"}, 200),
        ("client_id", {"aud": "app", "client_id": "other"}, 401),
        ("client_id", {"aud": "app"}, 401),
        ("", {"aud": None, "client_id": "app"}, 401),
        ("", {"aud": "app", "client_id": "other"}, 200),
    ],
)
def test_audience_claim_setting_selects_verified_claim(
    client_factory, issuer, audience_claim, claims, status
):
    client = client_factory(oidc_issuer=issuer.url, oidc_audience="app", oidc_audience_claim=audience_claim)
    assert get_unread(client, issuer.create_token(**claims)).status_code == status


@pytest.mark.parametrize("as_oidc", [False, True], ids=["supabase", "oidc"])
@pytest.mark.parametrize(("client_ids", "status"), [("", 401), ("partner-2", 401), ("first, partner", 200)])
def test_supabase_oauth_token_requires_listed_client_id(
    client_factory, issuer, session_claims, as_oidc, client_ids, status
):
    oidc = {
        "oidc_issuer": session_claims["iss"],
        "oidc_audience": "authenticated",
        "oidc_jwks_url": issuer.url,
    }
    client = client_factory(
        supabase_client_ids=client_ids, **oidc if as_oidc else {"supabase_url": issuer.url}
    )
    assert get_unread(client, issuer.create_token(**session_claims)).status_code == 200
    client.headers["Authorization"] = f"Bearer {issuer.create_token(**session_claims, client_id='partner')}"
    assert client.get(UNREAD).status_code == status
    assert client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).status_code == status


def test_required_claims_setting_rejects_token_without_each_match(client_factory, issuer):
    required = {"aal": "aal2", "is_anonymous": "false", "app_metadata.plan": ["team", "pro"]}
    client = client_factory(oidc_issuer=issuer.url, oidc_audience="app", required_claims=json.dumps(required))
    claims = {"aal": "aal2", "is_anonymous": False, "app_metadata": {"plan": ["trial", "pro"]}}
    assert get_unread(client, issuer.create_token(**claims)).status_code == 200
    for change in (
        {"aal": "aal1"},
        {"aal": None},
        {"is_anonymous": True},
        {"app_metadata": {"plan": "free"}},
    ):
        token = issuer.create_token(**claims | change)
        problem = get_unread(client, token).json()
        assert problem["status"] == 401
        assert f"its {next(iter(change))}" in problem["detail"]
        assert client.post("/mcp", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_token_signed_by_other_key_returns_401(api, issuer):
    for key, algorithm in (("spare", "RS256"), ("ec", "ES256")):
        token = jwt.encode(issuer.build_claims(), issuer.keys[key], algorithm, {"kid": "rsa"})
        assert get_unread(api(), token).status_code == 401


@pytest.mark.parametrize(
    "value", ["", "Bearer", "Basic YTpi", "Bearer a b", "Bearer a.b.c", b"Bearer \xff.."]
)
def test_malformed_authorization_header_returns_401_before_body_parsing(api, value):
    response = api().post("/v1/send", content="{", headers={"Authorization": value})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_supabase_session_is_accepted_with_jwks_or_secret(supabase, issuer, session_claims):
    assert get_unread(supabase, jwt.encode(session_claims, SECRET, "HS256")).status_code == 200
    assert issuer.fetched == []
    assert get_unread(supabase, issuer.create_token("ec", **session_claims)).status_code == 200
    assert issuer.fetched == ["/auth/v1/.well-known/jwks.json"]


@pytest.mark.parametrize("role", ["anon", "service_role"])
def test_supabase_api_key_returns_401(supabase, session_claims, role):
    for claims in ({"iss": "supabase", "ref": "abc", "exp": 2**33}, session_claims):
        response = get_unread(supabase, jwt.encode({**claims, "role": role}, SECRET, "HS256"))
        assert response.status_code == 401
        assert f"{role} key is not a user" in response.json()["detail"]


def test_token_with_mismatched_algorithm_and_key_returns_401(client_factory, issuer, session_claims):
    client = client_factory(
        supabase_url=issuer.url, supabase_jwt_secret=SECRET, oidc_issuer=issuer.url, oidc_audience="app"
    )
    public = issuer.keys["rsa"].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    tokens = [
        build_raw_token({"alg": "HS256"}, issuer.build_claims(), SECRET.encode()),
        build_raw_token({"alg": "HS256", "kid": "rsa"}, issuer.build_claims(), public),
        build_raw_token({"alg": "HS256", "kid": "rsa"}, session_claims, public),
        build_raw_token({"alg": "RS256", "kid": "rsa"}, session_claims, SECRET.encode()),
        *(build_raw_token({"alg": algorithm}, session_claims) for algorithm in ("none", None, ["HS256"])),
    ]
    assert {get_unread(client, token).status_code for token in tokens} == {401}
    assert (
        get_unread(client, build_raw_token({"alg": "HS256"}, session_claims, SECRET.encode())).status_code
        == 200
    )


def test_firebase_token_requires_rs256_and_matching_project(client_factory, issuer, monkeypatch):
    monkeypatch.setenv("FIREBASE_AUTH_EMULATOR_HOST", "127.0.0.1:9099")
    client = client_factory(firebase_project="trips", firebase_jwks_url=f"{issuer.url}/keys")
    assert get_unread(client, issuer.create_token(**FIREBASE)).status_code == 200
    assert get_unread(client, issuer.create_token("ec", **FIREBASE)).status_code == 401
    assert get_unread(client, issuer.create_token(**FIREBASE | {"aud": "other"})).status_code == 401
    assert (
        get_unread(client, build_raw_token({"alg": "none"}, issuer.build_claims(**FIREBASE))).status_code
        == 401
    )


@pytest.mark.parametrize(
    ("published", "down", "status"), [(["rsa"], False, 401), ([], False, 401), ([], True, 503)]
)
def test_unknown_key_ids_cause_one_fetch_per_interval(
    supabase, issuer, session_claims, clock, published, down, status
):
    issuer.published, issuer.is_down = published, down
    tokens = [build_raw_token({"alg": "RS256", "kid": f"key-{n}"}, session_claims, b"x") for n in range(12)]
    for fetch_count in (1, 2):
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda token: get_unread(supabase, token).status_code, tokens)) == {status}
        assert len(issuer.fetched) == fetch_count
        clock.advance(jwks.MIN_FETCH_INTERVAL_SECONDS)


def test_key_rotation_accepts_new_key_and_expires_revoked_key(api, issuer, clock):
    assert get_unread(api(), issuer.create_token("rsa")).status_code == 200
    issuer.published = ["spare"]
    clock.advance(jwks.CACHE_TTL_SECONDS)
    assert get_unread(api(), issuer.create_token("rsa")).status_code == 401
    issuer.published = ["spare", "ec"]
    clock.advance(jwks.MIN_FETCH_INTERVAL_SECONDS)
    assert get_unread(api(), issuer.create_token("ec")).status_code == 200


def test_issuer_outage_returns_503_after_cache_expiry(api, issuer, clock):
    assert get_unread(api(), issuer.create_token()).status_code == 200
    issuer.is_down = True
    clock.advance(jwks.MIN_FETCH_INTERVAL_SECONDS)
    assert get_unread(api(), issuer.create_token("spare")).status_code == 503
    assert get_unread(api(), issuer.create_token()).status_code == 200
    clock.advance(jwks.CACHE_TTL_SECONDS)
    assert get_unread(api(), issuer.create_token()).json()["code"] == "keys_unavailable"
    issuer.is_down = False
    clock.advance(jwks.MIN_FETCH_INTERVAL_SECONDS)
    assert get_unread(api(), issuer.create_token()).status_code == 200


def test_service_key_acts_for_header_user(api, notify):
    notify("zoë")
    assert api().get(UNREAD, headers={"Bellwire-User": "zoë".encode()}).json() == {"count": 1}


@pytest.mark.parametrize("users", [[], [""], ["x" * 256], ["alice", "bob"]])
def test_service_key_without_one_valid_user_returns_422(api, users):
    response = api().get(UNREAD, headers=[("Bellwire-User", user) for user in users])
    assert (response.status_code, response.json()["field"]) == (422, "Bellwire-User")


def test_service_key_near_match_returns_401(api):
    key = api().headers["Authorization"].split()[1]
    assert [get_unread(api(), token).status_code for token in (key[:-1], key + "x", key)] == [401, 401, 422]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "BELLWIRE_SERVICE_KEY"),
        ({"service_key": ""}, "no authentication method"),
        ({"service_key": "hunter2"}, "at least 32"),
        ({"supabase_jwt_secret": SECRET}, "BELLWIRE_SUPABASE_URL"),
        ({"oidc_issuer": "https://issuer.invalid"}, "BELLWIRE_OIDC_AUDIENCE"),
        ({"supabase_url": "http://issuer.invalid"}, "https://"),
        ({"service_key": SECRET, "oidc_audience_claim": "client_id"}, "BELLWIRE_OIDC_ISSUER"),
        ({"service_key": SECRET, "required_claims": "aal2"}, "REQUIRED_CLAIMS.*JSON object"),
        ({"service_key": SECRET, "required_claims": '{"aal": []}'}, "must have a value"),
        ({"service_key": SECRET, "required_claims": '{"user_metadata.plan": "pro"}'}, "users can edit"),
    ],
)
def test_create_app_with_unsafe_settings_fails_without_leaking_secret(client_factory, settings, cause):
    with pytest.raises(BellwireError, match=cause) as raised:
        client_factory(**settings)
    assert "hunter2" not in str(raised.value)
    assert SECRET not in str(raised.value)


def test_create_app_rejects_firebase_auth_emulator_in_production(client_factory, monkeypatch):
    monkeypatch.setenv("FIREBASE_AUTH_EMULATOR_HOST", "127.0.0.1:9099")
    with pytest.raises(BellwireError, match="FIREBASE_AUTH_EMULATOR_HOST"):
        client_factory(service_key="k" * 32, emulator_url=None)
