"""Enforces a type's `limit`: the maximum number of notifications per user in a period."""

from typing import Any

import orjson
from sqlalchemy import Connection

from bellwire.channels.base import Channel
from bellwire.channels.models import Delivery, DeliveryDecision
from bellwire.db.queries import load_queries
from bellwire.delivery.hooks import RETRY_AFTER_LOCK
from bellwire.notifications.queues import Queue
from bellwire.notifications.reasons import Reason

SQL = load_queries(__file__)

SentTimes = dict[str, float]  # By notification id.


def apply_frequency_caps(db: Connection, queue: Queue, channel: Channel[Any], batch: list[Delivery]) -> None:
    """Count each delivery that is about to be sent, or skip it if its user has reached the limit."""
    limited = [
        (delivery, limit)
        for delivery in sorted(batch, key=lambda delivery: int(delivery.id))
        if not (delivery.decision or delivery.has_reached_target) and (limit := delivery.renderer.spec.limit)
    ]
    if not limited:
        return
    counters = lock_counters(db, queue, [delivery for delivery, _ in limited])
    for delivery, limit in limited:
        now, sent_times = delivery.claim.now, counters.get((delivery.user_id, delivery.type))
        if sent_times is None:
            delivery.decision = RETRY_AFTER_LOCK
            continue
        for expired_id in [id for id, sent_at in sent_times.items() if sent_at <= now - limit.per]:
            del sent_times[expired_id]
        # A retry is counted once, for as long as its earlier attempt is within the period.
        if len(sent_times.keys() - {delivery.id}) >= limit.count:
            delivery.decision = DeliveryDecision("skipped", Reason.CAPPED)
        elif channel.list_targets(delivery):
            sent_times[delivery.id] = now
    rows = [{"user_id": user, "type": type, "sent_times": times} for (user, type), times in counters.items()]
    db.execute(SQL["save_counters"], {"channel": queue.channel, "rows": orjson.dumps(rows).decode()})


def lock_counters(db: Connection, queue: Queue, batch: list[Delivery]) -> dict[tuple[str, str], SentTimes]:
    """Lock and return the counters by user and type, except those that another transaction holds."""
    keys = orjson.dumps([{"user_id": delivery.user_id, "type": delivery.type} for delivery in batch]).decode()
    parameters = {"channel": queue.channel, "keys": keys}
    db.execute(SQL["create_counters"], parameters)
    rows = orjson.loads(db.scalar(SQL["lock_counters"], parameters) or "[]")
    return {(user_id, type): sent_times for user_id, type, sent_times in rows}
