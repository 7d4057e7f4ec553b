"""A mock job endpoint that records correctly signed requests and injects faults."""

import base64
import secrets
import time
from collections import deque
from typing import NamedTuple

from standardwebhooks import Webhook, WebhookVerificationError

from chaos.proxies import Headers


class WebhookRequest(NamedTuple):
    label: str
    user_id: str
    id: str
    is_rejected: bool = False


class WebhookServer:
    def __init__(self, timeout_seconds: float) -> None:
        self.port = 0
        self.secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
        self.requests: list[WebhookRequest] = []
        self.received_at: dict[str, float] = {}  # The Unix time of each label's first request.
        self.pending_faults: deque[str] = deque()  # One per upcoming request: "REJECT" or "HANG".
        self.is_slow = False
        self.in_flight: set[str] = set()  # The labels of the requests whose response is delayed.
        self._timeout_seconds = timeout_seconds

    def handle_request(self, _path: str, headers: Headers, body: bytes) -> tuple[int, bytes]:
        try:
            payload = Webhook(self.secret).verify(body, headers)
        except WebhookVerificationError:
            return 401, b""
        try:
            fault = self.pending_faults.popleft()
        except IndexError:
            fault = None
        label = payload["title"]
        self.received_at.setdefault(label, time.time())
        self.requests.append(
            WebhookRequest(label, payload["user_id"], headers["webhook-id"], fault == "REJECT")
        )
        if fault == "HANG":
            time.sleep(self._timeout_seconds * 2)
        elif self.is_slow:
            self.in_flight.add(label)
            time.sleep(self._timeout_seconds * 2 / 3)
            self.in_flight.discard(label)
        return 503 if fault == "REJECT" else 200, b""
