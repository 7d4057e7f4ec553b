from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from bellwire_emulators.testing import until

NIGHT = {"start": "22:00", "end": "07:00"}


@pytest.fixture
def quiet_hours_end(bellwire, ana):
    """The end of Ana's quiet hours. The clock is moved to 23:00 local time, which is within them."""
    ana.update_settings(time_zone="Asia/Tokyo", quiet_hours=NIGHT)
    bellwire.jump((ana.get_next_time(23) - bellwire.now()).total_seconds())
    return ana.get_next_time(7)


def test_pushes_before_and_after_midnight_are_deferred(ana, quiet_hours_end):
    first = ana.send_notification("comment", title="before")
    ana.run_until(ana.get_next_time(1))
    ana.send_notification("comment", title="after")
    assert len(ana.get_json("notifications")) == 2
    assert (
        ana.explain_channel(first)
        == f"Held until {quiet_hours_end:%F %T} UTC, when the user's quiet hours end."
    )
    ana.run_until(quiet_hours_end, -30)
    assert ana.list_push_titles() == []
    ana.run_until(quiet_hours_end, 1)
    ana.send_notification("comment", title="by day")
    assert ana.list_push_titles() == ["after", "before", "by day"]


def test_quiet_hours_end_follows_dst_transitions(bellwire, ana):
    """Berlin changes at 01:00 UTC. A skipped 02:30 resolves to 03:30, and a repeated one to the first."""
    ana.update_settings(time_zone="Europe/Berlin", quiet_hours={"start": "22:00", "end": "02:30"})
    start = bellwire.now().replace(hour=1, minute=0, second=0, microsecond=0)
    days = (start + timedelta(days=n) for n in range(2, 400))
    changes = [day for day in days if day.month in (3, 10) and day.day > 24 and day.weekday() == 6][:2]
    assert {change.month for change in changes} == {3, 10}
    for change in changes:
        end = change + timedelta(minutes=30 if change.month == 3 else -30)
        bellwire.jump((change - timedelta(hours=3) - bellwire.now()).total_seconds())
        bellwire.register("ana", ana.phone)  # A device that is not seen for months is pruned.
        before = len(ana.list_push_titles())
        ana.send_notification("comment")
        ana.run_until(end, -30)
        assert len(ana.list_push_titles()) == before
        ana.run_until(end, 1)
        assert len(ana.list_push_titles()) == before + 1
        ana.run_until(end, 45 * 60)  # After a fold it is 02:15 again.
        ana.send_notification("comment")
        assert len(ana.list_push_titles()) == before + 2


def test_urgent_exempt_reminder_and_timer_pushes_bypass_quiet_hours(bellwire, ana, quiet_hours_end):
    for type in ("comment", "receipt", "alarm", "ride"):
        ana.send_notification(type)
    for kind in ("reminder", "timer"):
        ana.create_entry(kind=kind, title=kind, **{"in": "1m"})
    bellwire.run(61)
    assert ana.list_push_titles() == ["alarm", "reminder", "ride", "timer"]


def test_job_runs_despite_quiet_hours_and_mutes(bellwire, ana, quiet_hours_end):
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        ana.apply_config(f'[jobs.backup]\nurl = "http://127.0.0.1:{server.server_port}/"')
        ana.update_settings(muted={"*": ["inbox", "push", "webhook"]})
        entry = ana.create_entry(kind="job", job={"name": "backup"}, **{"in": "1m"})
        bellwire.run(61)
        until(lambda: ana.get_json(f"schedule/{entry['id']}/firings")[0]["outcome"] == "succeeded")
    assert (len(calls), ana.list_push_titles()) == (1, [])


def test_deferred_push_is_skipped_if_expired_cancelled_read_or_replaced(bellwire, ana, quiet_hours_end):
    stale = {
        "expired": ana.send_notification("comment", ", expires_at => bellwire.now() + interval '7 hours'"),
        "cancelled": ana.send_notification("comment", ", subject => 'a'"),
        "read": ana.send_notification("comment", ", subject => 'b'"),
        "replaced": ana.send_notification("comment", ", subject => 'c'"),
    }
    ana.send_notification("comment", ", expires_at => bellwire.now() + interval '9 hours'", "lasting")
    ana.run_until(ana.get_next_time(2))
    bellwire.sql("select bellwire.cancel('ana', 'a'), bellwire.mark_read('ana', 'b')")
    ana.send_notification("comment", ", subject => 'c'", "newer")
    ana.run_until(quiet_hours_end, 60)
    assert ana.list_push_titles() == ["lasting", "newer"]
    for reason, id in stale.items():
        assert ana.explain_channel(id).startswith("Not sent") and reason in ana.explain_channel(id)


def test_deferred_retry_is_not_dead_lettered_for_age(bellwire, ana, quiet_hours_end):
    ana.update_settings(quiet_hours=NIGHT | {"start": "23:05"})
    bellwire.fail("UNAVAILABLE", times=None)
    id = ana.send_notification("comment")
    assert "failed" in ana.explain_channel(id)
    ana.run_until(quiet_hours_end, -30)
    assert "quiet hours end" in ana.explain_channel(id)
    ana.run_until(quiet_hours_end, 1)
    assert "The next is due" in ana.explain_channel(id)
    bellwire.recover()
    bellwire.run(301)
    assert ana.list_push_titles() == ["comment"]


@pytest.mark.parametrize("change", [{"quiet_hours": None}, {"time_zone": "Europe/London"}])
def test_leaving_quiet_hours_sends_deferred_push(bellwire, ana, quiet_hours_end, change):
    bellwire.register("ben")
    bellwire.api("ben").patch("/v1/me", json={"time_zone": "Asia/Tokyo", "quiet_hours": NIGHT})
    ana.send_notification("comment", user="ben")
    ana.send_notification("comment", ", send_at => bellwire.now() + interval '1 hour'", "scheduled")
    ana.send_notification("comment")
    ana.update_settings(**change)
    bellwire.wait_for_pushes(1)
    bellwire.settle()
    assert ana.list_push_titles() == [push.title for push in bellwire.pushes()] == ["comment"]


def test_shortening_quiet_hours_reschedules_deferred_push(bellwire, ana, quiet_hours_end):
    ana.send_notification("comment")
    ana.update_settings(quiet_hours=NIGHT | {"end": "23:30"})
    bellwire.run(25 * 60)
    assert ana.list_push_titles() == []
    bellwire.run(5 * 60)
    assert ana.list_push_titles() == ["comment"]
