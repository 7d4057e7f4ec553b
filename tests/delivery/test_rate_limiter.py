"""A provider's rate limit. The workers share only the database."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.support.fakes import FakeProvider, drain_queue

from bellwire.channels.models import SENT
from bellwire.channels.push import PushChannel
from bellwire.delivery.rate_limiter import MAX_DEBT_SECONDS, RateLimiter
from bellwire.delivery.retry import RELEASE_CLAIM
from bellwire.notifications.queues import QUEUES

RATE = 200


@pytest.fixture(autouse=True)
def users_with_two_devices(db):
    db.configure(types={"news": {"title": "News", "priority": "bulk"}})
    db.sql(
        "select bellwire.register_device(n, n || '-' || d, 'web') "
        "from generate_series(1, 150) n, generate_series(1, 2) d"
    )


def notify_users(db, type, user_count):
    db.sql(f"select bellwire.notify(n, :type) from generate_series(1, {user_count}) n", type=type)


def create_repository(db, queue_name, rates):
    limiter = RateLimiter(QUEUES[queue_name], PushChannel(), rates)
    return db.get_repository(queue_name, extra_hooks=[limiter]), limiter.limit_batch_size(1000)


def drain(db, queue_name, rate=RATE):
    repository, batch_size = create_repository(db, queue_name, {"fcm": rate})
    return drain_queue(repository, FakeProvider(lambda token: SENT), batch_size).addresses


def get_delays(db, queue_name, rates):
    """Claim a batch, and return each delivery's seconds between the claim and its earliest send."""
    repository, batch_size = create_repository(db, queue_name, rates)
    return [max(each.not_before - each.claim.started_at, 0) for each in repository.claim_batch(batch_size)]


def test_rate_applies_across_workers_and_counts_devices(db):
    notify_users(db, "news", 150)
    started_at = time.monotonic()
    with ThreadPoolExecutor(3) as executor:
        tokens_by_worker = list(executor.map(lambda _: drain(db, "push.bulk"), range(3)))
    assert time.monotonic() - started_at >= 298 / RATE  # The last user's two sends start together.
    tokens = [token for worker_tokens in tokens_by_worker for token in worker_tokens]
    assert len(tokens) == len(set(tokens)) == 300
    assert sum(map(bool, tokens_by_worker)) > 1


def test_bulk_waits_for_the_capacity_that_normal_pushes_reserved_up_to_a_limit(db):
    notify_users(db, "message", 100)
    notify_users(db, "news", 1)
    assert get_delays(db, "push.normal", {"fcm": 0.1}) == [0] * 100
    assert get_delays(db, "push.bulk", {"fcm": 0.1}) == [pytest.approx(MAX_DEBT_SECONDS, abs=2)]


def test_released_claim_refunds_its_reservation(db):
    notify_users(db, "news", 1)
    repository, batch_size = create_repository(db, "push.bulk", {"fcm": 2 / 3600})
    repository.save_results([(each, RELEASE_CLAIM) for each in repository.claim_batch(batch_size)])
    assert get_delays(db, "push.bulk", {"fcm": 2 / 3600}) == [pytest.approx(0, abs=60)]


def test_normal_pushes_are_sent_when_the_capacity_is_reserved_for_an_hour(db):
    notify_users(db, "news", 1)
    assert get_delays(db, "push.bulk", {"fcm": 2 / 3600})
    notify_users(db, "message", 150)
    assert len(drain(db, "push.normal", rate=2 / 3600)) == 300


def test_rate_of_one_provider_does_not_delay_the_devices_of_another(db):
    db.sql("insert into bellwire.rate_limits values ('fcm', now() + interval '1 hour')")
    db.sql("update bellwire.devices set provider = 'other' where user_id = '2'")
    notify_users(db, "news", 2)
    assert get_delays(db, "push.bulk", {"fcm": RATE}) == [pytest.approx(3600, abs=60), 0]
