"""A clock that runs at the real rate with an adjustable offset."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta


class VirtualClock:
    def __init__(self) -> None:
        self.offset = timedelta()
        self._offset_changed = asyncio.Event()

    def now(self) -> datetime:
        return datetime.now(UTC) + self.offset

    def set_offset(self, offset: timedelta) -> None:
        self.offset = offset
        self._offset_changed.set()
        self._offset_changed = asyncio.Event()

    async def sleep_until(self, target_time: datetime) -> None:
        """Wait until `now()` reaches `target_time`, whether time elapses or the offset changes."""
        while (remaining_seconds := (target_time - self.now()).total_seconds()) > 0:
            with suppress(TimeoutError):
                # Recheck every second: timers pause during system suspend, and long timers can fire late.
                async with asyncio.timeout(min(remaining_seconds, 1)):
                    await self._offset_changed.wait()
