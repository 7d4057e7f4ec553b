"""The demo's entry point: runs each step on a temporary stack with the trips example."""

import json
import time
from tempfile import TemporaryDirectory

from bellwire_cli.demo import output, schedule, steps
from bellwire_cli.demo.example import run_trips_app
from bellwire_emulators.stack import run_stack
from bellwire_emulators.testing import Bellwire


def run_demo(keep_running: bool) -> None:
    output.print_heading("Bellwire: from a row change to a push")
    output.console.print("Starting Postgres, the four functions, and emulators of Google Cloud and FCM...")
    with (
        TemporaryDirectory(prefix="bellwire-demo-") as data_dir,
        run_stack(data_dir) as stack,
        Bellwire(stack) as bellwire,
        run_trips_app(bellwire),
    ):
        if keep_running:
            output.print_heading(
                f"Open {stack.emulator_url} to watch it on a phone, and to try it afterwards.\n"
            )
        output.console.print("The app scans travel reels. A trigger on its imports calls bellwire.notify().")
        steps.seed_data(bellwire)
        for run_step in (*steps.STEPS, *schedule.STEPS):
            run_step(bellwire)
        if keep_running:
            _seed_playground(bellwire)
            _print_example_commands(bellwire)
            _follow_pushes(bellwire)
        else:
            output.print_heading("All checks passed. For your own app: bellwire init, then bellwire dev.")


def _seed_playground(bellwire: Bellwire) -> None:
    """Dismiss the alerts, then add a second device, an upcoming reminder and new pushes."""
    api = bellwire.api(steps.USER_ID)
    for alert in api.get("/v1/schedule/alerts").json():
        api.post(f"/v1/schedule/{alert['entry_id']}/done").raise_for_status()
    bellwire.register(steps.USER_ID, platform="android")
    daily = {"at": "8pm", "time_zone": schedule.TIMEZONE, "repeat": {"kind": "daily"}}
    api.post("/v1/schedule", json={"kind": "reminder", "title": "Plan tomorrow", **daily}).raise_for_status()
    bellwire.sql("update imports set status = 'ready' where id = 2")
    bellwire.settle()
    welcome = {
        "title": "Welcome to Bellwire",
        "body": "Tap a push to follow its link.",
        "link": "/app/reminders",
    }
    bellwire.sql(
        "select bellwire.notify(:user, 'message', :data)", user=steps.USER_ID, data=json.dumps(welcome)
    )
    bellwire.settle()


def _print_example_commands(bellwire: Bellwire) -> None:
    stack = bellwire.stack
    curl = f"curl -H 'Authorization: Bearer {stack.service_key}'"
    user_curl = f"{curl} -H 'Bellwire-User: {steps.USER_ID}'"
    post_options = "-H 'Content-Type: application/json' -d"
    timer = json.dumps({"kind": "timer", "title": "Stretch", "in": "3s"})
    message = json.dumps({"user_ids": [steps.USER_ID], "type": "message", "data": {"title": "Hello"}})
    output.print_heading(f"Try it: open {stack.emulator_url}")
    output.console.print("Or use another terminal. Pushes appear here until Ctrl-C.")
    output.print_command(
        "Finish a scan", f"psql {stack.database_url} -c \"update imports set status = 'ready' where id = 3\""
    )
    output.print_command("Send over HTTP", f"{curl} {post_options} '{message}' {stack.api_url}/v1/send")
    output.print_command("Set a timer", f"{user_curl} {post_options} '{timer}' {stack.api_url}/v1/schedule")
    output.print_command("Read the inbox", f"{user_curl} {stack.api_url}/v1/notifications")
    output.print_command("Browse the API", f"{stack.api_url}/docs")


def _follow_pushes(bellwire: Bellwire) -> None:
    printed_count = len(bellwire.pushes())
    while True:
        time.sleep(0.2)
        pushes = bellwire.pushes()
        for push in pushes[printed_count:]:
            if push.title:  # A badge-only push has no title.
                output.print_push(push)
        printed_count = len(pushes)
