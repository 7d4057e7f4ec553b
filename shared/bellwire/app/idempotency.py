"""Idempotency keys: a retried write runs once and returns the original response."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

from bellwire.db.queries import load_queries
from bellwire.errors import Invalid

SQL = load_queries(__file__)
T = TypeVar("T")


@dataclass(frozen=True)
class IdempotentRequest:
    user_id: str | None
    is_service_caller: bool
    key: str
    payload: Any  # JSON values that identify the request.


def run_idempotently(db: Connection, request: IdempotentRequest | None, write: Callable[[], T]) -> T:
    """Run `write`, which returns JSON values, unless a response is already stored for `request`.

    The key is stored in the transaction of `db`, so a failed write does not consume it.
    """
    if request is None:
        return write()
    key = {"user_id": request.user_id or "", "is_service": request.is_service_caller, "key": request.key}
    # json.dumps rounds each fraction to a float, so the hash also covers their literals.
    rounded_json = json.dumps(request.payload, sort_keys=True)
    request_hash = hashlib.sha256(
        " ".join([rounded_json, *_list_fractions(request.payload)]).encode()
    ).digest()
    stored = db.execute(SQL["claim_key"], {**key, "request_hash": request_hash}).one()
    # A key that was stored under schema version 0001 has the hash without the literals.
    if stored.request_hash not in (request_hash, hashlib.sha256(rounded_json.encode()).digest()):
        raise Invalid("Idempotency-Key", f"{request.key!r} was used for a different request; use a new key")
    if stored.response is not None:
        return cast(T, json.loads(stored.response))
    response = write()
    db.execute(SQL["save_response"], {**key, "response": json.dumps(response)})
    return response


def _list_fractions(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        return [literal for item in value for literal in _list_fractions(item)]
    return [repr(value)] if isinstance(value, float) else []
