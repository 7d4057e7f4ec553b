"""The stored allow-list of job endpoints and the prompt endpoint from bellwire.toml."""

import json
import logging
import reprlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from bellwire.common.validation import match_case_insensitive
from bellwire.config.endpoint import Endpoint
from bellwire.config.jobs import Job
from bellwire.db.queries import load_queries
from bellwire.errors import Invalid

log = logging.getLogger(__name__)
SQL = load_queries(__file__)

JOB_PREFIX = "job:"
PROMPT_ENDPOINT = "prompt"


def list_allowed_jobs(db: Connection) -> dict[str, Job]:
    """Query the jobs on every call, so that a job removed from bellwire.toml is rejected immediately."""
    stored = load_endpoints(db)
    return {
        name.removeprefix(JOB_PREFIX): job
        for name, spec in stored.items()
        if name.startswith(JOB_PREFIX) and (job := _parse_job(name, spec))
    }


def validate_job_call(
    db: Connection, name: str, args: Mapping[str, Any] | None, user_id: str, workspace: str | None
) -> dict[str, Any]:
    """Validate `name` and `args` against the allow-list, and return the value for `entries.job`."""
    jobs = list_allowed_jobs(db)
    canonical_name = match_case_insensitive(name, jobs)
    if canonical_name is None:
        hint = f"use {', '.join(jobs)}" if jobs else "bellwire.toml has no [jobs.NAME] table"
        raise Invalid("job.name", f"unknown job {reprlib.repr(name)}; {hint}")
    return {"name": canonical_name, "args": jobs[canonical_name].validate_args(args, user_id, workspace)}


def require_prompt_endpoint(db: Connection) -> None:
    if PROMPT_ENDPOINT not in load_endpoints(db):
        raise Invalid("kind", "prompts are not enabled: bellwire.toml has no [prompts] table")


def sync_endpoints(db: Connection, jobs: Mapping[str, Job], prompts: Endpoint | None) -> list[str]:
    """Replace the stored allow-list with `jobs` and `prompts`. Return one line for each change."""
    configured: dict[str, Endpoint] = {JOB_PREFIX + name: job for name, job in jobs.items()}
    if prompts:
        configured[PROMPT_ENDPOINT] = prompts
    stored = load_endpoints(db)
    changes = []
    for name, endpoint in configured.items():
        spec = endpoint.model_dump_json(exclude_defaults=True)
        if stored.get(name) != spec:
            db.execute(SQL["upsert_endpoint"], {"name": name, "spec": spec})
            changes.append(f"{'Updated' if name in stored else 'Added'} {_format_endpoint_name(name)}")
    for name in sorted(stored.keys() - configured.keys()):
        db.execute(SQL["delete_endpoint"], {"name": name})
        changes.append(f"Removed {_format_endpoint_name(name)}")
    return changes


def load_endpoints(db: Connection) -> dict[str, str]:
    return {row.name: row.spec for row in db.execute(SQL["list_endpoints"])}


@lru_cache(maxsize=1024)
def _parse_job(name: str, spec: str) -> Job | None:
    """Return None for a job that this release cannot load, so that the others stay available."""
    try:
        return Job.load_stored(json.loads(spec))
    except (ValueError, TypeError):
        log.warning("The stored %s cannot be loaded; run `bellwire migrate`", _format_endpoint_name(name))
        return None


def _format_endpoint_name(name: str) -> str:
    return "prompts" if name == PROMPT_ENDPOINT else f"job {name.removeprefix(JOB_PREFIX)}"
