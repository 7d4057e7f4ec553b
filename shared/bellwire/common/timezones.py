"""IANA and fixed-offset time zones, and the conversion of local times in DST gaps and folds."""

import re
import struct
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.resources import files
from io import BytesIO
from reprlib import repr as abbreviate
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

from bellwire.errors import Invalid

# The IANA version ("2026f") sorts chronologically as text; the package version ("2026.10") does not.
TZDATA_VERSION: str = tzdata.IANA_VERSION
MAX_OFFSET = timedelta(hours=18)  # The limit of java.time.ZoneOffset.

_FIXED_OFFSET = re.compile(r"(gmt|utc)?([+-])([0-9]{1,2})(?::?([0-5][0-9])(?::00)?)?")


def get_timezone(name: str, field: str = "time_zone") -> ZoneInfo:
    """Look up an IANA name (case-insensitively) or a UTC offset, or raise `Invalid` for `field`."""
    normalized = "_".join(name.lower().split()).replace("_/", "/").replace("/_", "/")
    if key := _load_zone_keys().get(normalized):
        return _load_zone(key)
    compact = normalized.replace("_", "").replace("\N{MINUS SIGN}", "-")
    if compact == "z":  # The id of Java's ZoneOffset.UTC.
        return _load_zone("UTC")
    if match := _FIXED_OFFSET.fullmatch(compact):
        return _resolve_fixed_offset(match, name, field)
    keys_by_alias = {
        key.rpartition("/")[2].lower(): key for key in _load_zone_keys().values()
    } | _load_zone_keys()
    suggestions = get_close_matches(normalized[:40], keys_by_alias, n=1, cutoff=0.85)
    # "GMT+2" is close to Etc/GMT+2, which is two hours *behind* Greenwich.
    example = (
        keys_by_alias[suggestions[0]]
        if suggestions and not any(map(str.isdigit, normalized))
        else "Europe/Berlin"
    )
    raise Invalid(field, f"{abbreviate(name)} is not an IANA time zone; use a name such as {example}")


@lru_cache(maxsize=1024)
def find_timezone(name: str | None) -> ZoneInfo | None:
    """Look up a stored zone. Return None if it is unset, or unknown to this version of tzdata."""
    try:
        return get_timezone(name) if name else None
    except Invalid:
        return None


def _resolve_fixed_offset(match: re.Match[str], name: str, field: str) -> ZoneInfo:
    prefix, sign, hours, minutes = match.groups()
    offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
    key = f"{sign}{hours:0>2}:{minutes or '00'}"
    if not offset:
        return _load_zone("UTC")
    if offset > MAX_OFFSET:
        raise Invalid(field, f"{abbreviate(name)} is out of range; use an offset from -18:00 to +18:00")
    if prefix and not minutes:
        raise Invalid(
            field,
            f"{abbreviate(name)} is ambiguous, because POSIX inverts its sign; "
            f"use an offset such as {key}, or an IANA name",
        )
    return _build_fixed_zone(key, int(offset.total_seconds()) * (-1 if sign == "-" else 1))


@cache
def _build_fixed_zone(key: str, offset_seconds: int) -> ZoneInfo:
    """Build a zone from a version 1 TZif file (RFC 8536) with one local time type and no transitions."""
    abbreviation = f"{key}\0".encode()
    header = struct.pack(">4s16x6l", b"TZif", 0, 0, 0, 0, 1, len(abbreviation))
    local_time_type = struct.pack(">lBB", offset_seconds, 0, 0)
    return _PicklableZoneInfo.from_file(BytesIO(header + local_time_type + abbreviation), key=key)


@lru_cache(maxsize=8)
def list_abbreviation_offsets(year: int) -> dict[str, set[timedelta]]:
    """Map each lowercase abbreviation that is in use in `year`, such as "cest", to its UTC offsets."""
    offsets: dict[str, set[timedelta]] = {}
    for zone in map(_load_zone, _load_zone_keys().values()):
        for local in datetime(year, 1, 15), datetime(year, 7, 15):
            offsets.setdefault(str(zone.tzname(local)).lower(), set()).add(get_utc_offset(local, zone))
    return offsets


def to_instant(local: datetime, zone: ZoneInfo) -> datetime:
    """Convert `local` to UTC. A time in a gap shifts forward by the gap; a fold uses its first instant."""
    return local.replace(tzinfo=zone, fold=0).astimezone(UTC)


def to_local(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def get_offset_change(local: datetime, zone: ZoneInfo) -> timedelta:
    """Return a positive duration if `local` is in a gap, a negative one in a fold, and otherwise zero."""
    return get_utc_offset(local.replace(fold=1), zone) - get_utc_offset(local.replace(fold=0), zone)


def get_utc_offset(local: datetime, zone: ZoneInfo) -> timedelta:
    return zone.utcoffset(local) or timedelta()


@cache
def _load_zone_keys() -> dict[str, str]:
    """Map lowercase zone names to IANA keys."""
    names = files("tzdata").joinpath("zones").read_text(encoding="ascii").split()
    return {name.lower(): name for name in names if name != "Factory"}


@cache
def _load_zone(key: str) -> ZoneInfo:
    # ZoneInfo(key) prefers the system's files, which may be outdated and lack the legacy names.
    with files("tzdata").joinpath(f"zoneinfo/{key}").open("rb") as file:
        return _PicklableZoneInfo.from_file(file, key=key)


class _PicklableZoneInfo(ZoneInfo):
    """A `ZoneInfo` that supports pickle and deepcopy, which instances from `from_file` do not."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return get_timezone, (self.key,)
