"""Mutants: copies of the `bellwire` package that each lack one safety check, to test the checker itself.

`checker.EXPECTED_VIOLATIONS` lists the invariants that each mutant must violate.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

import bellwire


class Patch(NamedTuple):
    path: str  # Relative to the `bellwire` package.
    replacements: dict[str, str]


MUTANTS: dict[str, Patch] = {
    # The claim query ignores unexpired leases.
    "lease": Patch(
        "delivery/repository.sql",
        {
            "bellwire.is_claimable(d) and cast(:ids": (
                "status = 'pending' and next_attempt_at <= bellwire.now() and cast(:ids"
            )
        },
    ),
    # A result is saved without checking the claim token.
    "fence": Patch(
        "delivery/repository.sql",
        {
            "and claim_token = cast((select updates from input)"
            " -> cast(notification_id as text) -> 0 as bigint)": ""
        },
    ),
    # The device lookup always returns the same user's devices.
    "owner": Patch(
        "delivery/repository.sql",
        {"get_recipient(u.user_id,": "get_recipient((select min(user_id) from bellwire.devices),"},
    ),
    # A job is resent after its lease expires, even with no attempts remaining.
    "attempts": Patch("channels/webhook.py", {"delivery.attempts > endpoint.attempts": "False"}),
    # The row lock, the version check and the key of `firings` each prevent a duplicate, so remove all three.
    "compare-and-set": Patch(
        "schedule/firing.sql",
        {
            "limit :limit for no key update skip locked\n) due": "limit :limit\n) due",
            " and e.version = m.version": "",
            "json_agg(fired) as text) from fired": (
                "json_agg(due) as text) from (select id as entry_id, occurrence_at from moved) due"
            ),
        },
    ),
}


def create_mutant(directory: Path, patch: Patch) -> Path:
    """Copy the `bellwire` package into `directory` and apply `patch`. Return the PYTHONPATH entry."""
    path = shutil.copytree(Path(bellwire.__file__).parent, directory / "bellwire") / patch.path
    source = path.read_text(encoding="utf-8")
    for old, new in patch.replacements.items():
        if source.count(old) != 1:
            raise LookupError(f"{patch.path} must contain {old!r} exactly once. Update chaos/mutants.py.")
        source = source.replace(old, new)
    path.write_text(source, encoding="utf-8")
    return directory
