"""Middleware that rejects cross-origin requests, since the emulators have no authentication."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from bellwire_emulators.rest import ApiError

LOCAL_HOST_PATTERN = re.compile(rb"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)


def add_origin_check(app: ASGIApp) -> ASGIApp:
    async def check_origin(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if reason := _get_rejection_reason(headers, _is_playground_navigation(scope, headers)):
                return await ApiError("PERMISSION_DENIED", reason).to_response()(scope, receive, send)
            if scope["path"] != "/oauth/token":
                # `curl -d` sends JSON with a form Content-Type. Overriding it is safe after the origin check.
                scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
        return await app(scope, receive, send)

    return check_origin


def _is_playground_navigation(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """Return whether this is a top-level navigation to `/`, which the referring page cannot read."""
    return (scope["method"], scope["path"], headers.get(b"sec-fetch-dest")) == ("GET", "/", b"document")


def _get_rejection_reason(headers: dict[bytes, bytes], is_navigation: bool) -> str | None:
    host = headers.get(b"host", b"")
    # After DNS rebinding a page is same-origin with the emulators. Only the Host header differs.
    if not LOCAL_HOST_PATTERN.fullmatch(host):
        return "The Host header must be 127.0.0.1 or localhost."
    expected_origin = b"http://" + host
    if headers.get(b"origin", expected_origin) != expected_origin:
        return "Origin: the emulators reject cross-origin requests."
    if not is_navigation and headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
        return "Sec-Fetch-Site: the emulators reject cross-origin requests."
    return None
