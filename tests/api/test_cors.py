import pytest

from bellwire.errors import BellwireError

KEY = "k" * 32


def is_origin_allowed(client, origin):
    preflight_headers = {
        "Access-Control-Request-Method": "PATCH",
        "Access-Control-Request-Headers": "authorization",
    }
    response = client.options("/v1/me", headers={"Origin": origin, **preflight_headers})
    return response.is_success and response.headers["Access-Control-Allow-Origin"] == origin


def test_cors_by_default_allows_no_origin(client_factory):
    assert not is_origin_allowed(client_factory(service_key=KEY), "https://app.example.com")


def test_cors_allows_only_listed_origins_after_normalization(client_factory):
    client = client_factory(
        service_key=KEY, cors_origins=" HTTPS://App.Example.com:443/ ,\nhttp://localhost:5173,"
    )

    assert is_origin_allowed(client, "https://app.example.com")
    assert is_origin_allowed(client, "http://localhost:5173")
    for other in ("http://app.example.com", "https://app.example.com.example.org", "null"):
        assert not is_origin_allowed(client, other)


def test_cors_headers_are_set_on_error_response(client_factory):
    origin = "https://app.example.com"
    response = client_factory(service_key=KEY, cors_origins=origin).get(
        "/v1/stream", headers={"Origin": origin}
    )

    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (401, origin)
    assert "Retry-After" in response.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize(
    "setting",
    [
        "*",
        "https://*.example.com",
        "example.com",
        "https://example.com/app",
        "capacitor://*",
        "capacitor://localhost/app",
        "file://",
        "null",
    ],
)
def test_create_app_with_invalid_origin_fails(client_factory, setting):
    with pytest.raises(BellwireError, match=r"BELLWIRE_CORS_ORIGINS.*is not an origin"):
        client_factory(service_key=KEY, cors_origins=setting)


@pytest.mark.parametrize(
    "origin", ["capacitor://localhost", "tauri://localhost:1420", "chrome-extension://abcdef"]
)
def test_cors_allows_listed_origin_with_custom_scheme(client_factory, origin):
    client = client_factory(service_key=KEY, cors_origins=f"{origin.upper()}/")

    assert is_origin_allowed(client, origin)
    assert not is_origin_allowed(client, "ionic://localhost")


def test_mcp_with_unlisted_origin_returns_403(client_factory):
    client = client_factory(service_key=KEY, cors_origins="https://app.example.com")
    client.headers.update({"Authorization": f"Bearer {KEY}", "Bellwire-User": "alice"})

    def get_status(**headers):
        return client.post(
            "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=headers
        ).status_code

    assert get_status() == get_status(Origin="https://app.example.com") == 200
    for origin in ("https://example.org", "null", str(client.base_url)):
        assert get_status(Origin=origin) == 403
