"""The event stream, served by the running `api` function."""

import json
import os
import signal
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import text

from bellwire_emulators.testing import until
from bellwire_functions.api.routes import stream as stream_route

NOTIFY = "select bellwire.notify(cast(:user as text), 'message', cast(:data as jsonb){})"


def insert_notification(db, user, title, extra_arguments=""):
    db.execute(text(NOTIFY.format(extra_arguments)), {"user": user, "data": json.dumps({"title": title})})


def parse_events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


class Stream:
    def __init__(self, response):
        assert response.status_code == 200
        self.response, self.events = response, parse_events(response)
        name, self.first = next(self.events)
        assert name == "unread"

    def read_event(self, expected):
        return next(data for name, data in self.events if name == expected)

    def read_title(self):
        return self.read_event("notification")["title"]


@pytest.fixture
def stream_factory(bellwire):
    with ExitStack() as exit_stack:
        yield lambda user, headers=None: Stream(
            exit_stack.enter_context(
                bellwire.api(user).stream("GET", "/v1/stream", headers=headers, timeout=10)
            )
        )


@pytest.fixture
def send(bellwire):
    def commit_notification(*args):
        with bellwire.engine.begin() as db:
            insert_notification(db, *args)

    return commit_notification


def test_stream_starts_with_unread_count_and_sends_only_own_items(bellwire, stream_factory, send):
    send("alice", "Before")
    alice, bob = stream_factory("alice"), stream_factory("bob")
    send("bob", "For Bob")
    send("alice", "Two\n\nlines")

    assert alice.first == {"count": 1}
    item = alice.read_event("notification")
    assert item == bellwire.api("alice").get("/v1/notifications").json()[0] | {"replaces": None}
    assert next(alice.events) == ("unread", {"count": 2})
    assert bob.read_title() == "For Bob"


@pytest.mark.parametrize("began", ["before the stream", "after the stream"])
def test_stream_sends_late_commit_once(bellwire, stream_factory, send, began):
    with bellwire.engine.connect() as late, bellwire.engine.connect() as rolled_back:
        alice = stream_factory("alice") if began == "after the stream" else None
        with late.begin_nested():
            insert_notification(late, "alice", "Late")
        insert_notification(rolled_back, "alice", "Rolled back")
        send("bob", "In between")
        alice = alice or stream_factory("alice")
        for title in ("First", "Second"):
            send("alice", title)
            assert alice.read_title() == title
            rolled_back.rollback()
        late.commit()

    assert alice.read_title() == "Late"
    send("alice", "Last")
    assert alice.read_title() == "Last"


def test_stream_sends_scheduled_item_when_due(bellwire, stream_factory, send):
    send("alice", "Scheduled before", ", send_at => bellwire.now() + interval '1 hour'")
    alice = stream_factory("alice")
    send("alice", "Scheduled after", ", send_at => bellwire.now() + interval '2 hours'")
    send("alice", "Now")
    assert alice.read_title() == "Now"

    bellwire.jump(3 * 3600)

    assert [alice.read_title(), alice.read_title()] == ["Scheduled before", "Scheduled after"]


def test_stream_item_names_replaced_thread(bellwire, stream_factory, send):
    send("alice", "Packed", ", subject => 'order'")
    [item] = bellwire.api("alice").get("/v1/notifications").json()
    alice = stream_factory("alice")
    send("alice", "Shipped", ", subject => 'order'")

    assert alice.read_event("notification")["replaces"] == item["thread"] is not None
    assert alice.read_event("unread") == {"count": 1}


@pytest.mark.parametrize("operation", ["seen", "read", "mark_read", "cancel"])
def test_stream_updates_unread_count_on_external_change(bellwire, stream_factory, send, operation):
    send("alice", "Hello", ", subject => 'chat'")
    alice, api = stream_factory("alice"), bellwire.api("alice")
    [item] = api.get("/v1/notifications").json()

    if operation in ("seen", "read"):
        api.post("/v1/notifications/seen" if operation == "seen" else f"/v1/notifications/{item['id']}/read")
    else:
        bellwire.sql(f"select bellwire.{operation}('alice', 'chat')")

    assert next(alice.events) == ("unread", {"count": 0})


def test_stream_sends_alert_on_firing_and_dismissal_on_action(bellwire, stream_factory):
    alice, api = stream_factory("alice"), bellwire.api("alice")
    reminder = {"kind": "reminder", "message": "Stretch", "in": "1m"}
    for actions in (["snooze", "done"], ["cancel"]):
        entry = api.post("/v1/schedule", json=reminder).json()["id"]
        for action in actions:
            bellwire.jump(301)
            assert [alice.read_event("alert")] == api.get("/v1/schedule/alerts").json()
            body = {"minutes": 5} if action == "snooze" else None
            api.post(f"/v1/schedule/{entry}/{action}", json=body).raise_for_status()
            assert alice.read_event("alert") == {"entry_id": entry, "dismissed": True}


def test_stream_beyond_limit_ends_users_oldest_stream(stream_factory, send):
    bob = stream_factory("bob")
    oldest, *others = [stream_factory("carol") for _ in range(21)]

    assert list(oldest.events) == []
    for user in ("bob", "carol"):
        send(user, "Hello")
    assert {stream.read_title() for stream in (bob, *others)} == {"Hello"}


def test_stream_with_replaces_header_ends_only_own_named_stream(stream_factory, send):
    kept, replaced = stream_factory("alice"), stream_factory("alice")
    stream_factory("bob", {"Bellwire-Replaces-Stream": kept.response.headers["Bellwire-Stream"]})
    newest = stream_factory(
        "alice", {"Bellwire-Replaces-Stream": replaced.response.headers["Bellwire-Stream"]}
    )

    assert list(replaced.events) == []
    send("alice", "Hello")
    assert kept.read_title() == newest.read_title() == "Hello"


def test_database_failure_closes_and_rejects_streams_until_recovery(bellwire, stream_factory, send):
    alice = stream_factory("alice")
    bellwire.sql("alter table bellwire.changes rename to away")
    try:
        assert list(alice.events) == []
        assert bellwire.api("alice").get("/v1/stream").json()["code"] == "unavailable"
    finally:
        bellwire.sql("alter table bellwire.away rename to changes")

    alice = stream_factory("alice")
    send("alice", "Back")
    assert alice.read_title() == "Back"


def test_stream_ends_at_token_expiry(api, issuer, monkeypatch):
    """Only the stream's clock is near the expiry, so a slow request cannot expire the token first."""
    expiry = int(time.time()) + 3600
    monkeypatch.setattr(stream_route, "time", SimpleNamespace(time=lambda: expiry - 0.05))
    monkeypatch.setattr(stream_route, "LIFETIME_RANGE_SECONDS", (3600, 3600))

    response = api().get("/v1/stream", headers={"Authorization": f"Bearer {issuer.create_token(exp=expiry)}"})

    assert list(parse_events(response)) == [("unread", {"count": 0})]
    expired_headers = {"Authorization": f"Bearer {issuer.create_token(exp=int(time.time()))}"}
    assert api().get("/v1/stream", headers=expired_headers).json()["code"] == "token_expired"


def test_stream_with_token_in_url_returns_401(bellwire):
    api = bellwire.api("alice")
    token = api.headers.pop("Authorization").split()[1]

    assert api.get("/v1/stream", params={"access_token": token}).status_code == 401


def test_open_stream_does_not_block_shutdown(bellwire, stream_factory):
    alice, worker = stream_factory("alice"), bellwire.stack.pids["api"]

    os.kill(worker, signal.SIGTERM)

    with suppress(httpx.RemoteProtocolError):
        assert list(alice.events) == []
    until(lambda: bellwire.stack.pids["api"] != worker)
    assert stream_factory("alice").first == {"count": 0}


@pytest.mark.parametrize("path", ["/v1/notifications", "/v1/schedule", "/v1/schedule/alerts"])
def test_list_routes_expose_server_time_to_allowed_origin(bellwire, path):
    bellwire.jump(3600)
    before, origin = bellwire.now(), bellwire.stack.emulator_url

    response = bellwire.api("alice").get(path, headers={"Origin": origin})

    assert before <= datetime.fromisoformat(response.headers["Bellwire-Now"]) <= bellwire.now()
    assert response.headers["Access-Control-Allow-Origin"] == origin
    assert "Bellwire-Now" in response.headers["Access-Control-Expose-Headers"]


def test_stream_item_data_preserves_stored_numbers(bellwire, stream_factory):
    with bellwire.api("alice").stream("GET", "/v1/stream", timeout=10) as response:
        lines = response.iter_lines()
        bellwire.sql(NOTIFY.format(""), user="alice", data=f'{{"a": 19.90, "b": 1e5000, "c": {"1" * 400}.5}}')
        [(stored,)] = bellwire.sql("select cast(data as text) from bellwire.notifications")
        assert stored in next(line for line in lines if '"title"' in line)
