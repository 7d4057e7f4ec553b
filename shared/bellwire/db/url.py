"""Parser for database URLs. Error messages never include the password."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from sqlalchemy import URL

from bellwire.errors import BellwireError

URL_FORMAT_ERROR = "The database URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME"
SUPPORTED_PARAMETERS = ("host", "options", "port", "sslmode", "sslrootcert", "unix_sock")
IGNORED_PARAMETERS = (
    *("application_name", "channel_binding", "connect_timeout", "connection_limit", "gssencmode"),
    *("pgbouncer", "pool_timeout", "schema", "ssl", "sslnegotiation", "supa", "target_session_attrs"),
)

# The password extends to the last @, so it may contain any character unescaped. Generic URL parsers
# stop at a slash or an earlier @, and then expose the rest of the password as the host.
URL_PATTERN = re.compile(
    r"""(?: psql\s+ | \w+\s*=\s* )? (?P<quote>["']?) \s*
        postgres(?:ql)?(?:\+\w+)?://
        (?P<user>[^:/]+) (?: :(?P<password>.*) )? @
        (?: \[(?P<ipv6>[0-9a-f:.]+)\] | (?P<host>[\w.%-]*) ) (?: :(?P<port>\d*) )?
        (?: /(?P<name>[^?@]*?) )? (?: \?(?P<query>[^@]*?) )?
        \s* (?P=quote)""",
    re.VERBOSE | re.IGNORECASE,
)


def parse_database_url(url: str) -> tuple[URL, dict[str, str]]:
    """Return the SQLAlchemy URL and the query parameters, keyed by lowercase name."""
    if not (match := URL_PATTERN.fullmatch(url.strip())):
        raise BellwireError(URL_FORMAT_ERROR)
    user, password = _decode_escapes(match["user"]), _parse_password(match["password"] or "")
    parameters = _parse_query_string(match["query"] or "")
    host = parameters.get("host") or match["ipv6"] or unquote(match["host"]) or "localhost"
    port = parameters.get("port") or match["port"] or "5432"
    if not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise BellwireError(f"{URL_FORMAT_ERROR}, with a port from 1 to 65535")
    if host.startswith("/"):
        parameters.setdefault("unix_sock", f"{host.rstrip('/')}/.s.PGSQL.{port}")
    socket_path = parameters.get("unix_sock")
    engine_url = URL.create(
        "postgresql+pg8000",
        username=user,
        password=password or None,
        host=socket_path.rpartition("/")[0] if socket_path else host.lower(),
        port=int(port),
        database=unquote(match["name"] or "") or user,
        query={"unix_sock": socket_path} if socket_path else {},
    )
    return engine_url, parameters


def _parse_password(text: str) -> str:
    if text.upper() == "[YOUR-PASSWORD]":
        raise BellwireError("The database URL contains [YOUR-PASSWORD]: replace it with the password")
    if re.search(rf"\?(.*&)?({'|'.join(SUPPORTED_PARAMETERS + IGNORED_PARAMETERS)})=", text):
        raise BellwireError("The database URL has an @ in its query string: encode it as %40")
    return _decode_escapes(text)


def _decode_escapes(text: str) -> str:
    """Percent-decode `text`. If it contains an invalid escape, treat it as unescaped and return it as is."""
    if not re.search(r"%(?![0-9A-Fa-f]{2})", text):
        with suppress(UnicodeDecodeError):
            return unquote(text, errors="strict")
    return text


def _parse_query_string(query: str) -> dict[str, str]:
    parameters = {key.strip().lower(): value.strip() for key, value in parse_qsl(query)}
    for key in parameters:
        if key not in SUPPORTED_PARAMETERS + IGNORED_PARAMETERS:
            raise BellwireError(
                f"The database URL has unsupported parameter {key!r}; use {', '.join(SUPPORTED_PARAMETERS)}"
            )
    return parameters
