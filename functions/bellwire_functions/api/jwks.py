"""A cache of an issuer's public keys (JWKS).

PyJWKClient's own cache does not limit fetches while they fail or find no keys, which is the normal
state of a Supabase project that signs with its secret. Any client could then trigger unlimited fetches.
"""

import logging
import math
import threading
from collections.abc import Callable
from typing import Any

import jwt

from bellwire_functions.api.problems import ApiError
from bellwire_functions.api.settings import validate_secure_url

CACHE_TTL_SECONDS = 300  # A revoked key stays valid this long. Supabase recommends 600 or less.
MIN_FETCH_INTERVAL_SECONDS = 10  # Applies after failed fetches too.
FETCH_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


class KeySet:
    def __init__(self, issuer: str, url: str | None, clock: Callable[[], float]) -> None:
        """Take `issuer` without a trailing slash. If `url` is None, use OIDC discovery to find it."""
        self._issuer = issuer
        self._url = url
        self._clock = clock
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._attempted_at = -math.inf
        self._last_fetch_failed = False
        self._lock = threading.Lock()

    def get_key(self, key_id: str | None) -> jwt.PyJWK:
        # A token with a cached key never waits for a fetch.
        if key := self._get_cached_key(key_id):
            return key
        with self._lock:
            if self._clock() - self._attempted_at >= MIN_FETCH_INTERVAL_SECONDS:
                self._refresh_keys()
            if key := self._get_cached_key(key_id):
                return key
            if self._last_fetch_failed:
                raise ApiError(503, "keys_unavailable", "The issuer's keys cannot be fetched. Try again.")
        raise jwt.InvalidTokenError("its issuer does not publish the key that signed it")

    def _get_cached_key(self, key_id: str | None) -> jwt.PyJWK | None:
        if self._clock() - self._fetched_at >= CACHE_TTL_SECONDS:
            return None
        # An issuer with a single key may omit the key id.
        matches = [key for key in self._keys if key_id in (key.key_id, None)]
        return matches[0] if matches and (key_id or len(matches) == 1) else None

    def _refresh_keys(self) -> None:
        try:
            published = _fetch_json(self._url or self._discover_jwks_url())["keys"]
            keys = jwt.PyJWKSet(published).keys if published else []
        except (jwt.PyJWTError, OSError, ValueError, KeyError) as error:
            log.error("Cannot fetch the keys of %s: %r", self._issuer, error)
            self._last_fetch_failed = True
        else:
            self._keys = [key for key in keys if key.public_key_use in ("sig", None)]
            self._fetched_at, self._last_fetch_failed = self._clock(), False
        finally:
            self._attempted_at = self._clock()

    def _discover_jwks_url(self) -> str:
        document = _fetch_json(f"{self._issuer}/.well-known/openid-configuration")
        if str(document["issuer"]).rstrip("/") != self._issuer:
            raise ValueError(f"its discovery document names the issuer {document['issuer']!r}")
        return validate_secure_url(str(document["jwks_uri"]))


def _fetch_json(url: str) -> Any:
    """Fetch a JSON object. The client follows no redirects, so it contacts only the validated URL."""
    headers = {"User-Agent": "bellwire"}
    return jwt.PyJWKClient(
        url, cache_jwk_set=False, headers=headers, timeout=FETCH_TIMEOUT_SECONDS
    ).fetch_data()
