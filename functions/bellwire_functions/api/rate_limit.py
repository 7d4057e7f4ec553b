"""A per-user token bucket, so that one client in a retry loop cannot starve the others."""

from collections import OrderedDict
from collections.abc import Callable

from pydantic import NonNegativeInt, PositiveInt
from pydantic_settings import BaseSettings

from bellwire.config.settings import Settings
from bellwire_functions.api.problems import ApiError

MAX_TRACKED_USERS = 10_000  # Beyond this, the least recently used bucket is evicted, which refills it.


class RateLimitSettings(BaseSettings):
    model_config = Settings.model_config

    request_burst: PositiveInt = 5000
    requests_per_second: NonNegativeInt = 200  # 0 disables the limit.


class RateLimiter:
    """An in-memory rate limiter. It is not thread-safe, so call it only from the event loop."""

    def __init__(self, settings: RateLimitSettings, clock: Callable[[], float]) -> None:
        self._burst, self._rate = settings.request_burst, settings.requests_per_second
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()  # (tokens, updated_at)

    def consume_token(self, user_id: str) -> None:
        """Count one request by `user_id`, or raise a 429 error if the bucket is empty."""
        if not self._rate:
            return
        now = self._clock()
        tokens, updated_at = self._buckets.pop(user_id, (self._burst, now))
        tokens = min(self._burst, tokens + (now - updated_at) * self._rate)
        self._buckets[user_id] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > MAX_TRACKED_USERS:
            self._buckets.popitem(last=False)
        if tokens < 1:
            limits = f"burst={self._burst}, requests_per_second={self._rate}"
            raise ApiError(429, "rate_limited", f"Rate limit exceeded ({limits}). Retry after 1 second.")
