"""examples/trips on the emulated stack: its acceptance criteria, then the edge cases of its trigger."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from bellwire_cli.demo.example import run_trips_app
from bellwire_emulators.local_resources import create_local_client

DAY_SECONDS = 24 * 3600


class TripsApp:
    """The trips app, with one trip and one device for the user ana."""

    def __init__(self, bellwire, address):
        self.bellwire = bellwire
        self.address = address
        self.device_token = bellwire.register("ana")
        bellwire.sql("insert into trips (id, user_id, name) values (7, 'ana', 'Tokyo')")

    def create_import(self, status="scanning", user_id="ana"):
        [row] = self.bellwire.sql(
            """insert into imports (trip_id, user_id, source, status)
               values (7, :user_id, 'reels.example/ramen', :status) returning id""",
            user_id=user_id,
            status=status,
        )
        return row.id

    def set_status(self, import_id, status, error=None):
        self.bellwire.sql(
            "update imports set status = :status, error = :error where id = :id",
            id=import_id,
            status=status,
            error=error,
        )
        self.bellwire.settle()

    def run_entry(self, user_id, **entry):
        """Schedule and run a job or prompt, and return its alert."""
        api = self.bellwire.api(user_id)
        api.post("/v1/schedule", json={"in": 60, **entry}).raise_for_status()
        self.bellwire.run(61)
        [alert] = api.get("/v1/schedule/alerts").json()
        return alert

    def list_scans(self):
        return [tuple(row) for row in self.bellwire.sql("select status, scan from imports order by id")]

    def list_inbox(self):
        return self.bellwire.api("ana").get("/v1/notifications").json()

    def count_unread(self):
        return self.bellwire.api("ana").get("/v1/notifications/unread").json()["count"]

    def list_outbox(self):
        return self.bellwire.sql("select * from bellwire.outbox order by notification_id")


@pytest.fixture
def app(bellwire):
    with run_trips_app(bellwire) as address:
        yield TripsApp(bellwire, address)
    bellwire.sql("drop table imports, trips")
    bellwire.sql("drop function notify_import")


def test_ac1_inbox_lists_finished_imports_of_last_30_days_newest_first(app, bellwire):
    app.set_status(app.create_import(), "ready")
    bellwire.api("ana").post("/v1/notifications/seen").raise_for_status()  # An unseen item stays longer.
    bellwire.jump(2 * DAY_SECONDS)
    ready, failed, committed = app.create_import(), app.create_import(), app.create_import()
    app.create_import()
    app.set_status(app.create_import(user_id="ben"), "ready")
    app.set_status(committed, "ready")
    app.set_status(ready, "ready")
    app.set_status(failed, "failed")
    app.set_status(committed, "committed")
    assert len(app.list_inbox()) == 4

    bellwire.jump(29 * DAY_SECONDS)
    assert [(item["type"], item["data"]["import_id"]) for item in app.list_inbox()] == [
        ("import_committed", committed),
        ("import_failed", failed),
        ("import_ready", ready),
    ]


def test_ac3_unread_count_includes_only_items_since_last_seen(app, bellwire):
    app.set_status(app.create_import(), "ready")
    app.set_status(app.create_import(), "failed")
    assert app.count_unread() == 2

    assert bellwire.api("ana").post("/v1/notifications/seen").status_code == 204
    bellwire.sql("update imports set source = 'reels.example/edited'")
    assert app.count_unread() == 0

    app.set_status(app.create_import(), "ready")
    assert app.count_unread() == 1
    assert [item["read"] for item in app.list_inbox()] == [False, True, True]


def test_ac4_login_registers_device_and_logout_removes_it(app, bellwire):
    def list_devices():
        return bellwire.sql("select token, platform from bellwire.devices where user_id = 'ben'")

    client = bellwire.api("ben")
    for _ in range(2):
        assert (
            client.post("/v1/push/devices", json={"token": "bens-phone", "platform": "ios"}).status_code
            == 204
        )
    assert list_devices() == [("bens-phone", "ios")]

    assert client.delete("/v1/push/devices/bens-phone").status_code == 204
    assert list_devices() == []
    app.set_status(app.create_import(user_id="ben"), "ready")
    assert bellwire.pushes() == []


def test_ac5_push_links_to_review_screen(app, bellwire):
    import_id = app.create_import()
    # No settle() here: the commit alone must trigger the push.
    bellwire.sql("update imports set status = 'ready'")
    [push] = bellwire.wait_for_pushes(1)
    assert (push.token, push.title) == (app.device_token, "Tokyo — reel ready to review")
    assert push.data == {
        "id": app.list_inbox()[0]["id"],
        "type": "import_ready",
        "link": f"/trips/7/imports/{import_id}/review",
        "import_id": str(import_id),
        "trip_id": "7",
    }
    assert "reels.example" not in json.dumps(push.message)


@pytest.mark.parametrize(("status", "inbox_types"), [("committed", ["import_committed"]), ("discarded", [])])
def test_ac6_commit_or_discard_inserts_no_outbox_row(app, bellwire, status, inbox_types):
    import_id = app.create_import()
    app.set_status(import_id, "ready")
    before = app.list_outbox()

    app.set_status(import_id, status)
    assert app.list_outbox() == before
    assert len(bellwire.pushes()) == 1
    assert [item["type"] for item in app.list_inbox()] == inbox_types


@pytest.mark.parametrize("status", ["ready", "failed"])
def test_ac7_outbox_row_is_written_in_same_transaction(app, bellwire, status):
    app.create_import()
    with bellwire.engine.begin() as db:
        db.exec_driver_sql(f"update imports set status = '{status}'")
        assert db.exec_driver_sql("select type from bellwire.outbox").all() == [(f"import_{status}",)]
        assert app.list_outbox() == []
    assert len(app.list_outbox()) == 1


def test_ac7_rollback_sends_nothing(app, bellwire):
    app.create_import()
    with bellwire.engine.connect() as db:
        db.exec_driver_sql("update imports set status = 'ready'")
        db.rollback()
    bellwire.run(120)
    assert (app.list_outbox(), app.list_inbox(), bellwire.pushes()) == ([], [], [])


@pytest.mark.parametrize("error", ["INTERNAL", "UNAVAILABLE"])
def test_ac8_fcm_5xx_is_retried_after_backoff(app, bellwire, error):
    bellwire.fail(error)
    before = bellwire.now()
    app.set_status(app.create_import(), "ready")
    [row] = app.list_outbox()
    assert (row.status, row.attempts, bellwire.pushes()) == ("pending", 1, [])
    assert row.next_attempt_at >= before + timedelta(seconds=10)

    bellwire.run(60)
    [row] = app.list_outbox()
    assert (row.status, row.attempts, len(bellwire.pushes())) == ("sent", 2, 1)


@pytest.mark.parametrize("statuses", [("ready", "ready"), ("ready", "scanning", "ready")])
def test_ac9_repeated_ready_status_delivers_one_push(app, bellwire, statuses):
    import_id = app.create_import()
    for status in statuses:
        app.set_status(import_id, status)
    bellwire.run(120)
    assert (len(app.list_outbox()), len(bellwire.pushes())) == (1, 1)


@pytest.mark.parametrize(
    ("error", "phrase"),
    [
        ("403 from https://cdn.example/r?key=s3cret: Private account", "That reel is private."),
        ("https://cdn.example/r?key=s3cret: video too long", "That video is too long."),
        ("Traceback: https://cdn.example/r?key=s3cret " + "é" * 50_000, "We could not read that reel."),
    ],
    ids=["private", "too long", "anything else"],
)
def test_failed_import_has_fixed_push_body_and_truncated_inbox_error(app, bellwire, error, phrase):
    app.set_status(app.create_import(), "failed", error)
    [push] = bellwire.pushes()
    assert (push.title, push.body) == ("Tokyo — reel scan failed", phrase)
    assert ".example" not in json.dumps(push.message)
    assert app.list_inbox()[0]["body"] == f"reels.example/ramen: {error[:120]}"


def test_failed_import_without_error_has_default_push_body(app, bellwire):
    app.set_status(app.create_import(), "failed")
    assert [push.body for push in bellwire.pushes()] == ["We could not read that reel."]
    assert app.list_inbox()[0]["body"] == "reels.example/ramen"


def test_second_failed_scan_notifies_again_and_replaces_first_item(app, bellwire):
    import_id = app.create_import()
    app.set_status(import_id, "failed", "private")
    bellwire.sql("update imports set status = 'queued', scan = scan + 1")
    app.set_status(import_id, "failed", "too long")
    assert [push.body for push in bellwire.pushes()] == ["That reel is private.", "That video is too long."]
    assert [item["data"]["error"] for item in app.list_inbox()] == ["too long"]


def test_import_inserted_as_ready_notifies(app, bellwire):
    app.create_import(status="ready")
    assert [push.data["type"] for push in bellwire.wait_for_pushes(1)] == ["import_ready"]


def test_null_user_null_status_and_restored_discard_commit_without_notification(app, bellwire):
    app.set_status(app.create_import(user_id=None), "ready")
    app.set_status(app.create_import(), None)
    app.set_status(app.create_import(status="discarded"), "ready")
    assert bellwire.sql("select status from imports order by id") == [("ready",), (None,), ("ready",)]
    assert (app.list_outbox(), app.list_inbox()) == ([], [])


@pytest.mark.parametrize("change", ["update imports set status = 'discarded'", "delete from trips"])
def test_discard_or_delete_skips_push_awaiting_retry(app, bellwire, change):
    bellwire.fail("UNAVAILABLE")
    app.set_status(app.create_import(), "ready")
    bellwire.sql(change)
    bellwire.run(120)
    assert (bellwire.pushes(), app.list_inbox()) == ([], [])


def test_trigger_works_for_role_without_grants_or_search_path(app, bellwire):
    app.create_import()
    with bellwire.engine.connect() as db:
        db.exec_driver_sql(
            """create role scanner; grant usage on schema public to scanner;
               grant update on imports to scanner;
               set local role scanner; set local search_path = '';
               update public.imports set status = 'ready'; reset role"""
        )
        assert db.exec_driver_sql("select type from bellwire.outbox").all() == [("import_ready",)]
        db.rollback()


RESCAN = {"name": "rescan", "args": {"trip_id": 7}}


def test_rescan_job_requeues_failed_imports_of_own_trip_only(app):
    app.create_import("failed"), app.create_import("ready")
    assert app.run_entry("ben", kind="job", job=RESCAN)["outcome"] == "failed"
    assert app.list_scans() == [("failed", 1), ("ready", 1)]
    alert = app.run_entry("ana", kind="job", job=RESCAN)
    assert (alert["outcome"], alert["link"]) == ("succeeded", "/trips/7")
    assert app.list_scans() == [("queued", 2), ("ready", 1)]


def test_prompt_response_uses_only_rows_of_user(app, bellwire):
    app.create_import("ready"), app.create_import("failed"), app.create_import("failed")
    for user_id in ("ana", "ben"):
        app.run_entry(user_id, kind="prompt", message="How is tokyo?")
    assert app.list_inbox()[0]["body"] == "Tokyo: 1 to review, 0 waiting, 2 failed."
    assert bellwire.api("ben").get("/v1/notifications").json()[0]["body"] == "You have no trips yet."


def test_rescan_handler_requires_signature_and_is_idempotent(app, bellwire):
    import_id = app.create_import("failed")
    body, now = json.dumps({"user_id": "ana", "job": RESCAN}), datetime.now(UTC)
    headers = {
        "webhook-id": "call-1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(bellwire.stack.webhook_secret).sign("call-1", now, body),
    }
    with create_local_client(base_url=app.address) as http:
        assert http.post("/hooks/rescan", content=body).status_code == 401
        assert http.post("/hooks/rescan", content=body + " ", headers=headers).status_code == 401
        assert app.list_scans() == [("failed", 1)]
        first = http.post("/hooks/rescan", content=body, headers=headers).json()
        app.set_status(import_id, "failed")
        assert http.post("/hooks/rescan", content=body, headers=headers).json() == first
    assert app.list_scans() == [("failed", 2)]
