"""The relay's interval in poll mode, on a virtual clock."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from bellwire.wakeups import relay
from bellwire.wakeups.pending_work import QueueHead


def test_poll_mode_slows_when_idle_and_speeds_up_after_delivery(monkeypatch):
    intervals, wakeups, now = [], MagicMock(), datetime.now(UTC)
    head = QueueHead("push.normal", now, 1, now, now)
    monkeypatch.setattr(
        relay, "time", SimpleNamespace(monotonic=lambda: sum(intervals), sleep=intervals.append)
    )
    monkeypatch.setattr(relay, "get_queue_heads", lambda _: [head] if len(intervals) == 200 else [])

    relay.RelaySession(MagicMock(), wakeups, deadline=200).run_poll_mode()

    wakeups.dispatch_wakeup.assert_called_once_with(head)
    assert [intervals[index] for index in (0, 199, 200, -1)] == pytest.approx([0.1, 1, 0.1, 1])
