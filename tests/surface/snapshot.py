"""Comparison of generated text with a committed file.

To accept an intended change, run `UPDATE_SNAPSHOTS=1 pytest tests/surface` and review the diff.
"""

import difflib
import os
from pathlib import Path

import pytest

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")


def assert_matches_snapshot(actual: str, path: Path, *, allow_update: bool = True) -> None:
    """Fail with a diff unless `path` contains `actual`. With UPDATE_SNAPSHOTS=1, write `path` first."""
    __tracebackhide__ = True
    if allow_update and os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(actual, encoding="utf-8")
    expected = path.read_text(encoding="utf-8")
    if actual != expected:
        diff = difflib.unified_diff(expected.splitlines(True), actual.splitlines(True), str(path), "actual")
        advice = "If the change is intended, run `UPDATE_SNAPSHOTS=1 pytest tests/surface`."
        pytest.fail(f"{path.name} differs. {advice}\n{''.join(diff)}", pytrace=False)
