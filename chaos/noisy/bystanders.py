"""The steady workload of the users whom a scenario must not affect."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from math import inf

from benchmarks.harness.processes import wait_until
from sqlalchemy import text

from chaos.noisy.checks import Latencies, check_exactly_once
from chaos.noisy.context import Context
from chaos.workload import Item

USER_IDS = [f"bystander-{n}" for n in range(100)]
OPERATIONS_PER_SECOND = {"push": 20, "webhook": 10, "timer": 5, "inbox": 10}
LOSS_TIMEOUT_SECONDS = 15  # From the end of the workload.
DUE_AT_SQL = text("select date_part('epoch', due_at) from bellwire.entries where id = :id")


class Bystanders:
    def __init__(self, context: Context, kinds: Sequence[str]) -> None:
        self._context = context
        self._prefix = f"bystander-{context.name}-"
        self._kinds = kinds
        # An operation starts at its scheduled time, so a blocked call counts against the calls behind it.
        # A timer starts at its due time.
        self._started_at = context.bystander_starts
        self._started_at.update({kind: {} for kind in kinds})
        self._responded_at: dict[str, float] = {}
        self._stop_event = threading.Event()

    @contextmanager
    def run_workload(self) -> Iterator[None]:
        with ThreadPoolExecutor(len(OPERATIONS_PER_SECOND)) as executor:
            futures = [executor.submit(self._run_operations, kind) for kind in self._kinds]
            try:
                yield
            finally:
                self._stop_event.set()
        for future in futures:
            future.result()

    def collect_latencies(self) -> dict[str, Latencies]:
        """Wait for the outstanding operations, and add any duplicate to the context's failures."""
        with suppress(TimeoutError):  # The result reports the lost operations.
            wait_until(
                lambda: not any(latencies.lost_count for latencies in self._compute_latencies().values()),
                "the bystanders",
                interval_seconds=0.1,
                timeout_seconds=LOSS_TIMEOUT_SECONDS,
            )
        environment = self._context.environment
        labels = [push.title for push in environment.fcm.accepted_pushes]
        labels += [request.label for request in environment.webhook_server.requests]
        labels = [label for label in labels if label.startswith(self._prefix)]
        self._context.failures += check_exactly_once("bystander deliveries", labels, (), optional=labels)
        return self._compute_latencies()

    def _compute_latencies(self) -> dict[str, Latencies]:
        environment = self._context.environment
        ended_at = {push.title: push.received_at for push in environment.fcm.accepted_pushes}
        ended_at |= environment.webhook_server.received_at | self._responded_at
        return {
            kind: Latencies([ended_at.get(label, inf) - start for label, start in started_at.items()])
            for kind, started_at in self._started_at.items()
        }

    def _run_operations(self, kind: str) -> None:
        first_at = time.time()
        for index in count():
            scheduled_at = first_at + index / OPERATIONS_PER_SECOND[kind]
            if self._stop_event.wait(scheduled_at - time.time()):
                return
            label = f"{self._prefix}{kind}-{index}"
            self._started_at[kind][label] = scheduled_at
            with self._context.record_errors():
                self._run_operation(kind, label, USER_IDS[index % len(USER_IDS)])

    def _run_operation(self, kind: str, label: str, user_id: str) -> None:
        context = self._context
        if kind == "inbox":
            context.call_api("GET", "/v1/notifications", user_id).raise_for_status()
            self._responded_at[label] = time.time()
        elif kind == "timer":
            body = {"kind": "timer", "in": "1s", "title": label}
            entry = context.call_api("POST", "/v1/schedule", user_id, body).raise_for_status().json()
            [(self._started_at[kind][label],)] = context.execute_sql(DUE_AT_SQL, id=int(entry["id"]))
        else:
            context.insert_notifications([Item(label, user_id, "note" if kind == "push" else "healthy_hook")])
