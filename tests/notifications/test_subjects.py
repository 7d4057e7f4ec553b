import random

import pytest

from bellwire.channels.models import DeliveryDecision
from bellwire.operations import retention

HOUR_SECONDS = 3600


def claim_skip_reasons(db):
    return {delivery.id: delivery.skip_reason for delivery in db.get_repository().claim_batch(500)}


def test_newer_notification_replaces_older_and_is_unread(db):
    old_id = db.notify(title="old", subject="s")
    db.sql("select bellwire.mark_read('u1', 's')")
    new_id = db.notify(title="new", subject="s")
    other_user_id = db.notify("u2", subject="s")
    assert db.sql("select id, unread from bellwire.inbox where user_id = 'u1'") == [(new_id, True)]
    assert claim_skip_reasons(db) == {str(old_id): "replaced", str(new_id): None, str(other_user_id): None}


def test_scheduled_notification_replaces_visible_one_only_when_due(db):
    visible_id = db.notify(title="now", subject="s")
    db.notify(title="later", subject="s", wait=HOUR_SECONDS)
    assert (db.inbox(), claim_skip_reasons(db)) == (["now"], {str(visible_id): None})
    db.advance(HOUR_SECONDS)
    assert db.inbox() == ["later"]


def test_cancel_and_mark_read_skip_pending_deliveries(db):
    cancelled_id, read_id = db.notify(subject="a", wait=60), db.notify(subject="b", wait=60)
    db.sql("select bellwire.cancel('u1', 'a'), bellwire.mark_read('u1', 'b')")
    db.advance(60)
    assert claim_skip_reasons(db) == {str(cancelled_id): "cancelled", str(read_id): "read"}


def test_added_notifications_column_breaks_neither_inbox_nor_claim(db):
    old_id, read_id = db.notify(title="old", subject="a"), db.notify(title="read", subject="b")
    db.sql("alter table bellwire.notifications add column extra text default 'value'")
    new_id = db.notify(title="new", subject="a")
    db.sql("select bellwire.mark_read('u1', 'b')")
    assert db.sql("select id, unread from bellwire.inbox order by id") == [(read_id, False), (new_id, True)]
    assert claim_skip_reasons(db) == {str(old_id): "replaced", str(read_id): "read", str(new_id): None}


@pytest.mark.parametrize("seed", range(3))
def test_random_history_matches_reference_model(db, seed):
    choose, subjects = random.Random(seed).choice, ["a", "b", "c"]
    db.sql("insert into bellwire.maintenance_state (last_run_at) values (now())")
    visible, scheduled, hour = {}, {}, 0
    for step in range(80):
        subject, title = choose(subjects), str(step)
        match choose(["now", "later", "later", "cancel", "advance", "advance"]):
            case "now":
                db.notify(title=title, subject=subject)
                visible[subject] = title
                scheduled.pop(subject, None)
            case "later":
                hours = choose([1, 2, 3])
                db.notify(title=title, subject=subject, wait=hours * HOUR_SECONDS - 600)
                scheduled[subject] = (hour + hours, title)
            case "cancel":
                db.sql("select bellwire.cancel('u1', :subject)", subject=subject)
                visible.pop(subject, None)
                scheduled.pop(subject, None)
            case "advance":
                hour += 1
                db.advance(HOUR_SECONDS)
                visible |= {
                    name: scheduled.pop(name)[1] for name in list(scheduled) if scheduled[name][0] <= hour
                }
        if choose([True, False]):
            retention.flag_replaced_notifications(db.engine)
        assert sorted(db.inbox()) == sorted(visible.values())
        claimed = db.get_repository().claim_batch(500)
        assert all(
            (delivery.skip_reason is None) == (delivery.data[11:-2] in db.inbox()) for delivery in claimed
        )
        db.get_repository().save_results([(delivery, DeliveryDecision("skipped")) for delivery in claimed])
    assert db.value("select count(*) from bellwire.notifications where replaced") > 10
