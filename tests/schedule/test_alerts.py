"""Alerts and the snooze, done and cancel actions, on the emulated stack."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from bellwire.common.timestamps import format_timestamp

HOURLY = {"repeat": {"kind": "interval", "minutes": 60}}


class ScheduleClient:
    """An API client for the user ana, who has one registered device."""

    def __init__(self, bellwire):
        self.api, self.token = bellwire.api("ana"), bellwire.register("ana")

    def create_entry(self, **body):
        return self.post("", status=201, **{"in": "1m", "title": "Tea"} | body)

    def post(self, path, status=200, **body):
        response = self.api.post(f"/v1/schedule{path}", json=body or None)
        assert response.status_code == status, response.text
        return response.json()

    def post_action(self, action, entry, status=200, **body):
        return self.post(f"/{entry['id']}/{action}", status, **body)

    def get(self, path=""):
        return self.api.get(f"/v1/schedule{path}").raise_for_status().json()

    def list_alert_times(self):
        return [alert["occurrence_at"] for alert in self.get("/alerts")]

    def list_inbox(self):
        return [(item["title"], item["read"]) for item in self.api.get("/v1/notifications").json()]


@pytest.fixture
def client(bellwire):
    return ScheduleClient(bellwire)


def format_due_offset(entry, **delta):
    return format_timestamp(datetime.fromisoformat(entry["due_at"]) + timedelta(**delta))


def test_snooze_and_done_accept_occurrence_truncated_to_milliseconds(bellwire, client):
    second = f"{bellwire.now() + timedelta(minutes=1):%FT%T}"
    entry = client.post("", status=201, at=f"{second}.123456Z")
    bellwire.jump(120)
    for fraction in "122", "124", "123455":
        client.post_action("done", entry, 404, occurrence_at=f"{second}.{fraction}Z")
    assert client.post_action("snooze", entry, minutes=5, occurrence_at=f"{second}.123Z")["snoozed_until"]
    assert client.post_action("done", entry, occurrence_at=f"{second}.123Z")["status"] == "done"


def test_reminder_fires_once_and_alert_stays_until_done(bellwire, client):
    entry = client.create_entry(message="Green")
    bellwire.run(50)
    assert client.list_alert_times() == bellwire.pushes() == []
    bellwire.run(3600)
    [alert], [push] = client.get("/alerts"), bellwire.pushes()
    keys = {"entry_id": entry["id"], "occurrence_at": entry["due_at"]}
    expected = keys | {"kind": "reminder", "title": "Tea", "late": False, "outcome": "rang", "link": None}
    assert alert.items() >= expected.items()
    assert push.data.items() >= keys.items()
    assert client.list_inbox() == [("Tea", False)]
    [past] = client.get("?view=past")
    assert (past["status"], past["last_fired_at"]) == ("fired", alert["fired_at"])

    assert [client.post_action("done", entry)["status"] for _ in range(2)] == ["done", "done"]
    assert (client.list_alert_times(), client.list_inbox()) == ([], [("Tea", True)])
    assert client.get(f"/{entry['id']}/firings")[0]["done_at"]


def test_timer_of_five_seconds_fires_in_real_time_and_not_early(bellwire, client):
    before = bellwire.now()
    entry = client.create_entry(kind="timer", **{"in": 5})
    bellwire.wait_for_pushes(1)
    [accepted] = bellwire.emulator.get("/fcm/messages").json()
    accepted_at, due_at = map(datetime.fromisoformat, (accepted["accepted_at"], entry["due_at"]))
    assert accepted_at >= due_at >= before + timedelta(seconds=5)


def test_series_after_three_day_outage_fires_once_as_late(bellwire, client):
    entry = client.create_entry(**HOURLY)
    bellwire.jump(3 * 86400 + 1800)
    bellwire.settle()
    firings = client.get(f"/{entry['id']}/firings")
    assert [(item["occurrence_at"], item["late"]) for item in firings] == [
        (format_due_offset(entry, days=3), True)
    ]
    assert len(bellwire.pushes()) == 1
    assert [item["due_at"] for item in client.get()] == [format_due_offset(entry, days=3, hours=1)]


@pytest.mark.parametrize("minutes", [5, 10, 30, 1440])
def test_snooze_hides_alert_and_repeats_same_firing(bellwire, client, minutes):
    entry = client.create_entry()
    bellwire.run(61)
    snoozed = client.post_action("snooze", entry, minutes=minutes)
    assert snoozed["snoozed_until"]
    assert (client.get(), client.get("?view=past")) == ([snoozed], [])
    bellwire.jump(minutes * 60 - 30)
    bellwire.settle()
    assert (client.list_alert_times(), len(bellwire.pushes())) == ([], 1)
    bellwire.run(31)
    assert [push.data["occurrence_at"] for push in bellwire.pushes()] == [entry["due_at"]] * 2
    assert (client.list_alert_times(), client.list_inbox(), client.get()) == (
        [entry["due_at"]],
        [("Tea", False)],
        [],
    )
    assert [firing["rings"] for firing in client.get(f"/{entry['id']}/firings")] == [2]


def test_list_sorts_snoozed_one_time_entry_by_snooze_end(bellwire, client):
    snoozed, earlier, later = (client.create_entry(**{"in": delay}) for delay in ("1m", "10m", "1h"))
    bellwire.run(61)
    client.post_action("snooze", snoozed, minutes=30)
    first_page = client.api.get("/v1/schedule?limit=2")
    listed = first_page.json() + client.api.get(first_page.links["next"]["url"]).json()
    assert [item["id"] for item in listed] == [earlier["id"], snoozed["id"], later["id"]]


def test_snooze_and_done_do_not_change_series(bellwire, client):
    entry = client.create_entry(**HOURLY)
    bellwire.run(61)
    for updated_entry in (client.post_action("snooze", entry, minutes=5), client.post_action("done", entry)):
        assert (updated_entry["status"], updated_entry["due_at"]) == (
            "scheduled",
            format_due_offset(entry, hours=1),
        )
    bellwire.run(3600)
    assert [push.data["occurrence_at"] for push in bellwire.pushes()] == [
        entry["due_at"],
        format_due_offset(entry, hours=1),
    ]


def test_newer_firing_replaces_alert_and_snooze(bellwire, client):
    entry = client.create_entry(**HOURLY)
    bellwire.run(61)
    client.post_action("snooze", entry, minutes=90)
    bellwire.run(100 * 60)
    assert (client.list_alert_times(), len(bellwire.pushes())) == ([format_due_offset(entry, hours=1)], 2)


def test_snooze_after_done_reopens_alert(bellwire, client):
    entry = client.create_entry()
    bellwire.run(61)
    client.post_action("done", entry)
    assert client.post_action("snooze", entry, minutes=1)["status"] == "fired"
    bellwire.run(61)
    assert (client.list_alert_times(), len(bellwire.pushes())) == ([entry["due_at"]], 2)


def test_action_on_old_occurrence_does_not_affect_newer_alert(bellwire, client):
    entry = client.create_entry(**HOURLY)
    bellwire.run(3700)
    client.post_action("done", entry, occurrence_at=entry["due_at"])
    client.post_action("snooze", entry, 409, minutes=5, occurrence_at=entry["due_at"])
    client.post_action("done", entry, 404, occurrence_at=format_due_offset(entry, hours=2))
    client.post_action("snooze", entry, 404, minutes=5, occurrence_at=format_due_offset(entry, minutes=1))
    assert (client.list_alert_times(), client.list_inbox()) == (
        [format_due_offset(entry, hours=1)],
        [("Tea", False)],
    )
    client.post_action("done", entry, occurrence_at=format_due_offset(entry, hours=1))
    assert client.list_alert_times() == []


def test_action_with_invalid_state_kind_or_minutes_is_rejected(bellwire, client):
    entry = client.create_entry()
    client.post_action("done", entry, 409)
    client.post_action("snooze", entry, 409, minutes=5)
    bellwire.run(61)
    for minutes in (0, 1441, 2.5, "soon", None, True):
        assert client.post_action("snooze", entry, 422, minutes=minutes)["field"] == "minutes"
    bellwire.sql("update bellwire.entries set kind = 'prompt'")
    assert "prompt" in client.post_action("snooze", entry, 409, minutes=5)["detail"]


@pytest.mark.parametrize(("action", "body"), [("done", {}), ("snooze", {"minutes": 60}), ("cancel", {})])
def test_action_skips_pending_push(bellwire, client, action, body):
    entry = client.create_entry()
    bellwire.fail("UNAVAILABLE", retry_after=120)
    bellwire.run(61)
    assert bellwire.sql("select status from bellwire.outbox") == [("pending",)]
    client.post_action(action, entry, **body)
    bellwire.run(600)
    assert (bellwire.pushes(), bellwire.sql("select status from bellwire.outbox")) == ([], [("skipped",)])


def test_cancel_ends_series_and_snooze_and_is_idempotent(bellwire, client):
    entry = client.create_entry(**HOURLY)
    bellwire.run(61)
    client.post_action("snooze", entry, minutes=5)
    assert [client.post_action(item, entry)["status"] for item in ("cancel", "cancel", "done")] == [
        "cancelled"
    ] * 3
    client.post_action("snooze", entry, 409, minutes=5)
    bellwire.run(7200)
    assert (client.list_alert_times(), client.list_inbox(), client.get(), len(bellwire.pushes())) == (
        [],
        [],
        [],
        1,
    )


def test_cancel_concurrent_with_firing_leaves_no_alert_or_inbox_item(bellwire, client):
    entries = [client.create_entry(**{"in": "10m"}, **HOURLY) for _ in range(20)]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(client.post_action, "cancel", entry) for entry in entries[:4]]
        futures += [pool.submit(bellwire.jump, 601)]
        futures += [pool.submit(client.post_action, "cancel", entry) for entry in entries[4:]]
    for future in futures:
        future.result()
    bellwire.settle()
    assert (client.list_alert_times(), client.list_inbox(), client.get()) == ([], [], [])


def test_firings_and_alerts_paginate_newest_first(bellwire, client):
    series, one_time = client.create_entry(**HOURLY), client.create_entry()
    bellwire.run(2 * 3600 + 61)
    for path, expected in [
        (f"{series['id']}/firings", [format_due_offset(series, hours=hours) for hours in (2, 1, 0)]),
        ("alerts", [format_due_offset(series, hours=2), one_time["due_at"]]),
    ]:
        url, pages = f"/v1/schedule/{path}?limit=1", []
        while url:
            page = client.api.get(url)
            pages.append([item["occurrence_at"] for item in page.json()])
            url = page.links.get("next", {}).get("url")
        assert pages == [[item] for item in expected]
