"""Query parameters and the `Allow` header of every route in the OpenAPI document."""

import re

import pytest

METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}


@pytest.fixture
def client(api):
    api().headers["Bellwire-User"] = "alice"
    return api()


@pytest.fixture
def query_parameters(client):
    """The documented query parameter names, by method and URL."""
    return {("POST", "/mcp"): set()} | {
        (method.upper(), re.sub(r"\{\w+\}", "1", path)): {
            parameter["name"] for parameter in operation.get("parameters", []) if parameter["in"] == "query"
        }
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    }


def test_every_route_rejects_undeclared_query_parameter(client, query_parameters):
    for (method, url), names in query_parameters.items():
        for name in {"type", "limit", "unknown"} - names:
            response = client.request(method, url, params={name: "1"})
            assert (response.status_code, response.json()["field"]) == (422, name), (method, url)


def test_every_route_rejects_repeated_query_parameter(client, query_parameters):
    assert query_parameters["GET", "/v1/notifications"] >= {"since", "limit", "cursor"}
    for (method, url), names in query_parameters.items():
        for name in names:
            problem = client.request(method, url, params={name: ["1", "2"]}).json()
            assert problem["detail"] == f"{name}: was sent 2 times; send it once", (method, url)


def test_allow_header_lists_exactly_the_routed_methods(client, query_parameters):
    for url in {url for _, url in query_parameters}:
        # The unknown parameter stops each request before it has an effect.
        routed_methods = {
            method for method in METHODS if client.request(method, f"{url}?x=1").status_code != 405
        }
        response = client.request("TRACE", url)
        assert (response.status_code, set(response.headers["Allow"].split(", "))) == (405, routed_methods), (
            url
        )


@pytest.mark.parametrize("url", ["/app/orders?tab=open", "/static/elements.js?v=2"])
def test_page_with_query_string_is_served(client, url):
    assert client.get(url).status_code == 200
