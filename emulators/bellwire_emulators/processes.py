"""Child processes that restart after a crash and never outlive their parent."""

import logging
import os
import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from bellwire.errors import BellwireError
from bellwire_emulators.local_resources import write_private_file

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.02
START_TIMEOUT_SECONDS = 90
STOP_TIMEOUT_SECONDS = 10
MIN_RESTART_INTERVAL_SECONDS = 1


@contextmanager
def run_on_process_death(*command: str) -> Iterator[None]:
    """Run `command` if this process dies inside the block, including by SIGKILL.

    A watchdog shell reads a pipe whose only writer is this process. The kernel closes the pipe on exit.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; "$@"', "sh", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


@contextmanager
def spawn_process(
    command: Sequence[str | Path], log_path: Path, stop_signal: signal.Signals, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` in a new process group, and send `stop_signal` to the group when the block exits."""
    with log_path.open("ab") as log_file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            **options,
        )
    with run_on_process_death("kill", "-s", stop_signal.name.removeprefix("SIG"), "--", f"-{process.pid}"):
        try:
            yield process
        finally:
            _signal_group(process, stop_signal)
            try:
                process.wait(STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                _signal_group(process, signal.SIGKILL)
                process.wait()


def _signal_group(process: subprocess.Popen[bytes], signal_number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a zombie group.
        os.killpg(process.pid, signal_number)


def read_log_tail(log_path: Path) -> str:
    lines = log_path.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return f"{lines[-1] if lines else 'no log output'} (see {log_path})"


class SupervisedProcess(ABC):
    """A process that a supervisor thread keeps running for the duration of a `with` block.

    `__enter__` does not wait for readiness, so that several processes can start concurrently.
    """

    def __init__(self, name: str, log_path: Path) -> None:
        self.name = name
        self.log_path = log_path
        self._stopping = threading.Event()
        self._startup_finished = threading.Event()
        self._was_ready = False
        self._start_error: Exception | None = None
        self._thread = threading.Thread(target=self._supervise_process, name=name, daemon=True)

    @abstractmethod
    def start_process(self) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """Start the process with `spawn_process`."""

    @abstractmethod
    def is_ready(self, process: subprocess.Popen[bytes]) -> bool:
        """Return whether `process` is serving requests. Polled until the process exits."""

    def __enter__(self) -> Self:
        write_private_file(self.log_path, "")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def wait_until_ready(self) -> None:
        if not self._startup_finished.wait(START_TIMEOUT_SECONDS):
            raise BellwireError(
                f"{self.name} did not start within {START_TIMEOUT_SECONDS} seconds. See {self.log_path}"
            )
        if not self._was_ready:
            raise BellwireError(
                f"{self.name} did not start: {self._start_error or read_log_tail(self.log_path)}"
            )

    def _supervise_process(self) -> None:
        while True:
            started_at = time.monotonic()
            try:
                self._run_once()
            except (OSError, BellwireError) as error:
                self._start_error = error
            self._startup_finished.set()
            if self._stopping.is_set() or not self._was_ready:
                return
            logger.warning("%s exited and is restarting. See %s", self.name, self.log_path)
            if self._stopping.wait(started_at + MIN_RESTART_INTERVAL_SECONDS - time.monotonic()):
                return

    def _run_once(self) -> None:
        with self.start_process() as process:
            while process.poll() is None and not self._stopping.wait(POLL_INTERVAL_SECONDS):
                if self.is_ready(process):
                    self._was_ready = True
                    self._startup_finished.set()
