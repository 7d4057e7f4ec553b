"""The pass criteria of a scenario. Each check returns descriptions of its failures. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple


class Outcome(NamedTuple):
    """A row of `bellwire.outbox`."""

    label: str
    status: str
    error: str | None


@dataclass(frozen=True)
class Latencies:
    seconds: list[float]  # One per bystander operation. That of a lost operation is infinite.

    @property
    def lost_count(self) -> int:
        return self.seconds.count(inf)

    def get_percentile(self, percent: int) -> float:
        """Return the nearest-rank percentile, which is the maximum if `percent` is 100."""
        return sorted(self.seconds)[ceil(len(self.seconds) * percent / 100) - 1] if self.seconds else inf


def check_latencies(kind: str, latencies: Latencies, p99_limit_seconds: float) -> list[str]:
    if not latencies.seconds:
        return [f"No {kind} bystander was measured"]
    if latencies.lost_count:
        return [f"{latencies.lost_count:,} of {len(latencies.seconds):,} {kind} bystanders were lost"]
    if (p99 := latencies.get_percentile(99)) >= p99_limit_seconds:
        return [f"The p99 of {kind} bystanders is {p99:.2f} s; expected less than {p99_limit_seconds:g} s"]
    return []


def check_exactly_once(
    noun: str, actual: Iterable[str], expected: Collection[str], optional: Collection[str] = ()
) -> list[str]:
    """Require each of `expected` once in `actual`, each of `optional` at most once, and nothing else."""
    counts = Counter(actual)
    keys_by_failure = {
        "Missing": set(expected) - counts.keys(),
        "Duplicate": {key for key, count in counts.items() if count > 1},
        "Unexpected": counts.keys() - {*expected, *optional},
    }
    return [
        f"{failure} {noun}: {len(keys):,}, such as {min(keys)}"
        for failure, keys in keys_by_failure.items()
        if keys
    ]


def check_outcome(label: str, outcomes: list[Outcome], statuses: Collection[str]) -> list[str]:
    """Require one row for `label`, with one of `statuses` and, unless it was sent, a cause."""
    rows = [outcome for outcome in outcomes if outcome.label == label]
    if len(rows) != 1 or rows[0].status not in statuses:
        return [f"The deliveries of {label} are {rows}; expected one that is {' or '.join(statuses)}"]
    if rows[0].status != "sent" and not rows[0].error:
        return [f"The delivery of {label} is {rows[0].status} without a cause"]
    return []
