"""Races between a profile update and a worker that defers a push for the previous quiet hours."""

from datetime import timedelta

import pytest

from bellwire.users import repository as users
from bellwire.users.repository import ProfileChanges

PROFILE_CHANGES = [{"quiet_hours": None}, {"time_zone": "Asia/Tokyo"}]


def update_profile(connection, **settings):
    users.update_profile(connection, "u1", ProfileChanges(**settings))


@pytest.fixture
def deferral_saver(db):
    """Claim a push during its user's quiet hours, and return a function that saves the deferral."""
    now = db.value("select bellwire.now() at time zone 'UTC'")
    quiet_hours = {"start": f"{now - timedelta(hours=1):%H:%M}", "end": f"{now + timedelta(hours=2):%H:%M}"}
    with db.engine.begin() as connection:
        update_profile(connection, time_zone="UTC", quiet_hours=quiet_hours)
    db.register("u1", "phone")
    db.notify()
    [push] = db.get_repository().claim_batch(1)
    assert push.decision.reason == "quiet hours"
    return lambda: db.get_repository().save_results([(push, push.decision)])


def test_deferral_without_profile_change_delays_push(db, deferral_saver):
    deferral_saver()
    assert db.get_repository().claim_batch(1) == []


@pytest.mark.parametrize("settings", PROFILE_CHANGES)
def test_profile_change_between_claim_and_deferral_releases_push(db, deferral_saver, settings):
    with db.engine.begin() as connection:
        update_profile(connection, **settings)
    deferral_saver()
    assert [push.decision for push in db.get_repository().claim_batch(1)] == [None]


@pytest.mark.parametrize("settings", PROFILE_CHANGES)
def test_profile_change_committed_after_deferral_releases_push(db, deferral_saver, settings):
    with db.engine.begin() as connection:
        update_profile(connection, **settings)
        deferral_saver()
    assert [push.decision for push in db.get_repository().claim_batch(1)] == [None]
