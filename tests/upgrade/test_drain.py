"""The work that the release left unfinished, after the clock has run from Friday to Monday."""

import pytest
from tests.upgrade.release import RECORDED

RUN_SECONDS = 3 * 24 * 3600


@pytest.fixture(scope="module")
def drained(upgraded):
    upgraded.sql("""select bellwire.notify('digest', 'comment', '{"author": "Cy"}')""")
    upgraded.run(RUN_SECONDS)
    return upgraded


def list_entries(client, user_id):
    api = client.api(user_id)
    views = [api.get("/v1/schedule", params={"view": view}).json() for view in ("upcoming", "past")]
    return {entry["title"]: entry for entries in views for entry in entries}


def list_firings(client, user_id, title):
    entry_id = list_entries(client, user_id)[title]["id"]
    return client.api(user_id).get(f"/v1/schedule/{entry_id}/firings").json()[::-1]


def list_calls(receiver, user_id):
    return [call for call in receiver.calls if call["user_id"] == user_id]


def test_drain_leaves_nothing_pending_and_adds_no_dead_letter(drained):
    rows = drained.sql("select user_id, status from bellwire.outbox where status in ('pending', 'failed')")
    assert sorted(rows) == [
        (user_id, "failed") for user_id in ("email_failed", "failed", "rejected", "webhook_failed")
    ]


def test_drain_sends_each_outstanding_push_once_and_no_other(drained):
    pushes = [(push.token, push.title) for push in drained.pushes() if push.token != "repeats-phone"]
    assert sorted(pushes) == [
        ("broadcast-phone", "Pending"),
        ("digest-phone", "3 new comments"),
        ("jobs_merging-phone", "Newer"),
        ("jobs_merging-phone", "Older"),
        ("leased-phone", "Leased"),
        ("pending-phone", "Pending"),
        ("quiet_cleared-phone", "Deferred"),
        ("quiet_waiting-phone", "Deferred"),
        ("retrying-tablet", "Retrying"),
        ("snooze-phone", "Snoozed"),
        ("subjects-phone", "Scheduled"),
        ("timer-phone", "Tea"),
    ]


@pytest.mark.parametrize(
    ("user_id", "attempts", "expected_time"),
    [("leased", 2, "12:0"), ("retrying", 2, "12:3"), ("quiet_waiting", 1, "17:0"), ("digest", 1, "12:4")],
)
def test_delivery_keeps_its_attempt_count_and_due_time(drained, user_id, attempts, expected_time):
    """`expected_time` is the prefix of the UTC time of the send."""
    [row] = drained.sql(
        "select attempts, to_char(sent_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI') as sent_at"
        " from bellwire.outbox where user_id = :user_id and status = 'sent'",
        user_id=user_id,
    )
    assert row.attempts == attempts
    assert row.sent_at.startswith(f"2025-01-10 {expected_time}")


def test_scheduled_notifications_withdrawn_before_the_upgrade_are_skipped(drained):
    rows = drained.sql(
        "select subject, error from bellwire.outbox where user_id = 'subjects' and status = 'skipped'"
    )
    assert sorted(rows) == [("order:3", "replaced"), ("order:4", "cancelled"), ("order:5", "read")]


def test_open_digest_includes_the_item_added_after_the_upgrade(drained):
    [push] = drained.pushes("digest-phone")
    assert (push.title, push.body) == ("3 new comments", "Latest from Cy")


def test_delayed_email_is_the_only_one_sent(drained):
    assert [(mail.to, mail.subject) for mail in drained.mails()] == [("email@example.com", "Delayed")]


def test_webhook_retry_reuses_its_webhook_id(drained, receiver):
    [call] = list_calls(receiver, "webhook")
    assert (call["title"], call["webhook_id"]) == ("Retrying", RECORDED["last_webhook_ids"]["webhook"])


@pytest.mark.parametrize(
    ("kind", "status", "expected_times"),
    [
        ("daily", "scheduled", ["10T11:30", "11T11:30", "12T11:30", "13T11:30"]),
        ("weekdays", "scheduled", ["10T11:30", "13T11:30"]),
        ("weekly", "scheduled", ["10T11:30", "12T11:30"]),
        ("interval", "scheduled", ["10T11:30", "11T17:30", "12T23:30"]),
        ("cron", "scheduled", ["10T11:30", "11T11:30"]),
        ("rrule", "fired", ["10T11:30", "12T11:30"]),
    ],
)
def test_repeat_continues_its_series(drained, kind, status, expected_times):
    occurrences = [firing["occurrence_at"] for firing in list_firings(drained, "repeats", kind)]
    assert occurrences == [f"2025-01-{time}:00Z" for time in expected_times]
    assert list_entries(drained, "repeats")[kind]["status"] == status
    # The release sent the first occurrence.
    assert [push.title for push in drained.pushes("repeats-phone")].count(kind) == len(expected_times) - 1


def test_snoozed_alert_returns(drained):
    assert [alert["title"] for alert in drained.api("snooze").get("/v1/schedule/alerts").json()] == [
        "Snoozed"
    ]


def test_identical_job_runs_are_merged_into_one_call(drained, receiver):
    [call] = list_calls(receiver, "jobs_merging")
    assert call["job"] == {"name": "refresh", "args": {"depth": 1}}
    assert call["webhook_id"] == RECORDED["last_webhook_ids"]["jobs_merging"]
    outcomes = [list_firings(drained, "jobs_merging", title)[0]["outcome"] for title in ("Older", "Newer")]
    assert outcomes == ["merged", "succeeded"]


def test_prompt_is_called_and_reported(drained, receiver):
    assert [call["message"] for call in list_calls(receiver, "prompt")] == ["Summarise my day"]
    [firing] = list_firings(drained, "prompt", "Summarise my day")
    assert (firing["outcome"], firing["summary"]) == ("succeeded", "Done after the upgrade")
