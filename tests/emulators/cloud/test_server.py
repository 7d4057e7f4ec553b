import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bellwire.errors import BellwireError
from bellwire_emulators import topology
from bellwire_emulators.server import serve_emulators


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "https://page.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_cross_origin_request_returns_403(http_client, headers):
    assert http_client.post("/tokens", json={"user_id": "ann"}, headers=headers).status_code == 403
    assert http_client.get("/fcm/messages", headers=headers).status_code == 403


def test_direct_browser_navigation_is_allowed(http_client):
    assert http_client.get("/clock", headers={"Host": "localhost:8080", "Sec-Fetch-Site": "none"}).is_success


def test_json_body_with_form_content_type_is_accepted(http_client):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert http_client.post("/tokens", content='{"user_id": "ann"}', headers=headers).json()["token"]


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"labels": "\\ud800"}', b"\xff", b"[" * 5000])
def test_malformed_body_returns_400(http_client, project, body):
    assert http_client.put(f"/v1/{project}/topics/wake", content=body).status_code == 400


FIELDS = ["name", "topic", "task", "httpRequest", "httpMethod", "url", "body", "scheduleTime", "retryConfig"]
FIELDS += ["minBackoff", "schedule", "timeZone", "httpTarget", "messages", "data", "updateMask", "queue"]
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a./\0é1s") | st.sampled_from(FIELDS)
)
BODIES = st.recursive(
    LEAVES,
    lambda children: st.lists(children) | st.dictionaries(st.sampled_from(FIELDS), children),
    max_leaves=8,
)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(body=st.dictionaries(st.sampled_from(FIELDS), BODIES, max_size=4))
def test_arbitrary_json_body_causes_no_server_error(http_client, project, location, body):
    http_client.post(f"/v2/{location}/queues", json={"name": f"{location}/queues/q"})
    for method, path in [
        ("PUT", f"/v1/{project}/subscriptions/one"),
        ("POST", f"/v1/{project}/topics/one:publish"),
        ("PATCH", f"/v2/{location}/queues/q"),
        ("POST", f"/v2/{location}/queues/q/tasks"),
        ("POST", f"/v1/{location}/jobs"),
    ]:
        assert http_client.request(method, path, content=json.dumps(body)).status_code in (200, 400, 404)


def test_serve_emulators_on_used_port_raises_single_line_error(http_client, emulated_engine, keys_dir):
    port = http_client.base_url.port
    with (
        pytest.raises(BellwireError, match=rf"^.*port {port}: .*in use.*$"),
        serve_emulators(emulated_engine, port, keys_dir),
    ):
        pass


def test_shutdown_with_request_in_flight_logs_nothing_and_frees_port(
    emulated_engine, keys_dir, function, caplog
):
    function.block_responses()
    with ThreadPoolExecutor() as pool:
        with serve_emulators(emulated_engine, 0, keys_dir) as url:
            topology.create_cloud_resources(
                url, deliver_url=function.url, tick_url=function.url, relay_url=function.url
            )
            clock_request = pool.submit(httpx.post, f"{url}/clock", json={"run_seconds": 1}, trust_env=False)
            function.wait_for_request()
        assert isinstance(clock_request.exception(), httpx.TransportError)
    assert not caplog.records
    with serve_emulators(emulated_engine, httpx.URL(url).port, keys_dir) as restarted_url:
        assert httpx.get(f"{restarted_url}/clock", trust_env=False).is_success
