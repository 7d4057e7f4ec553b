"""Fault injection for the FCM and SES emulators."""

import asyncio
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.responses import HTMLResponse, Response

from bellwire_emulators.fcm.errors import ERROR_RESPONSES

FAULT_RESPONSES: dict[str, Response] = {
    **ERROR_RESPONSES,
    "BAD_GATEWAY": HTMLResponse("<html><title>Error 502 (Server Error)</title></html>", 502),
    "GATEWAY_TIMEOUT": HTMLResponse("<html><title>Error 504 (Gateway Timeout)</title></html>", 504),
    "GARBAGE": Response(b'\xff\x00{"error": [', 500, media_type="application/json"),
}
FAULT_NAMES = (*FAULT_RESPONSES, "DELAY", "HANG", "RESET")
MAX_DELAY_SECONDS = 300


class Fault(BaseModel):
    """A fault for the next `times` sends (all sends if null), optionally only those to `token`.

    `error` names an error response or a network fault. DELAY accepts the message and responds late, HANG
    waits and then closes the connection, and RESET closes it immediately. A wait ends after `seconds`, or
    when the faults are cleared. UNAUTHENTICATED also revokes the request's access token.
    """

    model_config = ConfigDict(extra="forbid")

    error: str
    times: int | None = Field(1, ge=1)
    token: str | None = None
    retry_after: int | str | None = Field(None, description="Seconds, or an HTTP date")
    seconds: float = Field(MAX_DELAY_SECONDS, ge=0, le=MAX_DELAY_SECONDS)

    @field_validator("error")
    @classmethod
    def _validate_error(cls, name: str) -> str:
        if name.upper() not in FAULT_NAMES:
            raise ValueError(f"{name!r} is not one of {', '.join(FAULT_NAMES)}")
        return name.upper()

    @field_validator("retry_after")
    @classmethod
    def _validate_retry_after(cls, value: int | str | None) -> int | str | None:
        if isinstance(value, str) and not (value.isascii() and value.isprintable()):
            raise ValueError(f"{value!r} must be a number of seconds or an HTTP date")
        return value

    def build_response(self) -> Response:
        template = FAULT_RESPONSES[self.error]
        headers = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        return Response(template.body, template.status_code, headers, template.media_type)


class TargetedFault(Protocol):
    times: int | None
    token: str | None


F = TypeVar("F", bound=TargetedFault)


class FaultQueue(Generic[F]):
    """Pending faults. The oldest matching fault is applied first."""

    def __init__(self) -> None:
        self.pending: list[F] = []
        self._cleared = asyncio.Event()

    def add(self, fault: F) -> None:
        self.pending.append(fault)

    def consume_match(self, token: str | None) -> F | None:
        for index, fault in enumerate(self.pending):
            if fault.token in (None, token):
                if fault.times == 1:
                    del self.pending[index]
                elif fault.times:
                    fault.times -= 1
                return fault
        return None

    async def wait_until_cleared(self, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cleared.wait(), timeout_seconds)

    def clear(self) -> None:
        self.pending.clear()
        self._cleared.set()
        self._cleared = asyncio.Event()
