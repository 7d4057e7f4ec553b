"""Latency from a timer's due time until FCM receives its push, through `bellwire dev`.

The timers are created through the API and fire one at a time, through Cloud Tasks, `tick` and `deliver`.
"""

import json
import statistics
import time
from datetime import datetime

import httpx

from benchmarks.harness.database import connect_database
from benchmarks.harness.fcm import RecordingServer, run_recording_server
from benchmarks.harness.processes import create_http_client, create_temp_directory
from benchmarks.harness.services import run_dev_stack
from benchmarks.report import Options, Table, format_number

WARMUP_COUNT = 3
TIMER_INTERVAL_SECONDS = 0.437  # Not a multiple of the 100 ms task resolution, so every phase is sampled.


def run_scenario(options: Options) -> Table:
    sample_count = options.select_size(200, quick=10)
    with (
        run_recording_server() as fcm,
        create_temp_directory() as directory,
        run_dev_stack(directory, "--fcm-url", fcm.url) as url,
        connect_database(url) as db,
    ):
        db.add_users(1)
        stack = json.loads((directory / "dev.json").read_text())
        with create_http_client(stack["api_url"]) as api:
            api.headers.update({"Authorization": f"Bearer {stack['service_key']}", "Bellwire-User": "user-0"})
            _measure_lateness_ms(api, fcm, WARMUP_COUNT)
            samples = _measure_lateness_ms(api, fcm, sample_count)
    percentiles = statistics.quantiles(samples, n=100, method="inclusive")
    rows = [
        {
            "Lateness": "min",
            "ms": format_number(min(samples)),
            **options.check_minimum(min(samples), 0, " ms"),
        },
        {"Lateness": "p50", "ms": format_number(percentiles[49])},
        {
            "Lateness": "p99",
            "ms": format_number(percentiles[98]),
            **options.check_maximum(percentiles[98], 250, " ms"),
        },
    ]
    return Table(rows, f"{sample_count} samples, with a maximum of {format_number(max(samples))} ms.")


def _measure_lateness_ms(api: httpx.Client, fcm: RecordingServer, sample_count: int) -> list[float]:
    due_times = {}
    for n in range(sample_count):
        timer = {"kind": "timer", "in": round(2 + sample_count / 20 + n * TIMER_INTERVAL_SECONDS, 3)}
        entry = api.post("/v1/schedule", json=timer).raise_for_status().json()
        due_times[entry["id"]] = datetime.fromisoformat(entry["due_at"]).timestamp()
    samples = []
    while due_times:
        push = fcm.requests.get(timeout=120)
        received_at = push.received_at + time.time() - time.perf_counter()
        samples.append(
            (received_at - due_times.pop(json.loads(push.body)["message"]["data"]["entry_id"])) * 1000
        )
    return samples
