"""Jobs, prompts and webhooks on the emulated stack, observed from the app's HTTP server."""

import json
import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from bellwire_emulators.testing import until

HOUR_SECONDS = 3600
CONFIG_TOML = """
[jobs.refresh]
url = "ORIGIN/refresh"
args.directory = { type = "path", roots = ["/srv/{workspace}"] }
args.full = { type = "boolean", default = false }

[jobs.once]
url = "ORIGIN/once"
attempts = 1

[jobs.short_timeout]
url = "ORIGIN/short_timeout"
timeout = 0.3
attempts = 2

[prompts]
url = "ORIGIN/assistant"

[types.paid]
title = "Order {{ order_id }} is paid"
channels = ["webhook"]
webhook = { url = "ORIGIN/paid", timeout = 60, attempts = 3 }
"""


@dataclass
class RecordedCall:
    path: str
    headers: dict
    raw: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def body(self):
        return json.loads(self.raw)


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.calls.append(
            RecordedCall(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
        )
        with suppress(OSError):
            (self.server.responders.pop(0) if self.server.responders else build_responder(204))(self)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def build_responder(status=200, body=b"", **headers):
    def write_response(handler):
        handler.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    return write_response


def block_until_released(handler):
    handler.server.released.wait()
    build_responder(204)(handler)


def close_without_response(handler):
    pass


def stream_endless_body(handler):
    build_responder(200, b'{"summary": "')(handler)
    try:
        while not handler.server.released.is_set():
            handler.wfile.write(b"x" * 65536)
    except OSError:
        handler.server.disconnected.set()


class AppServer(ThreadingHTTPServer):
    """A mock app server that records each call and responds with the next of `responders`, or 204."""

    def __init__(self, bellwire, config_directory):
        super().__init__(("127.0.0.1", 0), RecordingHandler)
        self.bellwire, self.config = bellwire, config_directory / "bellwire.toml"
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.responders = [], []
        self.released, self.disconnected = threading.Event(), threading.Event()
        self.client = bellwire.api("ana")
        bellwire.register("ana")
        self.apply_config(CONFIG_TOML)

    def apply_config(self, text):
        self.config.write_text(text.replace("ORIGIN", self.origin), encoding="utf-8")
        self.bellwire.migrate(self.config)

    def post_entry(self, user="ana", **entry):
        entry = {"kind": "job", "workspace": "acme", "in": 600, **entry}
        return self.bellwire.api().post("/v1/schedule", json=entry, headers={"Bellwire-User": user})

    def create_entry(self, name="refresh", directory="/srv/acme/code", **entry):
        job = {"name": name, "args": {"directory": directory} if name == "refresh" else {}}
        response = (
            self.post_entry(**entry) if entry.get("kind") == "prompt" else self.post_entry(job=job, **entry)
        )
        assert response.status_code == 201, response.text
        return response.json()

    def list_outcomes(self, entry):
        return [firing["outcome"] for firing in self.client.get(f"/v1/schedule/{entry['id']}/firings").json()]

    def list_alerts(self):
        return self.client.get("/v1/schedule/alerts").json()

    def verify_call(self, call):
        return Webhook(self.bellwire.stack.webhook_secret).verify(call.raw, call.headers)


@pytest.fixture
def app(bellwire, tmp_path):
    with AppServer(bellwire, tmp_path) as app:
        threading.Thread(target=app.serve_forever, args=[0.01], daemon=True).start()
        yield app
        app.released.set()
        bellwire.reset()
        app.shutdown()


def test_job_call_is_signed_has_workspace_and_keeps_id_across_retries(app, bellwire):
    app.responders = [build_responder(503), close_without_response]
    entry = app.create_entry(directory="/srv/acme//docs/../code", title="Re-index")
    bellwire.run(590)
    assert app.calls == []
    bellwire.run(300)
    assert [(call.path, call.id) for call in app.calls] == [("/refresh", app.calls[0].id)] * 3
    expected = {
        "type": "job",
        "timestamp": entry["due_at"],
        "user_id": "ana",
        "workspace": "acme",
        "entry_id": entry["id"],
        "occurrence_at": entry["due_at"],
        "late": False,
        "title": "Re-index",
        "job": {"name": "refresh", "args": {"directory": "/srv/acme/code", "full": False}},
    }
    for call in app.calls:
        assert {key: app.verify_call(call)[key] for key in expected} == expected
    assert app.list_outcomes(entry) == ["succeeded"]


def test_user_workspace_comes_from_token_and_not_from_body(app, bellwire):
    token = bellwire.emulator.post("/tokens", json={"user_id": "ana", "claims": {"workspace": "acme"}})
    workspace_headers = {"Authorization": f"Bearer {token.json()['token']}"}
    entry = {"kind": "job", "in": 60, "job": {"name": "refresh", "args": {"directory": "/srv/acme"}}}
    assert "workspace" in app.client.post("/v1/schedule", json=entry).json()["detail"]
    assert app.client.post("/v1/schedule", json=entry | {"workspace": "acme"}).is_client_error
    entry_path = (
        f"/v1/schedule/{app.client.post('/v1/schedule', json=entry, headers=workspace_headers).json()['id']}"
    )
    assert app.client.patch(entry_path, json={"in": 5}).status_code == 403
    assert app.client.patch(entry_path, json={"in": 30}, headers=workspace_headers).status_code == 200
    bellwire.run(61)
    assert [call.body["workspace"] for call in app.calls] == ["acme"]


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"name": "shell"}, "use once, refresh, short_timeout"),
        ({"name": "refresh", "args": {"directory": "/srv/acme", "flags": "-a"}}, "takes directory, full"),
        ({"name": "refresh", "args": {"directory": "/srv/other"}}, "outside /srv/acme"),
        ({"name": "once", "url": "ORIGIN/elsewhere"}, "url"),
    ],
)
def test_create_rejects_job_outside_allow_list(app, job, reason):
    response = app.post_entry(job=job)
    assert (response.status_code, reason in response.text) == (422, True), response.text


def test_job_is_reported_once_after_final_attempt(app, bellwire):
    app.responders = [
        build_responder(500),
        build_responder(200, {"summary": "12 files read", "link": "/queue/7"}),
    ]
    entry = app.create_entry()
    bellwire.run(601)
    assert (app.list_outcomes(entry), app.list_alerts(), bellwire.pushes()) == ([None], [], [])
    bellwire.run(2 * HOUR_SECONDS)
    [alert], [push], [item] = app.list_alerts(), bellwire.pushes(), app.client.get("/v1/notifications").json()
    assert (alert["entry_id"], alert["outcome"], alert["link"]) == (entry["id"], "succeeded", "/queue/7")
    assert (push.body, push.data["link"]) == (item["body"], item["link"]) == ("12 files read", "/queue/7")


def test_push_body_override_omits_summary_from_push(app, bellwire):
    app.apply_config(CONFIG_TOML + '[types.job]\npush.body = "Tap to read"')
    app.responders = [build_responder(200, {"summary": "Payroll is ready"})]
    app.create_entry()
    bellwire.run(601)
    [push], [item] = bellwire.pushes(), app.client.get("/v1/notifications").json()
    assert item["body"] == "Payroll is ready"
    assert "Payroll" not in str(push.message)


def test_each_occurrence_has_distinct_webhook_id(app, bellwire):
    entry = app.create_entry(repeat={"kind": "interval", "minutes": 10}, time_zone="UTC")
    bellwire.run(1810)
    assert len({call.id for call in app.calls}) == len(app.calls) == 3
    assert app.list_outcomes(entry) == ["succeeded"] * 3


def test_prompt_response_becomes_alert(app, bellwire):
    app.responders = [build_responder(200, {"summary": "You fixed {{ 7 * 7 }} bugs", "link": "/chats/3"})]
    app.create_entry(kind="prompt", message="What did I do yesterday?")
    bellwire.run(601)
    [call], [alert], [push] = app.calls, app.list_alerts(), bellwire.pushes()
    assert (call.path, call.body["type"], call.body["job"]) == ("/assistant", "prompt", None)
    assert app.verify_call(call)["message"] == "What did I do yesterday?"
    assert (alert["kind"], alert["outcome"], alert["link"]) == ("prompt", "succeeded", "/chats/3")
    assert push.body == "You fixed {{ 7 * 7 }} bugs"


@pytest.mark.parametrize(
    "response_body",
    [
        b"OK",
        b"\xff",
        [1],
        {"summary": {"a": 1}, "link": 7},
        {"summary": "a\0\ud800"},
        {"summary": "é" * 9000},
    ],
    ids=["text", "binary", "a list", "wrong types", "unstorable", "long"],
)
def test_malformed_2xx_response_is_reported_as_success(app, bellwire, response_body):
    app.responders = [build_responder(200, response_body)]
    entry = app.create_entry()
    bellwire.run(900)
    assert (len(app.calls), app.list_outcomes(entry), len(bellwire.pushes())) == (1, ["succeeded"], 1)


def test_failed_job_is_reported_without_response_body(app, bellwire):
    app.responders = [build_responder(500, b"Traceback: secret")] * 100
    entry = app.create_entry()
    bellwire.run(2 * HOUR_SECONDS)
    assert len(app.calls) > 5
    assert app.list_outcomes(entry) == [alert["outcome"] for alert in app.list_alerts()] == ["failed"]
    [push] = bellwire.pushes()
    assert "secret" not in str(push.message)
    [row] = bellwire.sql("select error from bellwire.outbox where status = 'failed'")
    assert "500" in row.error


@pytest.mark.parametrize("edit", [("/srv/", "/data/"), ("jobs.refresh", "jobs.renamed")])
@pytest.mark.parametrize("calls_before", [0, 1])
def test_allow_list_is_revalidated_before_each_attempt(app, bellwire, edit, calls_before):
    app.responders = [build_responder(503)]
    entry = app.create_entry()
    bellwire.run(601 * calls_before)
    app.apply_config(CONFIG_TOML.replace(*edit))
    bellwire.run(900)
    assert (len(app.calls), app.list_outcomes(entry)) == (calls_before, ["failed"])


def test_only_identical_pending_jobs_are_merged(app, bellwire):
    first = app.create_entry("once")
    same_time = {"at": first["due_at"], "in": None}
    duplicates = [
        app.create_entry(directory=directory, **same_time) for directory in ("/srv/acme/a", "/srv/acme//a/")
    ]
    app.create_entry(directory="/srv/acme/b", **same_time)
    app.create_entry(directory="/srv/acme/a", user="ben", **same_time)
    app.create_entry("once", workspace="other", **same_time)
    bellwire.run(601)
    assert sorted(app.list_outcomes(duplicate) for duplicate in duplicates) == [["merged"], ["succeeded"]]
    assert len(app.calls) == 5


def test_job_replaces_run_awaiting_retry_but_not_finished_run(app, bellwire):
    app.responders = [build_responder(503, **{"Retry-After": "120"})]
    entries = [app.create_entry(**{"in": seconds}) for seconds in (600, 630, 1200)]
    bellwire.run(1210)
    assert [app.list_outcomes(entry) for entry in entries] == [["merged"], ["succeeded"], ["succeeded"]]
    assert len(app.calls) == 3


@pytest.mark.parametrize("kind", ["job", "prompt"])
@pytest.mark.parametrize(("hours", "outcome", "calls"), [(11, "succeeded", [True]), (13, "missed", [])])
def test_run_after_outage_is_missed_beyond_12_hours(app, bellwire, kind, hours, outcome, calls):
    entry = app.create_entry(kind=kind, message="What is new?")
    bellwire.jump(600 + hours * HOUR_SECONDS)
    bellwire.settle()
    assert [call.body["late"] for call in app.calls] == calls
    assert [(alert["outcome"], alert["late"]) for alert in app.list_alerts()] == [(outcome, True)]
    assert (app.list_outcomes(entry), len(bellwire.pushes())) == ([outcome], 1)


def test_retry_13_hours_late_is_missed(app, bellwire):
    app.responders = [build_responder(503)]
    entry = app.create_entry()
    bellwire.run(601)
    bellwire.jump(13 * HOUR_SECONDS)
    bellwire.settle()
    assert (len(app.calls), app.list_outcomes(entry)) == (1, ["missed"])


@pytest.mark.parametrize(
    "failure", [build_responder(503), close_without_response], ids=["503", "no response"]
)
def test_job_with_one_attempt_is_called_at_most_once(app, bellwire, failure):
    app.responders = [failure]
    entry = app.create_entry("once")
    bellwire.run(2 * HOUR_SECONDS)
    assert (len(app.calls), app.list_outcomes(entry)) == (1, ["failed"])


@pytest.mark.parametrize(("name", "calls", "outcome"), [("once", 1, "failed"), ("refresh", 2, "succeeded")])
def test_run_of_killed_worker_is_retried_only_if_attempts_remain(app, bellwire, name, calls, outcome):
    app.responders = [block_until_released]
    entry = app.create_entry(name, **{"in": 1})
    until(lambda: app.calls)
    worker = bellwire.stack.pids["deliver"]
    os.kill(worker, signal.SIGKILL)
    until(lambda: bellwire.stack.pids["deliver"] != worker)
    # Leases expire in real time, and a job run's lease lasts minutes.
    bellwire.sql("update bellwire.deliveries set lease_expires_at = now() where lease_expires_at is not null")
    bellwire.sql("delete from bellwire.worker_slots")
    bellwire.jump(60)
    until(lambda: app.list_outcomes(entry) == [outcome])
    assert [call.id for call in app.calls] == [app.calls[0].id] * calls


@pytest.mark.parametrize("status", [302, 307, 404])
def test_redirect_or_404_fails_without_retry(app, bellwire, status):
    app.responders = [build_responder(status, Location=f"{app.origin}/elsewhere")]
    entry = app.create_entry()
    bellwire.run(900)
    assert ([call.path for call in app.calls], app.list_outcomes(entry)) == (["/refresh"], ["failed"])


def test_timed_out_call_is_retried_and_then_fails(app, bellwire):
    app.responders = [block_until_released, block_until_released]
    entry = app.create_entry("short_timeout")
    bellwire.run(900)
    assert (len(app.calls), app.list_outcomes(entry)) == (2, ["failed"])


def test_endless_response_is_truncated_without_retry(app, bellwire):
    app.responders = [stream_endless_body]
    entry = app.create_entry()
    bellwire.run(900)
    until(app.disconnected.is_set)
    assert (len(app.calls), app.list_outcomes(entry)) == (1, ["succeeded"])


def test_cancel_stops_retries(app, bellwire):
    app.responders = [build_responder(503)]
    entry = app.create_entry()
    bellwire.run(601)
    assert app.client.post(f"/v1/schedule/{entry['id']}/cancel").status_code == 200
    bellwire.run(HOUR_SECONDS)
    assert (len(app.calls), app.list_outcomes(entry), bellwire.pushes()) == (1, ["cancelled"], [])


def test_completed_merge_does_not_prevent_later_cancel(app, bellwire):
    app.create_entry(at=app.create_entry()["due_at"], **{"in": None})
    bellwire.run(601)
    app.responders = [build_responder(503)]
    entry = app.create_entry()
    bellwire.run(601)
    app.client.post(f"/v1/schedule/{entry['id']}/cancel")
    bellwire.run(HOUR_SECONDS)
    assert (len(app.calls), app.list_outcomes(entry)) == (2, ["cancelled"])


def test_blocked_call_does_not_delay_pushes_or_other_calls(app, bellwire):
    app.responders = [block_until_released]
    entry = app.create_entry(**{"in": 1})
    until(lambda: app.calls)
    bellwire.sql("""select bellwire.notify('ana', 'message', '{"title": "Hello"}')""")
    assert [push.title for push in bellwire.wait_for_pushes(1)] == ["Hello"]
    other = app.create_entry("once", **{"in": 1})
    until(lambda: app.list_outcomes(other) == ["succeeded"])
    assert app.list_outcomes(entry) == [None]
    app.released.set()
    until(lambda: app.list_outcomes(entry) == ["succeeded"])


def test_webhook_channel_delivers_and_retries_notification(app, bellwire):
    app.responders = [build_responder(503)]
    bellwire.sql("""select bellwire.notify('ana', 'paid', '{"order_id": 7}')""")
    bellwire.run(60)
    first, second = app.calls
    assert (first.path, first.id) == ("/paid", second.id)
    expected = {"type": "paid", "user_id": "ana", "title": "Order 7 is paid", "data": {"order_id": 7}}
    assert {key: app.verify_call(second)[key] for key in expected} == expected
    assert bellwire.sql("select channel, status, attempts from bellwire.outbox") == [("webhook", "sent", 2)]
    assert (bellwire.pushes(), app.client.get("/v1/notifications").json()) == ([], [])


def test_webhook_body_contains_data_as_stored(app, bellwire):
    data = f'{{"order_id": "é", "a": 19.90, "b": [1e5000], "c": {"1" * 400}.5}}'
    bellwire.sql("select bellwire.notify('ana', 'paid', cast(:data as jsonb))", data=data)
    bellwire.settle()
    [call], [(stored,)] = app.calls, bellwire.sql("select cast(data as text) from bellwire.notifications")
    assert stored.encode() in call.raw
    assert json.loads(call.raw, parse_int=str)["title"] == "Order é is paid"


def test_webhook_signature_covers_non_ascii_text(app, bellwire):
    bellwire.sql("""select bellwire.notify('ana', 'paid', '{"order_id": "é🔔"}')""")
    bellwire.settle()
    assert [app.verify_call(call)["data"] for call in app.calls] == [{"order_id": "é🔔"}]


def test_webhook_with_invalid_unicode_is_dead_letter(app, bellwire):
    app.apply_config(CONFIG_TOML.replace("{{ order_id }}", "{{ '%c' | format(order_id) }}"))
    bellwire.sql("""select bellwire.notify('ana', 'paid', '{"order_id": 55296}')""")
    bellwire.settle()
    [(status, error)] = bellwire.sql("select status, error from bellwire.outbox")
    assert (status, app.calls) == ("failed", [])
    assert "cannot be written as JSON" in error
