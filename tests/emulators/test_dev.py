"""`bellwire dev` as a subprocess: signals, restarts, data persistence and startup errors."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
from sqlalchemy import text

from bellwire.db.engine import create_database_engine
from bellwire_emulators.clock import is_emulated
from bellwire_emulators.testing import until


def build_command(directory, *options):
    return [
        sys.executable,
        "-m",
        "bellwire_cli",
        "dev",
        "--data-dir",
        directory / "data",
        "--port=0",
        *options,
    ]


@contextmanager
def run_dev(directory):
    dev_json = directory / "data/dev.json"
    stale_content = dev_json.read_text() if dev_json.exists() else None

    def read_new_dev_json():
        assert process.poll() is None
        with suppress(FileNotFoundError):
            return (content := dev_json.read_text()) != stale_content and json.loads(content)

    with subprocess.Popen(build_command(directory), cwd=directory) as process:
        try:
            yield process, until(read_new_dev_json, timeout=90)
        finally:
            process.terminate()


def get_startup_error(directory, *options):
    result = subprocess.run(
        build_command(directory, *options), cwd=directory, capture_output=True, text=True, timeout=90
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def filter_running(processes):
    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_running, processes))


def test_dev_on_each_stop_signal_ends_children_and_keeps_data(tmp_path):
    secrets = set()
    for previous_run_count, stop_signal in enumerate([signal.SIGINT, signal.SIGKILL, signal.SIGTERM]):
        with run_dev(tmp_path) as (process, stack):
            secrets.add((stack["service_key"], stack["webhook_secret"]))
            headers = {"Authorization": f"Bearer {stack['service_key']}", "Bellwire-User": "ada"}
            with httpx.Client(base_url=stack["api_url"], headers=headers, trust_env=False) as api:
                assert len(api.get("/v1/notifications").json()) == previous_run_count
                send_request = {"user_ids": ["ada"], "type": "message", "data": {"title": stop_signal.name}}
                assert api.post("/v1/send", json=send_request).status_code == 202
            children = psutil.Process(process.pid).children(recursive=True)
            assert set(stack["pids"].values()) < {child.pid for child in children}

            os.kill(stack["pids"]["tick"], signal.SIGSTOP)
            process.send_signal(stop_signal)
            assert process.wait(30) == (-stop_signal if stop_signal == signal.SIGKILL else 0)
            until(lambda children=children: not filter_running(children))
            assert (tmp_path / "data/dev.json").exists() == (stop_signal == signal.SIGKILL)
    assert len(secrets) == 1


def test_dev_with_locked_data_directory_fails_and_keeps_dev_json(bellwire_stack, tmp_path):
    assert "in use by another process" in get_startup_error(tmp_path, "--data-dir", bellwire_stack.data_dir)
    assert (bellwire_stack.data_dir / "dev.json").exists()


def test_dev_with_used_port_prints_single_line_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}: address already in use" in get_startup_error(tmp_path, f"--port={port}")


def test_dev_with_unmarked_schema_fails_without_marking_it(tmp_path, database_url, engine):
    assert "did not create" in get_startup_error(tmp_path, "--database-url", database_url)
    with engine.begin() as db:
        assert not is_emulated(db)


def test_dev_without_create_privilege_prints_single_line_error(tmp_path, empty_database_url):
    owner_engine = create_database_engine(empty_database_url)
    with owner_engine.begin() as db:
        db.execute(text("create role dev_guest login password 'guest'"))
    owner_engine.dispose()
    url = f"postgresql://dev_guest:guest@{empty_database_url.partition('@')[2]}"
    assert "permission denied" in get_startup_error(tmp_path, "--database-url", url)


def test_dev_with_function_startup_failure_prints_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("BELLWIRE_DATABASE_POOL_SIZE", "plenty")
    assert "BELLWIRE_DATABASE_POOL_SIZE" in get_startup_error(tmp_path)
