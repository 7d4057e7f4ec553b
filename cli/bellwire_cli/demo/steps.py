"""The demo's push steps. Each changes the app's data, verifies the result, and prints it."""

import time

from rich.text import Text

from bellwire.errors import BellwireError
from bellwire_cli.demo import output
from bellwire_emulators.testing import Bellwire, Push

USER_ID = "ana"
LATEST_DELIVERY_QUERY = "select * from bellwire.outbox order by notification_id desc limit 1"


def seed_data(bellwire: Bellwire) -> None:
    bellwire.register(USER_ID, platform="ios")
    bellwire.sql("insert into trips (user_id, name) values (:user, 'Tokyo'), (:user, 'Lisbon')", user=USER_ID)
    bellwire.sql(
        """insert into imports (user_id, trip_id, source, status)
           values (:user, 1, 'reels.example/ramen', 'scanning'),
                  (:user, 2, 'reels.example/trams', 'scanning'),
                  (:user, 1, 'reels.example/shrines', 'scanning')""",
        user=USER_ID,
    )
    bellwire.settle()


def show_trigger_push(bellwire: Bellwire) -> None:
    output.print_heading("1. A row changes, and the push arrives")
    started_at = time.perf_counter()
    execute_statement(bellwire, "update imports set status = 'ready' where id = 1")
    push = wait_for_push(bellwire, index=0)
    elapsed_seconds = time.perf_counter() - started_at
    check_equal("the link", push.data.get("link"), "/trips/1/imports/1/review")
    output.print_push(push, f"in {elapsed_seconds * 1000:.0f} ms")
    bellwire.settle()


def show_retry(bellwire: Bellwire) -> None:
    output.print_heading("2. FCM is down, and nothing is lost")
    bellwire.fail("UNAVAILABLE")
    execute_statement(
        bellwire, "update imports set status = 'failed', error = '403 private reel'\nwhere id = 2"
    )
    bellwire.settle()
    [row] = bellwire.sql(LATEST_DELIVERY_QUERY)
    check_equal("the outbox after a failure", (row.status, row.attempts), ("pending", 1))
    retry_delay_seconds = (row.next_attempt_at - bellwire.now()).total_seconds()
    output.print_row("fcm", Text(row.error, "red"))
    output.print_row(
        "outbox", f"{row.status}, next attempt in {retry_delay_seconds:.0f} s; the demo advances the clock"
    )

    bellwire.run(retry_delay_seconds + 1)
    [row] = bellwire.sql(LATEST_DELIVERY_QUERY)
    check_equal("the outbox after the retry", (row.status, row.attempts), ("sent", 2))
    push = bellwire.pushes()[-1]
    check_equal("the push body", push.body, "That reel is private.")
    output.print_push(push, f"{row.status} on attempt {row.attempts}")


def show_rollback_and_deduplication(bellwire: Bellwire) -> None:
    output.print_heading("3. A rollback or a duplicate sends no push")
    statement = "update imports set status = 'ready' where id = 3"
    output.print_sql(f"begin; {statement}; rollback")
    with bellwire.engine.connect() as db:
        db.exec_driver_sql(statement)
        db.rollback()
    execute_statement(bellwire, "update imports set status = 'scanning' where id = 1")
    execute_statement(bellwire, "update imports set status = 'ready' where id = 1")
    bellwire.settle()
    check_equal("the push count", len(bellwire.pushes()), 2)
    output.print_row("phone", "no new push")


def show_inbox(bellwire: Bellwire) -> None:
    output.print_heading("4. The inbox keeps the details that stay off the lock screen")
    output.print_row("app", Text("GET /v1/notifications", "cyan"))
    items = bellwire.api(USER_ID).get("/v1/notifications").json()
    expected_bodies = ["reels.example/trams: 403 private reel", "reels.example/ramen"]
    check_equal("the inbox", [item["body"] for item in items], expected_bodies)
    for item in items:
        label = "read" if item["read"] else "unread"
        output.print_row(label, Text.assemble((item["title"], "bold"), "\n", item["body"]))


STEPS = (show_trigger_push, show_retry, show_rollback_and_deduplication, show_inbox)


def execute_statement(bellwire: Bellwire, statement: str) -> None:
    bellwire.sql(statement)
    output.print_sql(statement)


def wait_for_push(bellwire: Bellwire, index: int) -> Push:
    try:
        return bellwire.wait_for_pushes(index + 1)[index]
    except AssertionError as error:
        raise BellwireError(f"The demo failed: {error}") from None


def check_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BellwireError(f"The demo failed: {description} is {actual!r}, expected {expected!r}.")
