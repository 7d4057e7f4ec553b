"""The demo's scheduling steps: a timer, a recurring reminder, a job and a prompt."""

import json
import time
from datetime import datetime, timedelta
from typing import Any

from rich.text import Text

from bellwire.common.timezones import get_timezone
from bellwire_cli.demo import output
from bellwire_cli.demo.steps import USER_ID, check_equal, wait_for_push
from bellwire_emulators.testing import Bellwire

TIMEZONE = "Europe/Lisbon"
HOUR_SECONDS = 3600


def show_timer(bellwire: Bellwire) -> None:
    output.print_heading("5. A timer fires in real time")
    initial_push_count = len(bellwire.pushes())
    timer = create_entry(bellwire, {"kind": "timer", "title": "Tea", "in": "2s"})
    push = wait_for_push(bellwire, initial_push_count)
    check_equal("the push's entry_id", push.data.get("entry_id"), timer["id"])
    delay_seconds = (
        get_acceptance_times(bellwire)[initial_push_count] - datetime.fromisoformat(timer["due_at"])
    ).total_seconds()
    check_equal("whether the timer fired early", delay_seconds < 0, False)
    output.print_push(push, f"{delay_seconds * 1000:.0f} ms after its time")
    bellwire.settle()


def show_weekday_reminder(bellwire: Bellwire) -> None:
    output.print_heading("6. A weekday reminder, with the clock advanced by a week")
    initial_push_count = len(bellwire.pushes())
    every_weekday = {"at": "9am", "time_zone": TIMEZONE, "repeat": {"kind": "weekdays"}}
    reminder = create_entry(bellwire, {"kind": "reminder", "title": "Practise Japanese", **every_weekday})
    started_at = time.perf_counter()
    # Stop well before the sixth occurrence, so that a DST transition cannot add or remove one.
    end_time = datetime.fromisoformat(reminder["due_at"]) + timedelta(days=6.5)
    bellwire.run((end_time - bellwire.now()).total_seconds())
    elapsed_seconds = time.perf_counter() - started_at
    push_times = [
        instant.astimezone(get_timezone(TIMEZONE))
        for instant in get_acceptance_times(bellwire)[initial_push_count:]
    ]
    actual = sorted((push_time.isoweekday(), f"{push_time:%H:%M}") for push_time in push_times)
    check_equal("the days and times of the pushes", actual, [(day, "09:00") for day in range(1, 6)])
    output.print_row(
        "phone",
        ", ".join(f"{push_time:%a %H:%M}" for push_time in push_times)
        + f" (the week took {elapsed_seconds:.1f} s)",
    )
    bellwire.api(USER_ID).post(f"/v1/schedule/{reminder['id']}/cancel").raise_for_status()
    bellwire.settle()  # The cancellation sends a badge update, which the next step must not count.


def show_job_and_prompt(bellwire: Bellwire) -> None:
    output.print_heading("7. A job and a prompt call the app, and its replies become alerts")
    job = {"name": "rescan", "args": {"trip_id": 2}}
    entry = {"kind": "job", "title": "Retry failed reels", "in": "1h", "job": job}
    run_job_entry(bellwire, entry, "Lisbon: 1 reel queued for another scan", "the app changed its table")
    [row] = bellwire.sql("select status from imports where id = 2")
    check_equal("the failed import", row.status, "queued")

    entry = {"kind": "prompt", "message": "How is Tokyo coming along?", "in": "1h"}
    run_job_entry(
        bellwire, entry, "Tokyo: 1 to review, 1 waiting, 0 failed.", "counted in SQL; no model is called"
    )


STEPS = (show_timer, show_weekday_reminder, show_job_and_prompt)


def create_entry(bellwire: Bellwire, entry: dict[str, Any]) -> dict[str, Any]:
    output.print_row("app", Text(f"POST /v1/schedule {json.dumps(entry)}", "cyan"))
    response = bellwire.api(USER_ID).post("/v1/schedule", json=entry)
    check_equal(f"the status of {response.text}", response.status_code, 201)
    created: dict[str, Any] = response.json()
    output.print_row("api", created["summary"])
    return created


def run_job_entry(bellwire: Bellwire, entry: dict[str, Any], expected_body: str, caption: str) -> None:
    initial_push_count = len(bellwire.pushes())
    create_entry(bellwire, entry)
    bellwire.run(HOUR_SECONDS)
    pushes = bellwire.pushes()[initial_push_count:]
    check_equal(f"the {entry['kind']}'s report", [push.body for push in pushes], [expected_body])
    output.print_push(pushes[0], caption)


def get_acceptance_times(bellwire: Bellwire) -> list[datetime]:
    """Return the business-clock time at which FCM accepted each push."""
    messages = bellwire.emulator.get("/fcm/messages").json()
    return [datetime.fromisoformat(message["accepted_at"]) for message in messages]
