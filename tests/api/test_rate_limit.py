import pytest
from tests.api.conftest import SERVICE_KEY, create_client_cache

from bellwire.errors import BellwireError
from bellwire_functions.api import rate_limit
from bellwire_functions.api.problems import ApiError


@pytest.fixture
def limited_api_factory(client_factory, issuer, clock):
    def create_api(per_second="1"):
        auth = {"service_key": SERVICE_KEY, "oidc_issuer": issuer.url, "oidc_audience": "app"}
        return create_client_cache(
            client_factory(clock=clock, request_burst="3", requests_per_second=per_second, **auth).app, issuer
        )

    return create_api


def get_statuses(client, count, **options):
    return [client.get("/v1/me", **options).status_code for _ in range(count)]


def test_request_beyond_burst_succeeds_after_retry_after(limited_api_factory, clock):
    api = limited_api_factory()
    assert get_statuses(api("alice"), 5) == [200, 200, 200, 429, 429]
    assert get_statuses(api("bob"), 1) == [200]
    for rejected in (api("alice").get("/v1/me"), api("alice").post("/mcp", json={})):
        assert (rejected.status_code, rejected.json()["code"]) == (429, "rate_limited")
        assert rejected.headers["Content-Type"] == "application/problem+json"
    clock.advance(int(rejected.headers["Retry-After"]))
    assert get_statuses(api("alice"), 2) == [200, 429]


def test_idle_bucket_refills_only_to_burst(limited_api_factory, clock):
    alice = limited_api_factory()("alice")
    get_statuses(alice, 1)
    clock.advance(3600)
    assert get_statuses(alice, 4) == [200, 200, 200, 429]


def test_service_key_is_unlimited_and_consumes_no_user_tokens(limited_api_factory):
    api = limited_api_factory()
    assert get_statuses(api(), 5, headers={"Bellwire-User": "alice"}) == [200] * 5
    assert get_statuses(api("alice"), 4) == [200, 200, 200, 429]
    assert get_statuses(api(), 1, headers={"Bellwire-User": "alice"}) == [200]


def test_rate_zero_disables_limit_and_negative_fails(limited_api_factory):
    assert get_statuses(limited_api_factory("0")("alice"), 5) == [200] * 5
    with pytest.raises(BellwireError, match="BELLWIRE_REQUESTS_PER_SECOND"):
        limited_api_factory("-1")


def test_full_limiter_evicts_least_recently_used_bucket(clock):
    limiter = rate_limit.RateLimiter(rate_limit.RateLimitSettings(request_burst=1), clock)
    limiter.consume_token("idle")
    limiter.consume_token("busy")
    for number in range(rate_limit.MAX_TRACKED_USERS):
        limiter.consume_token(str(number))
        with pytest.raises(ApiError):
            limiter.consume_token("busy")
    limiter.consume_token("idle")
