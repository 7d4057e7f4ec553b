import re
import socket
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator
from mcp.types import INTERNAL_ERROR
from sqlalchemy import event, exc

KEY = "k" * 32
SERVICE_HEADERS = {"Authorization": f"Bearer {KEY}", "Bellwire-User": "alice"}


def test_health_requires_no_token(client_factory):
    assert client_factory(service_key=KEY).get("/health").json() == {"status": "ok"}


@pytest.fixture
def closed_port():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]


def test_database_outage_returns_503_without_address(client_factory, closed_port, postgres_url):
    for url in (f"postgresql://me@127.0.0.1:{closed_port}/app", f"{postgres_url}_gone"):
        client = client_factory(url, service_key=KEY)
        for path in ("/health", "/v1/notifications"):
            response = client.get(path, headers=SERVICE_HEADERS)
            assert (response.status_code, response.json()["code"]) == (503, "unavailable")
            assert "Retry-After" in response.headers
            assert not re.search("127.0.0.1|_gone", response.text)


@pytest.mark.parametrize("error_type", [RuntimeError, exc.TimeoutError])
def test_tool_failure_logs_cause_and_hides_it_from_client(isolated_api, caplog, error_type):
    client = isolated_api("alice")

    @event.listens_for(client.app.state.application.engine, "before_execute")
    def fail_entry_query(_connection, statement, *_):
        if "bellwire.entries" in str(statement):
            raise error_type("at db.internal")

    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_reminders"}}
    response = client.post("/mcp", json=call)
    assert "db.internal" not in response.text
    assert response.json()["error"]["code"] == INTERNAL_ERROR
    assert "db.internal" in caplog.text


def test_missing_schema_error_suggests_migrate(client_factory, empty_database_url):
    client = client_factory(empty_database_url, service_key=KEY)
    for path in ("/health", "/v1/notifications"):
        assert "bellwire migrate" in client.get(path, headers=SERVICE_HEADERS).json()["detail"]


def test_api_reconnects_after_connection_loss(client_factory, database_url, sql):
    client = client_factory(database_url, service_key=KEY)
    assert client.get("/health").status_code == 200
    name = database_url.rpartition("/")[2]
    terminated = sql(
        "select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = :n", n=name
    )
    assert (True,) in terminated
    assert client.get("/health").status_code == 200


def test_unknown_route_or_method_returns_problem(api):
    assert api().get("/v2/send").json()["code"] == "not_found"
    response = api().get("/v1/send")
    assert (response.json()["code"], response.headers["Allow"]) == ("method_not_allowed", "POST")


def test_every_route_except_health_requires_token(client_factory):
    anonymous = client_factory(service_key=KEY)
    paths = anonymous.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert {anonymous.request(method, path).status_code for method, path in routes} == {401}
    assert all(paths[path][method]["security"] == [{"bearer": []}] for method, path in routes)


def test_requests_and_responses_match_openapi_document(api):
    document = api().get("/openapi.json").json()
    message = {"user_ids": ["alice", 7], "type": "message", "send_at": "2020-01-01T00:00:00Z"}
    calls = [
        (api(), "post", "/v1/send", message, 202),
        (api("alice"), "post", "/v1/send", message, 403),
        (api(), "post", "/v1/send", message | {"type": "unknown"}, 422),
        (api(), "post", "/v1/send", message | {"subject": "x" * 2**20}, 413),
        (api("alice"), "get", "/v1/notifications", None, 200),
        (api("alice"), "get", "/v1/notifications/unread", None, 200),
        (api("alice"), "post", "/v1/notifications/{id}/read", None, 404),
        (api("alice"), "post", "/v1/notifications/seen", {}, 204),
        (api("alice"), "post", "/v1/push/devices", {"token": "t", "platform": "ios"}, 204),
        (api(), "get", "/health", None, 200),
    ]

    def assert_matches_schema(value, content):
        Draft202012Validator({**content["schema"], "components": document["components"]}).validate(value)

    for client, method, path, body, status in calls:
        operation = document["paths"][path][method]
        response = client.request(method, path, json=body)
        assert response.status_code == status
        documented = operation["responses"][str(status)]
        if body is not None:
            assert_matches_schema(body, operation["requestBody"]["content"]["application/json"])
        if response.content:
            assert_matches_schema(response.json(), documented["content"][response.headers["Content-Type"]])
        else:
            assert "content" not in documented
    assert "HTTPValidationError" not in document["components"]["schemas"]


def test_docs_page_lists_every_route_and_loads_no_resources(api):
    page = api().get("/docs").text
    for path, operations in api().get("/openapi.json").json()["paths"].items():
        assert all(f"{method.upper()} {path}<" in page for method in operations)
    assert not re.search(r"https?:|src=|url\(|<script", page)
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))


def test_app_import_loads_neither_google_libraries_nor_mcp():
    script = (
        "import sys; old = {*sys.modules}; import bellwire_functions.api.app; print(*{*sys.modules} - old)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if name.startswith(("google.", "grpc", "firebase_admin", "mcp"))] == []


def test_entry_point_freezes_objects_before_fork(closed_port):
    script = "import gc, bellwire_functions.cloud_run; print(gc.get_freeze_count(), len(gc.get_objects()))"
    settings = {
        "FUNCTION_TARGET": "api",
        "BELLWIRE_SERVICE_KEY": KEY,
        "BELLWIRE_DATABASE_URL": f"postgresql://me@127.0.0.1:{closed_port}/app",
    }
    frozen, unfrozen = map(int, subprocess.check_output([sys.executable, "-c", script], env=settings).split())
    assert unfrozen < frozen / 100
