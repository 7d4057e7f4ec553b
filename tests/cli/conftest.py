"""A fixture that runs the `bellwire` command as a subprocess in an empty directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


class CommandRunner:
    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("BELLWIRE_")}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def start_process(self, *args, **env):
        process = subprocess.Popen(
            ["bellwire", *args],
            cwd=self.directory,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def run_successfully(self, *args, **env):
        process = self.start_process(*args, **env)
        stdout, stderr = process.communicate()
        assert (process.returncode, stderr) == (0, "")
        return stdout

    def run_expecting_error(self, *args, **env):
        """Assert exit status 1 and a single line on stderr, and return that line."""
        process = self.start_process(*args, **env)
        _, stderr = process.communicate()
        assert (process.returncode, len(stderr.splitlines())) == (1, 1), stderr
        return stderr

    def run_shell(self, script):
        return subprocess.run(
            ["sh", "-ec", script],
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout


@pytest.fixture
def cli(tmp_path):
    runner = CommandRunner(tmp_path)
    yield runner
    for process in runner.processes:
        with process:
            process.terminate()
