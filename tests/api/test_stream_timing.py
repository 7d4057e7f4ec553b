"""Stream heartbeats, lifetime and poll intervals, on an event loop with a virtual clock."""

import asyncio
import time
from itertools import pairwise
from selectors import SelectSelector

import pytest

from bellwire.app.commands.caller import Caller
from bellwire.app.commands.context import Context
from bellwire_functions.api.routes.stream import choose_lifetime_seconds, open_stream
from bellwire_functions.api.stream_broker import Listener, StreamBroker


class VirtualTimeSelector(SelectSelector):
    now = 0

    def select(self, timeout):
        self.now += timeout
        assert self.now < 3600, "The stream never ends"
        return super().select(0)


def create_virtual_time_loop():
    selector = VirtualTimeSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


def run_stream(*, token_seconds=None, event_interval_seconds=3600, client_read_seconds=3600):
    """Return the (time, chunk) pairs of the response body, and the time at which the response ended."""
    listener, written = Listener("alice"), []
    caller = Caller("alice", expires_at=token_seconds and time.time() + token_seconds)

    async def produce_events():
        while True:
            listener.enqueue_events(b"", 1)
            await asyncio.sleep(event_interval_seconds)

    async def send_message(message):
        now = asyncio.get_running_loop().time()
        if now > client_read_seconds:
            await asyncio.Event().wait()
        if message.get("body"):
            written.append((now, message["body"]))

    async def run_response():
        producer = asyncio.create_task(produce_events())
        response = await open_stream(
            listener, await choose_lifetime_seconds(Context(caller, get_engine=None))
        )
        await response({"type": "http", "method": "GET"}, asyncio.Event().wait, send_message)
        producer.cancel()
        return asyncio.get_running_loop().time()

    with asyncio.Runner(loop_factory=create_virtual_time_loop) as runner:
        return written, runner.run(run_response())


def test_idle_stream_sends_heartbeat_every_15_seconds():
    written, end = run_stream()
    first, *heartbeats = [body for _, body in written]
    times = [timestamp for timestamp, _ in written]

    assert first.startswith(b"event: unread")
    assert all(heartbeat.startswith(b":") and heartbeat.endswith(b"\n\n") for heartbeat in heartbeats)
    assert {round(later - earlier) for earlier, later in pairwise(times)} == {15}
    assert end - times[-1] <= 15


@pytest.mark.parametrize("event_interval_seconds", [3600, 1], ids=["idle", "busy"])
def test_stream_lifetime_is_jittered_between_four_and_five_minutes(event_interval_seconds):
    ends = {
        run_stream(token_seconds=3600, event_interval_seconds=event_interval_seconds)[1] for _ in range(3)
    }

    assert len(ends) == 3
    assert all(240 <= end < 300 for end in ends)


def test_stream_ends_by_token_expiry():
    assert 30 < run_stream(token_seconds=60, event_interval_seconds=1)[1] <= 60


def test_stalled_client_is_dropped_after_send_timeout():
    assert run_stream(client_read_seconds=20)[1] == pytest.approx(30 + 10)


def test_poller_slows_when_idle_and_speeds_up_on_event_or_new_listener(monkeypatch):
    poll_times, pending_frames = [], {}

    async def poll_feed(_function, _feed, users, new_users):
        poll_times.append(asyncio.get_running_loop().time())
        frames = pending_frames.copy()
        pending_frames.clear()
        return frames, dict.fromkeys(users | new_users, 0)

    async def run_broker():
        broker, clock = StreamBroker(None), asyncio.get_running_loop().time
        alice = broker.add_listener("alice")
        await alice.read_events()
        await asyncio.sleep(100)
        assert poll_times[1] - poll_times[0] == pytest.approx(0.1)
        assert poll_times[-1] - poll_times[-2] == pytest.approx(1)
        for max_latency_seconds in (1, 0.1):
            pending_frames["alice"], changed_at = b"event", clock()
            assert (await alice.read_events()).startswith(b"event")
            assert clock() - changed_at <= max_latency_seconds + 0.001
        await asyncio.sleep(100)
        await asyncio.sleep(poll_times[-1] + 1.2 - clock())
        added_at = clock()
        await broker.add_listener("bob").read_events()
        assert clock() - added_at < 0.01

    monkeypatch.setattr(asyncio, "to_thread", poll_feed)
    with asyncio.Runner(loop_factory=create_virtual_time_loop) as runner:
        runner.run(run_broker())


def test_stream_evicted_before_first_poll_ends_without_error():
    async def read_body():
        listener = Listener("alice")
        listener.evict()
        response = await open_stream(listener, 60)
        return response.status_code, b"".join([chunk async for chunk in response.body_iterator])

    assert asyncio.run(read_body()) == (200, b"")
