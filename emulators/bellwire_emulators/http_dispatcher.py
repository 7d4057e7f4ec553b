"""HTTP requests from Pub/Sub, Cloud Tasks and Cloud Scheduler to the functions."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import httpx
from pydantic import Base64Bytes, BeforeValidator, Field

from bellwire_emulators.rest import Duration, RestModel

logger = logging.getLogger(__name__)
T = TypeVar("T")

LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
SUCCESS_STATUSES = range(200, 300)
HTTP_METHODS = (
    "POST",
    "POST",
    "GET",
    "HEAD",
    "PUT",
    "DELETE",
    "PATCH",
    "OPTIONS",
)  # Indexed by Google's enum.

Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
Deadline = Annotated[Duration, Field(ge=15, le=1800)]


def _parse_http_method(value: Any) -> Any:
    return HTTP_METHODS[int(value)] if value in range(len(HTTP_METHODS)) else value


Method = Annotated[str, Field(pattern=f"^({'|'.join(HTTP_METHODS)})$"), BeforeValidator(_parse_http_method)]


class HttpCall(RestModel):
    http_method: Method = "POST"
    headers: dict[str, str] = Field(default_factory=dict)
    body: Base64Bytes = b""


class BackoffConfig(RestModel):
    max_retry_duration: Duration = 0
    max_doublings: int = Field(16, ge=0)

    def compute_delay(self, failure_count: int, min_seconds: float, max_seconds: float) -> float:
        """Return the delay in seconds: `max_doublings` doublings, then linear growth up to `max_seconds`."""
        doublings = min(failure_count - 1, self.max_doublings, 60)
        return min(min_seconds * 2.0**doublings * (failure_count - doublings), max_seconds)


class SharedBackoff:
    """The delay that one failure imposes on every request of a subscription or a queue.

    Pub/Sub documents the range but not the formula, and Cloud Tasks neither. This doubles until a success.
    """

    MIN_SECONDS = 0.1
    MAX_SECONDS = 60.0

    def __init__(self) -> None:
        self._delay_seconds = 0.0
        self._failed_at = 0.0

    async def wait_until_resumed(self) -> float:
        """Return the monotonic time at which the request may start, to pass to `record_failure`."""
        while (remaining_seconds := self._failed_at + self._delay_seconds - time.monotonic()) > 0:
            await asyncio.sleep(min(remaining_seconds, self.MIN_SECONDS))  # A success ends the delay early.
        return time.monotonic()

    def record_failure(self, started_at: float) -> None:
        if started_at >= self._failed_at:  # Concurrent requests count as one failure.
            self._delay_seconds = min(max(self._delay_seconds * 2, self.MIN_SECONDS), self.MAX_SECONDS)
            self._failed_at = time.monotonic()

    def record_success(self) -> None:
        self._delay_seconds = 0.0


@dataclass
class Outage:
    """Consecutive failed requests to one URL. Times are from `time.monotonic()`."""

    first_failure_at: float
    last_failure_at: float
    reason: str


class HttpDispatcher:
    def __init__(self, allowed_hosts: tuple[str, ...] = LOCAL_HOSTS) -> None:
        self._allowed_hosts = allowed_hosts
        self.outages: dict[str, Outage] = {}
        self.request_count = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        # All requests are plain HTTP on loopback, so skip proxies and the slow loading of CA certificates.
        self._client = httpx.AsyncClient(
            trust_env=False, verify=False, timeout=None, limits=httpx.Limits(max_keepalive_connections=32)
        )

    def start_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, timeout_seconds: float
    ) -> int | None:
        """Return the response's status code, or None if the request fails or exceeds `timeout_seconds`."""
        self.request_count += 1
        try:
            target = httpx.URL(url)
            if target.scheme != "http" or target.host not in self._allowed_hosts:
                raise httpx.InvalidURL(f"the URL must use http:// and a host in {self._allowed_hosts}")
            async with asyncio.timeout(timeout_seconds):
                response = await self._client.request(method, target, headers=headers, content=body)
        except TimeoutError:
            self._record_failure(url, f"timed out after {timeout_seconds:g} s")
            return None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            self._record_failure(url, str(error) or "the connection was lost")
            return None
        if response.is_success:
            self.outages.pop(url, None)
        else:
            self._record_failure(url, f"HTTP {response.status_code}")
        return response.status_code

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.aclose()

    def _record_failure(self, url: str, reason: str) -> None:
        logger.info("Request to %s failed: %s", url, reason)
        now = time.monotonic()
        first_failure_at = self.outages[url].first_failure_at if url in self.outages else now
        self.outages[url] = Outage(first_failure_at, now, reason)
