"""A mock FCM server that records accepted pushes and injects faults. nginx terminates HTTP/2 for it."""

import asyncio
import re
import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import orjson

from bellwire_emulators.fcm.faults import FAULT_RESPONSES
from bellwire_emulators.local_resources import LOOPBACK

REQUEST_HEAD_PATTERN = re.compile(
    rb"(?is)POST /v1/projects/([^/]+)/(?=.*content-length: (\d+))(?=.*authorization: Bearer ([\d.]+))"
    rb"(?=.*received-at: ([\d.]+))"
)
SUCCESS_BODY = b'{"name": "projects/chaos/messages/1"}'


class Push(NamedTuple):
    title: str
    token: str
    id: str
    received_at: float  # Set by nginx, because this server may process a burst long after nginx was killed.


class FcmServer:
    def __init__(self, send_timeout_seconds: float) -> None:
        self.port = 0
        self.accepted_pushes: list[Push] = []
        # One per upcoming request: an FCM error code, or HANG or MALFORMED with an optional "ACCEPT " prefix.
        self.pending_faults: deque[str] = deque()
        self.min_token_issued_at = 0.0  # The value of an access token is its issue time.
        self.unauthenticated_count = 0
        self.unregistered_tokens: set[str] = set()
        self.is_slow = False
        self.in_flight: dict[Push, str] = {}  # The sending instance of each push whose response is delayed.
        self.body_texts: set[str] = set()
        self._send_timeout_seconds = send_timeout_seconds

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while head := REQUEST_HEAD_PATTERN.match(await reader.readuntil(b"\r\n\r\n")):
                request_body = await reader.readexactly(int(head[2]))
                status, body = await self._handle_request(
                    head[1].decode(), float(head[3]), float(head[4]), request_body
                )
                retry_header = b"Retry-After: 1\r\n" if status == 429 else b""
                writer.write(
                    b"HTTP/1.1 %d \r\n%bContent-Length: %d\r\n\r\n%b"
                    % (status, retry_header, len(body), body)
                )
        writer.close()

    async def _handle_request(
        self, sender: str, token_issued_at: float, received_at: float, body: bytes
    ) -> tuple[int, bytes]:
        if token_issued_at < self.min_token_issued_at:
            self.unauthenticated_count += 1
            fault = "UNAUTHENTICATED"
        else:
            fault = self.pending_faults.popleft() if self.pending_faults else "ACCEPT"
        message = orjson.loads(body)["message"]
        push = Push(message["notification"]["title"], message["token"], message["data"]["id"], received_at)
        if push.token in self.unregistered_tokens:
            fault = "UNREGISTERED"
        if fault.startswith("ACCEPT"):
            self.accepted_pushes.append(push)
            self.body_texts.add(message["notification"]["body"])
        if fault.endswith("MALFORMED"):
            return 200, b"\xff\x00<html>"
        if fault in FAULT_RESPONSES:
            return FAULT_RESPONSES[fault].status_code, bytes(FAULT_RESPONSES[fault].body)
        if fault.endswith("HANG"):
            await asyncio.sleep(self._send_timeout_seconds * 2)
            return 504, b""
        if self.is_slow:
            self.in_flight[push] = sender
            await asyncio.sleep(self._send_timeout_seconds / 3)
            self.in_flight.pop(push, None)
        return 200, SUCCESS_BODY


@contextmanager
def run_fcm_server(send_timeout_seconds: float) -> Iterator[FcmServer]:
    fcm, stop_event = FcmServer(send_timeout_seconds), threading.Event()
    listener = socket.create_server((LOOPBACK, 0))
    fcm.port = listener.getsockname()[1]

    async def serve_until_stopped() -> None:
        server = await asyncio.start_server(fcm.handle_connection, sock=listener, backlog=4096)
        while not stop_event.is_set():
            await asyncio.sleep(0.1)
        server.close()
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # Ignores aborted connections.

    thread = threading.Thread(target=asyncio.run, args=[serve_until_stopped()], daemon=True)
    thread.start()
    try:
        yield fcm
    finally:
        stop_event.set()
        thread.join()
