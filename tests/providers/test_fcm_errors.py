"""The FCM errors that identify one device's token, and those that could affect every device."""

import json

import pytest

from bellwire.channels.models import SendStatus
from bellwire.providers.fcm.errors import classify_error


@pytest.fixture
def send_pushes(db, workers):
    def notify_and_drain(*user_ids):
        for user_id in user_ids:
            db.notify(user_id)
        workers["push.normal"].handle_wakeup()

    return notify_and_drain


def inject_fault(emulator, token=None, error="SENDER_ID_MISMATCH"):
    emulator.post("/fcm/faults", json={"error": error, "times": None, "token": token}).raise_for_status()


def list_tokens(db):
    return [token for (token,) in db.sql("select token from bellwire.devices order by token")]


@pytest.mark.parametrize(
    ("message", "reason", "expected"),
    [
        ("APNs device token is disabled.", "", SendStatus.UNREGISTERED),
        ("APNS device token is invalid", "", SendStatus.UNREGISTERED),
        ("Request contains an invalid argument.", "BadDeviceToken", SendStatus.UNREGISTERED),
        ("Request contains an invalid argument.", "DeviceTokenNotForTopic", SendStatus.FAILED),
        ("Request contains an invalid argument.", "PayloadTooLarge", SendStatus.FAILED),
    ],
)
def test_apns_error_unregisters_only_when_it_names_the_token(message, reason, expected):
    body = json.dumps({"error": {"message": message, "details": [{"reason": reason}] if reason else []}})
    assert classify_error(400, body.encode(), 0).status is expected


@pytest.mark.parametrize("error", ["APNS_TOKEN_DISABLED", "APNS_TOKEN_INVALID", "SENDER_ID_MISMATCH"])
def test_rejected_token_beside_accepted_one_is_deleted(db, emulator, send_pushes, error):
    db.register("ana", "old", "ios")
    db.register("ana", "new", "ios")
    inject_fault(emulator, "old", error)
    send_pushes("ana")
    assert (list_tokens(db), db.outbox()) == (["new"], [("sent", None)])


def test_repeated_mismatch_after_success_for_another_user_deletes_device(db, emulator, send_pushes):
    db.register("ana", "foreign")
    db.register("ben", "valid")
    inject_fault(emulator, "foreign")
    send_pushes("ana")
    send_pushes("ben")
    assert list_tokens(db) == ["foreign", "valid"]
    send_pushes("ana")
    assert list_tokens(db) == ["valid"]
    assert db.outbox("status") == [("failed",), ("sent",), ("skipped",)]


def test_mismatch_for_every_token_deletes_no_device(db, emulator, send_pushes):
    for user_id in "abc":
        db.register(user_id, user_id)
    send_pushes(*"abc")
    inject_fault(emulator)
    for user_ids in ("a", "abc", "abc"):
        send_pushes(*user_ids)
    assert list_tokens(db) == list("abc")
    assert db.outbox("status") == [("sent",)] * 3 + [("failed",)] * 7


def test_mismatch_for_most_tokens_deletes_no_device(db, emulator, send_pushes):
    for user_id in "abcd":
        db.register(user_id, user_id)
    for token in "bcd":
        inject_fault(emulator, token)
    send_pushes(*"abcd")
    assert list_tokens(db) == list("abcd")
