"""SES's quotas and message ids, and the request validation of its emulator."""

from base64 import b64encode

import pytest

from bellwire.operations.explain import ExplainQuery, explain_notifications
from bellwire.providers.ses import SesProvider


def enqueue_emails(db, count, priority="normal"):
    db.configure(types={"invoice": {"title": "Invoice", "channels": ["email"], "priority": priority}})
    numbers = f"from generate_series(1, {count}) n"
    db.sql(f"insert into bellwire.users (user_id, email) select n, n || '@example.com' {numbers}")
    db.sql(f"select bellwire.notify(n, 'invoice') {numbers}")


def inject_fault(emulator, error):
    emulator.delete("/mail/faults")
    emulator.post("/mail/faults", json={"error": error, "times": None}).raise_for_status()


def count_attempts(db):
    return db.value("select sum(attempts) from bellwire.outbox")


@pytest.mark.parametrize("priority", ["urgent", "normal", "bulk"])
def test_daily_quota_pauses_queue_until_it_has_capacity(db, emulator, workers, priority):
    worker = workers[f"email.{priority}"]
    enqueue_emails(db, 20, priority)
    inject_fault(emulator, "DAILY_QUOTA_EXCEEDED")
    worker.handle_wakeup()
    probe_count = count_attempts(db)
    assert 0 < probe_count <= SesProvider.max_in_flight
    db.advance(540)
    worker.handle_wakeup()
    assert count_attempts(db) == probe_count

    for _ in range(6):
        db.advance(4 * 3600)
        worker.handle_wakeup()
    assert db.outbox("status") == [("pending",)] * 20
    emulator.delete("/mail/faults")
    db.advance(700)
    worker.handle_wakeup()
    assert db.outbox("status") == [("sent",)] * 20
    assert len(emulator.get("/mail/messages").json()) == 20


@pytest.mark.parametrize(
    "error",
    ["DAILY_QUOTA_EXCEEDED", "LimitExceededException", "ThrottlingException", "TooManyRequestsException"],
)
def test_throttling_restarts_retry_period(db, emulator, workers, error):
    enqueue_emails(db, 1)
    statuses = []
    for fault in ("ServiceUnavailable", error, error, "ServiceUnavailable", "ServiceUnavailable"):
        inject_fault(emulator, fault)
        workers["email.normal"].handle_wakeup()
        statuses += db.outbox("status, attempts")
        db.advance(3700)
    assert statuses == [("pending", 1), ("pending", 2), ("pending", 3), ("pending", 4), ("failed", 5)]


def test_outage_opens_circuit_breaker(db, emulator, workers):
    enqueue_emails(db, 60)
    inject_fault(emulator, "ServiceUnavailable")
    workers["email.normal"].handle_wakeup()
    assert 20 <= count_attempts(db) < 20 + SesProvider.max_in_flight


def test_message_id_is_shown_by_explain_and_outcome_is_unchanged(db, emulator, workers):
    enqueue_emails(db, 1)
    workers["email.normal"].handle_wakeup()
    [mail] = emulator.get("/mail/messages").json()
    with db.engine.begin() as connection:
        [notification] = explain_notifications(connection, ExplainQuery(user_id="1")).notifications
    assert notification.channels[-1].text.endswith(f"The provider's message id is {mail['id']}.")
    assert db.outbox("status, outcomes") == [("sent", {"email": "sent"})]


@pytest.mark.parametrize(
    ("to", "body"), [("é@example.com", "Hi"), ("a@example.com", "x" * 999)], ids=["address", "line"]
)
def test_emulator_rejects_non_ascii_address_and_long_line(emulator, to, body):
    raw = f"From: news@example.com\r\nSubject: Hi\r\n\r\n{body}\r\n".encode()
    request = {
        "FromEmailAddress": "news@example.com",
        "Destination": {"ToAddresses": [to]},
        "Content": {"Raw": {"Data": b64encode(raw).decode()}},
    }
    response = emulator.post("/v2/email/outbound-emails", json=request)
    assert (response.status_code, response.headers["x-amzn-ErrorType"]) == (400, "BadRequestException")
