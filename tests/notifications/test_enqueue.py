"""Equivalence of the scalar insert in notify() and the set-based enqueue_notifications()."""

import pytest

TYPES = {
    "inbox_only": {"title": "A", "channels": ["inbox"]},
    "push_only": {"title": "B", "channels": ["push"], "priority": "bulk"},
    "with_ttl": {
        "title": "C",
        "channels": ["inbox", "push", "webhook"],
        "webhook": {"url": "https://app.example/hook"},
        "push": {"ttl": "1h"},
    },
}
DELIVERY_COUNTS = {"message": 1, "inbox_only": 0, "push_only": 1, "with_ttl": 2}

# One statement, so that both functions see the same bellwire.now().
ENQUEUE_BOTH_SQL = """
with input as (
    select 'u' || n as user_id, type, jsonb_build_object('n', n) as data, cast(:subject as text) as subject,
           bellwire.now() + make_interval(secs => :delay_seconds) as due_at,
           bellwire.now() + make_interval(secs => :ttl_seconds) as expires_at
    from unnest(cast(:types as text[])) with ordinality as t (type, n)
)
select array(select bellwire.notify(user_id, type, data, null, subject, due_at, expires_at) from input),
       array(select id from bellwire.enqueue_notifications(array(
           select cast((user_id, type, data, subject, bellwire.hash_user_key(user_id, subject),
                        due_at, expires_at, null) as bellwire.new_notification) from input)))
"""
# Whole rows, so that a new column is compared too.
ROWS_SQL = """
select to_jsonb(n) - 'id', array(
    select to_jsonb(d) - 'notification_id' from bellwire.deliveries d
    where notification_id = n.id order by queue)
from bellwire.notifications n where id = any (cast(:ids as bigint[])) order by user_id
"""


@pytest.mark.parametrize(
    ("subject", "delay_seconds", "ttl_seconds"), [(None, 0, None), ("order:7", 600, None), ("order:7", 0, 60)]
)
def test_notify_and_enqueue_notifications_write_identical_rows(db, subject, delay_seconds, ttl_seconds):
    db.configure(types=TYPES)
    [(scalar_ids, set_ids)] = db.sql(
        ENQUEUE_BOTH_SQL,
        types=list(DELIVERY_COUNTS),
        subject=subject,
        delay_seconds=delay_seconds,
        ttl_seconds=ttl_seconds,
    )
    scalar_rows, set_rows = (db.sql(ROWS_SQL, ids=ids) for ids in (scalar_ids, set_ids))
    assert set(scalar_ids).isdisjoint(set_ids)
    assert set_rows == scalar_rows
    assert {row["type"]: len(deliveries) for row, deliveries in set_rows} == DELIVERY_COUNTS
