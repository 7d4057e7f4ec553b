"""Time from starting a function's process until its first operation completes.

Each function runs from the bundle, byte-compiled as in Google's build, with only the bundle's requirements.
"""

import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from bellwire_cli.bundle import build_archive
from bellwire_emulators.processes import spawn_process
from benchmarks.harness.database import Database, create_database
from benchmarks.harness.entries import add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.processes import (
    build_child_env,
    create_http_client,
    create_temp_directory,
    find_free_port,
    is_listening,
    wait_until,
)
from benchmarks.harness.services import Emulators, build_wakeup, run_emulators
from benchmarks.report import Options, Table, format_samples

SERVICE_KEY = "cold-start-" * 4
FIRST_OPERATIONS = {
    "api": "Stores a notification and publishes its wake-up",
    "deliver": "Sends a push",
    "tick": "Fires a reminder and publishes its wake-up",
    "relay": "Publishes the wake-up for a pending row",
}


def run_scenario(options: Options) -> Table:
    with (
        create_temp_directory() as directory,
        create_database() as database,
        run_emulators(database) as emulators,
    ):
        _install_bundle(directory)
        database.add_users(1)
        rounds = [
            [_measure_cold_start(name, directory, database, emulators) for name in FIRST_OPERATIONS]
            for _ in range(options.run_count)
        ]
    return Table(
        [
            {"Function": f"`{name}`", "First operation": operation, "Seconds": format_samples(seconds)}
            | options.check_maximum(statistics.median(seconds), 1.5, " s")
            for (name, operation), seconds in zip(
                FIRST_OPERATIONS.items(), zip(*rounds, strict=True), strict=True
            )
        ]
    )


def _install_bundle(directory: Path) -> None:
    (directory / "bundle.zip").write_bytes(build_archive())
    shutil.unpack_archive(directory / "bundle.zip", directory / "source")
    for command in (
        ["uv", "venv", "-q", "--python", sys.executable, "env"],
        ["uv", "pip", "install", "-q", "--compile-bytecode", "--python=env", "-r", "source/requirements.txt"],
        ["env/bin/python", "-m", "compileall", "-q", "source"],
    ):
        subprocess.run(command, cwd=directory, check=True)


def _measure_cold_start(name: str, directory: Path, database: Database, emulators: Emulators) -> float:
    database.execute_sql("select bellwire.forget_user('user-0')")
    database.add_users(1)
    if name == "tick":
        add_entries(database, plan_entries(1, get_future_wednesday()))
        database.execute_sql("update bellwire.entries set due_at = bellwire.now()")
    elif name != "api":
        database.insert_notifications(1, user_count=1)
    while not emulators.wakeup_sink.requests.empty():
        emulators.wakeup_sink.requests.get()

    def is_done() -> bool:
        return (
            database.count_deliveries("sent") == 1
            if name == "deliver"
            else not emulators.wakeup_sink.requests.empty()
        )

    started_at = time.perf_counter()
    with _start_function(name, directory, emulators) as client:
        _send_first_request(name, client)
        wait_until(is_done, f"the first operation of {name}", interval_seconds=0.002, timeout_seconds=30)
        return time.perf_counter() - started_at


@contextmanager
def _start_function(name: str, directory: Path, emulators: Emulators) -> Iterator[httpx.Client]:
    port = find_free_port()
    command = [
        f"{directory}/env/bin/functions-framework",
        f"--target={name}",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    overrides = {"BELLWIRE_SERVICE_KEY": SERVICE_KEY, "PYTHONPATH": "", "HOME": str(directory)}
    env, log_path = build_child_env(emulators.settings | overrides), directory / f"{name}.log"
    with (
        spawn_process(command, log_path, signal.SIGKILL, env=env, cwd=directory / "source") as process,
        create_http_client(f"http://127.0.0.1:{port}") as client,
    ):
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None, f"{name} to listen")
            yield client
        except Exception as error:
            error.add_note(f"Output of {name}:\n{log_path.read_text()[-3000:]}")
            raise


def _send_first_request(name: str, client: httpx.Client) -> None:
    if name == "api":
        body = {"user_ids": ["user-0"], "type": "message", "data": {"title": "Hello"}}
        client.post(
            "/v1/send", json=body, headers={"Authorization": f"Bearer {SERVICE_KEY}"}
        ).raise_for_status()
    elif name == "relay":
        with suppress(httpx.ReadTimeout):  # The relay responds only at the end of its run.
            client.post("/", timeout=httpx.Timeout(5, read=0.01))
    else:
        client.post("/", json=build_wakeup() if name == "deliver" else None).raise_for_status()
