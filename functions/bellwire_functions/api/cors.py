"""CORS configuration."""

import re
from contextlib import suppress
from typing import Annotated

from fastapi import FastAPI, Request
from pydantic import BeforeValidator, HttpUrl
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from starlette.middleware.cors import CORSMiddleware

from bellwire.app.commands.caller import ForbiddenError
from bellwire.config.settings import load_settings
from bellwire_functions.api.pagination import SERVER_TIME_HEADER
from bellwire_functions.api.stream_broker import STREAM_ID_HEADER

# The origin of a web view or a browser extension, such as capacitor://localhost.
_CUSTOM_SCHEME_ORIGIN = re.compile(r"(?!https?:)[a-z][a-z0-9+.-]*://[a-z0-9._-]+(:[0-9]+)?")


def _normalize_origin(text: str) -> str:
    """Return `text` as a browser sends it: lowercase, with no default port and no trailing slash."""
    if match := _CUSTOM_SCHEME_ORIGIN.fullmatch(text.lower().removesuffix("/")):
        return match[0]
    with suppress(ValueError):
        url = HttpUrl(text)
        if url.path == "/" and not (url.query or url.fragment or url.username or "*" in str(url)):
            return str(url).removesuffix("/")
    raise ValueError(f"{text!r} is not an origin; use the form https://app.example.com, with no path or *")


def _parse_origins(text: str) -> list[str]:
    return [_normalize_origin(origin) for origin in text.replace(",", " ").split()]


class CorsSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BELLWIRE_", validate_default=False)

    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_parse_origins)] = []


def require_allowed_origin(request: Request) -> None:
    """Reject an unlisted `Origin`, as MCP requires. Matching `Host` would allow DNS rebinding."""
    origin = request.headers.get("Origin")
    if origin is not None and origin not in request.app.state.origins:
        raise ForbiddenError(f"{origin!r:.100} is not listed in BELLWIRE_CORS_ORIGINS", "Origin")


def install_cors_middleware(app: FastAPI) -> None:
    app.state.origins = load_settings(CorsSettings).cors_origins
    app.add_middleware(
        CORSMiddleware,
        allow_origins=app.state.origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=[SERVER_TIME_HEADER, STREAM_ID_HEADER, "Link", "Retry-After"],
    )
