"""One example for each rule that depends on the channel, or on another rule."""

import pytest
from sqlalchemy import text
from tests.rules.conftest import USER
from tests.rules.model import DAY

from bellwire.channels.push import BadgeUpdate
from bellwire.schedule import entries
from bellwire.schedule.models import NewEntry

WEBHOOK = {"url": "http://127.0.0.1:1"}


def test_webhook_ignores_mutes_quiet_hours_and_reads(system):
    system.update_profile(muted={"*": ["webhook"], "plain": ["webhook"]}, muted_subjects=["a"])
    system.set_quiet_hours(True)
    system.advance(180)
    system.notify(1, "plain", subject="a")
    assert system.drain("webhook", "retry") == [(1,)]
    system.mark_read([1])
    system.mark_subject_read("a")
    system.advance(1)
    assert system.drain("webhook") == [(1,)]


@pytest.mark.parametrize("result", ["retry", "failed"])
def test_email_without_a_delay_is_sent_after_the_item_is_read(system, result):
    system.notify(1, "invoice")
    system.drain("email", result)
    system.mark_read([1])
    system.advance(1)
    system.replay()
    assert system.drain("email") == [(1,)]


def test_push_ttl_does_not_expire_the_fallback_email(system):
    system.notify(1, "mention")
    system.advance(30)
    assert (system.drain("push"), system.drain("email")) == ([], [(1,)])


def test_seen_item_is_pushed_but_not_mailed(system):
    system.notify(1, "mention")
    system.mark_seen()
    assert system.drain("push") == [(1,)]
    system.advance(30)
    assert system.drain("email") == []
    assert sorted(system.db.outbox()) == [("sent", None), ("skipped", "read")]


@pytest.mark.parametrize("is_ended_early", [False, True])
def test_fallback_delay_counts_from_the_push_after_quiet_hours(system, is_ended_early):
    system.set_quiet_hours(True)
    system.advance(180)
    system.notify(1, "mention", lifetime=DAY)
    for minutes in (0, 60):
        system.advance(minutes)
        assert (system.drain("push"), system.drain("email")) == ([], [])
    system.set_quiet_hours(False) if is_ended_early else system.advance(7 * 60)
    assert (system.drain("email"), system.drain("push")) == ([], [(1,)])
    system.advance(29)
    assert system.drain("email") == []
    system.advance(1)
    assert system.drain("email") == [(1,)]


@pytest.mark.parametrize(("is_digest_opened", "mailed"), [(True, []), (False, [(1,), (2,)])])
def test_opening_a_digest_reads_all_its_items_and_opening_an_item_only_itself(
    system, is_digest_opened, mailed
):
    for label in (1, 2, 3):
        system.notify(label, "comment")
    system.advance(20)
    assert system.drain("push") == [(1, 2, 3)]
    system.mark_id_read(
        system.providers["push"].messages[-1].data["id"] if is_digest_opened else system.ids[3]
    )
    system.advance(30)
    assert system.drain("email") == mailed


@pytest.mark.parametrize("result", ["retry", "failed"])
def test_retention_keeps_the_items_of_an_unsent_digest(system, result):
    for label in (1, 2):
        system.notify(label, "comment")
    system.advance(20)
    system.drain("push", result)
    system.advance(29 * DAY)
    system.prune()
    system.replay()
    assert system.drain("push") == [(1, 2)]
    system.advance(30)
    system.drain("email")
    system.advance(91 * DAY)
    for _ in range(2):
        system.prune()
    assert system.db.value("select count(*) from bellwire.notifications") == 0


def test_dedupe_key_is_per_type_and_lasts_thirty_days_while_the_item_stays(system):
    first = system.notify(1, "plain", key="42")
    assert system.notify(2, "invoice", key="42") != first
    system.advance(30 * DAY - 1)
    assert system.notify(3, "plain", key="42") == first
    system.advance(1)
    system.notify(4, "plain", key="42")
    assert system.list_inbox() == [(1, True), (2, True), (4, True)]
    assert system.drain("push") == [(1,), (4,)]


@pytest.mark.parametrize(("seen_days", "unseen_days"), [(30, 90), (5, 40), (60, 200)])
def test_unseen_item_stays_longer_than_a_seen_one(system, seen_days, unseen_days):
    if seen_days != 30:
        system.settings.keep_inbox_days, system.settings.keep_unseen_days = seen_days, unseen_days
    for label in (1, 2, 3):
        system.notify(label, "plain")
    for channel in ("push", "webhook"):
        system.drain(channel)
    system.mark_read([1])

    def list_inbox_at(day, minutes):
        system.set_time(20 * 60 + day * DAY + minutes)
        system.prune()
        return system.list_inbox()

    assert list_inbox_at(seen_days, -1) == [(1, False), (2, True), (3, True)]
    assert list_inbox_at(seen_days, 1) == [(2, True), (3, True)]
    system.mark_read([2])
    assert list_inbox_at(unseen_days, -1) == [(2, False), (3, True)]
    assert list_inbox_at(unseen_days, 1) == []
    assert system.db.value("select count(*) from bellwire.notifications") == 0


@pytest.mark.parametrize("event", ["cancel", "mute", "expiry", "late read"])
def test_badge_follows_the_unread_count(system, event):
    system.db.register(USER, "phone", "ios")
    system.notify(1, "plain", subject="a")
    for channel in ("push", "webhook"):
        system.drain(channel)
    messages = system.providers["push"].messages
    assert messages[-1].badge == 1
    if event == "cancel":
        system.cancel("a")
    elif event == "mute":
        system.update_profile(muted={"plain": ["inbox"]})
    else:
        system.advance((91 if event == "expiry" else 8) * DAY)
        system.prune()
        system.prune() if event == "expiry" else system.mark_read([1])
    system.drain("push")
    assert messages[1:] == [BadgeUpdate(0)]


@pytest.mark.parametrize("event", ["cancel", "read subject", "read item"])
@pytest.mark.parametrize("is_first_item_read", [False, True])
def test_badge_is_updated_when_an_unpushed_item_replaced_a_counted_one(system, event, is_first_item_read):
    system.db.register(USER, "phone", "ios")
    system.notify(1, "plain", subject="a")
    system.drain("push")
    if is_first_item_read:
        system.mark_subject_read("a")
        system.drain("push")
    for label in (2, 3):
        system.advance(1)
        system.notify(label, "plain", subject="a")
    if event == "cancel":
        system.cancel("a")
    elif event == "read subject":
        system.mark_subject_read("a")
    else:
        system.mark_read([3])
    system.drain("push")
    assert system.providers["push"].messages[1:] == [BadgeUpdate(0)]


@pytest.mark.parametrize(
    ("activity", "is_kept"), [("sent", True), ("failed", False), ("entry", True), ("scheduled", True)]
)
def test_old_device_is_kept_while_it_is_used_or_needed(system, activity, is_kept):
    system.advance(200 * DAY)
    if activity == "entry":
        system.db.sql(
            """insert into bellwire.entries (user_id, kind, title, source, series, due_at, tzdata)
               values (:user, 'reminder', 't', 'api', '-', '2099-01-01Z', '-')""",
            user=USER,
        )
    elif activity == "scheduled":
        system.notify(1, "plain", delay=100 * DAY)
    else:
        system.notify(1, "plain")
        system.drain("push", activity)
    system.advance(71 * DAY)
    system.prune()
    assert system.db.value("select count(*) from bellwire.devices") == is_kept


def test_retention_of_a_cancelled_entry_counts_from_the_cancellation(system):
    with system.db.engine.begin() as db:
        entry = entries.create_entry(db, USER, NewEntry(title="private", at="2099-01-01 09:00"))
        entries.cancel_entry(db, USER, entry.id)
    for days, entry_count in [(89, 1), (2, 0)]:
        system.advance(days * DAY)
        system.prune()
        assert system.db.value("select count(*) from bellwire.entries") == entry_count


def test_single_attempt_call_is_replayed_only_by_its_id(system):
    table = {"title": "t", "channels": ["webhook"], "webhook": WEBHOOK | {"attempts": 1}}
    system.db.configure(types={"charge": table})
    id = system.notify(1, "charge")
    system.drain("webhook", "failed")
    result = system.replay()
    assert (result.replayed, result.skipped) == (0, {"single attempt": 1})
    assert system.replay(ids=[id]).replayed == 1
    assert system.drain("webhook") == [(1,)]


@pytest.mark.parametrize("subject", [None, "a"])
def test_retention_keeps_an_unseen_item_whose_duplicate_it_deletes(system, subject):
    system.db.configure(types={"note": {"title": "t", "channels": ["inbox"]}})
    query = text("""select bellwire.notify(cast(:user as text), 'note', '{"label": 1}', 'key', :subject)""")
    with system.db.engine.begin() as first, system.db.engine.begin() as second:
        for connection in (first, second):
            connection.execute(query, {"user": USER, "subject": subject})
    system.advance(31 * DAY)
    system.prune()
    assert system.list_inbox() == [(1, True)]
    assert system.db.value("select count(*) from bellwire.notifications") == 1
