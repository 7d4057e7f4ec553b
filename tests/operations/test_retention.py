import pytest

from bellwire.channels.models import DeliveryDecision
from bellwire.config.settings import Settings
from bellwire.operations import retention

DAY_SECONDS = 86400


@pytest.fixture
def pruner(db, database_url):
    def prune_after_days(days, **options):
        db.advance(days * DAY_SECONDS)
        return retention.prune_expired_rows(
            db.engine, Settings(database_url=database_url), timeout_seconds=30, **options
        )

    return prune_after_days


def finish_deliveries(db, *statuses):
    claimed = sorted(db.get_repository().claim_batch(500), key=lambda delivery: int(delivery.id))
    db.get_repository().save_results(
        [(delivery, DeliveryDecision(status)) for delivery, status in zip(claimed, statuses, strict=True)]
    )


def test_prune_deletes_each_row_kind_after_its_retention_period(db, pruner):
    db.register("u1", "phone")
    for _ in range(4):
        db.notify()
    finish_deliveries(db, "sent", "skipped", "failed", "pending")
    assert pruner(6.9) == {}
    assert pruner(0.2) == {"sent": 1, "skipped": 1}
    assert pruner(22.8) == {}
    assert pruner(0.2) == {"failed": 1, "notifications": 3}
    assert pruner(240) == {"unseen": 3, "devices": 1}
    assert db.outbox() == [("pending", None)]


def test_dedupe_key_expires_after_thirty_days(db, pruner):
    first_id = db.notify(key="k")
    finish_deliveries(db, "sent")
    pruner(29.9)
    assert db.notify(key="k") == first_id
    pruner(0.2)
    assert db.notify(key="k") != first_id


def test_prune_cancellation_does_not_restore_cancelled_notification(db, pruner):
    db.notify(title="cancelled", subject="a", wait=90 * DAY_SECONDS)
    db.sql("select bellwire.mark_read('u1', 'a'), bellwire.cancel('u1', 'a')")
    db.notify(title="expected", subject="a", wait=90 * DAY_SECONDS)
    pruner(31)
    pruner(60)
    assert db.inbox() == ["expected"]
    assert db.value("select count(*) from bellwire.read_markers") == 0
    assert len(db.get_repository().claim_batch(10)) == 1


def test_prune_with_small_batch_size_deletes_all_expired_rows(db, pruner):
    for _ in range(10):
        db.notify()
    finish_deliveries(db, *["sent"] * 10)
    assert pruner(31, batch_size=3) == {"sent": 10, "notifications": 10}
