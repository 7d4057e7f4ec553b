"""One call per SQL function, route, tool and command. `scale` multiplies each variable request size."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from bellwire.operations.status import record_tick
from bellwire.schedule.firing import fire_batch
from bellwire.users.unsubscribe_tokens import UNSUBSCRIBE_PATH, encrypt_token
from benchmarks.harness.database import CONFIG_PATH, DATA_SQL, Database
from benchmarks.harness.entries import TIMEZONES
from benchmarks.harness.processes import run_command, wrap_with_memory_log
from benchmarks.harness.services import BELLWIRE_EXECUTABLE

# Takes the sample index, so that each sample does new work: sample n cancels what sample n created.
Call = Callable[[int], object]

USER_ID = "busy"
SERVICE_KEY = "bench-" * 8
UNSUBSCRIBE_SECRET = "unsubscribe-" * 4
PUBLIC_PATHS = ("/health", "/docs", "/openapi.json", "/app", "/console", "/static/elements.js")
TIMING_FIELDS: dict[str, object] = {
    "at": "9:00",
    "time_zone": "Europe/Berlin",
    "repeat": {"kind": "weekdays"},
}
REMINDER = {"kind": "reminder", "title": "Stretch", **TIMING_FIELDS}

SQL_ARGUMENTS = {
    "notify": f"'{USER_ID}', 'import_ready', {DATA_SQL}, 'key/' || n, 'subject/' || n",
    "mark_read": f"'{USER_ID}', 'subject/' || n",
    "cancel": f"'{USER_ID}', 'subject/' || n",
    "register_device": f"'{USER_ID}', 'sql-token-' || n, 'ios'",
    "forget_user": "'user-' || n",
    "now": "",
    "grant_to": "cast(current_user as text)",
}


def build_sql_calls(database: Database) -> dict[str, Call]:
    def call_function(name: str, n: int) -> None:
        database.execute_sql(f"select bellwire.{name}({SQL_ARGUMENTS[name]}) from cast(:n as int) n", n=n)

    return {f"bellwire.{name}()": partial(call_function, name) for name in SQL_ARGUMENTS}


def _send_request(
    api: httpx.Client, method: str, path: str, body: object = None, key: str | None = None
) -> httpx.Response:
    headers = {"Authorization": f"Bearer {key}"} if key else None
    return api.request(method, path, json=body, headers=headers).raise_for_status()


def build_route_calls(api: httpx.Client, scale: int) -> dict[str, Call]:
    send_request = partial(_send_request, api)
    ids = [item["id"] for item in send_request("GET", "/v1/notifications").json()]
    send_body = {
        "user_ids": [f"recipient-{n}" for n in range(100 * scale)],
        "type": "message",
        "data": {"title": "Hello"},
    }
    return {
        "POST /v1/push/devices": lambda n: send_request(
            "POST", "/v1/push/devices", {"token": f"token-{n}", "platform": "android"}
        ),
        "DELETE /v1/push/devices/{token}": lambda n: send_request("DELETE", f"/v1/push/devices/token-{n}"),
        "DELETE /v1/push/devices": lambda n: send_request(
            "DELETE", "/v1/push/devices", {"token": f"sql-token-{n}"}
        ),
        "POST /v1/notifications/{id}/read": lambda n: send_request(
            "POST", f"/v1/notifications/{ids[n % len(ids)]}/read"
        ),
        "POST /v1/send": lambda _: send_request("POST", "/v1/send", send_body, SERVICE_KEY),
        "GET /v1/notifications": lambda _: send_request("GET", f"/v1/notifications?limit={20 * scale}"),
        "GET /v1/notifications/unread": lambda _: send_request("GET", "/v1/notifications/unread"),
        "GET /v1/stream": lambda _: _wait_for_first_event(api),
        "POST /v1/notifications/seen": lambda _: send_request("POST", "/v1/notifications/seen", {}),
        "GET /v1/ops/status": lambda _: send_request("GET", "/v1/ops/status", None, SERVICE_KEY),
        "GET /v1/ops/activity": lambda _: send_request("GET", "/v1/ops/activity", None, SERVICE_KEY),
        "GET /v1/ops/explain": lambda _: send_request(
            "GET", f"/v1/ops/explain?user_id={USER_ID}", None, SERVICE_KEY
        ),
        "GET /v1/ops/dead-letters": lambda _: send_request("GET", "/v1/ops/dead-letters", None, SERVICE_KEY),
        "POST /v1/ops/replay": lambda _: send_request(
            "POST", "/v1/ops/replay", {"dry_run": True}, SERVICE_KEY
        ),
        "GET /metrics": lambda _: send_request("GET", "/metrics", None, SERVICE_KEY),
        "GET /v1/types": lambda _: send_request("GET", "/v1/types"),
        f"GET {UNSUBSCRIBE_PATH}": lambda n: send_request("GET", _build_unsubscribe_url(n)),
        f"POST {UNSUBSCRIBE_PATH}": lambda n: send_request("POST", _build_unsubscribe_url(n)),
    } | {f"GET {path}": partial(_get_path, api, path) for path in PUBLIC_PATHS}


def reset_seen(database: Database) -> None:
    """Clear `seen_at`, so that every sample of the seen route updates the same number of rows."""
    database.execute_sql(
        "update bellwire.notifications set seen_at = null where user_id = :user", user=USER_ID
    )
    database.execute_sql("vacuum bellwire.notifications")


def _get_path(api: httpx.Client, path: str, _: int) -> None:
    _send_request(api, "GET", path)


def _build_unsubscribe_url(n: int) -> str:
    return f"{UNSUBSCRIBE_PATH}?token={encrypt_token(UNSUBSCRIBE_SECRET, f'reader-{n}', 'import_ready')}"


def _wait_for_first_event(api: httpx.Client) -> None:
    with api.stream("GET", "/v1/stream") as stream:
        if not any(line.startswith("data:") for line in stream.raise_for_status().iter_lines()):
            raise RuntimeError("The stream ended without an event")


def build_schedule_calls(
    api: httpx.Client, database: Database, sample_count: int, scale: int
) -> dict[str, Call]:
    send_request = partial(_send_request, api)
    fired_ids = [send_request("POST", "/v1/schedule", REMINDER).json()["id"] for _ in range(1 + sample_count)]
    database.execute_sql(
        "update bellwire.entries set due_at = now() where id = any(:ids)", ids=list(map(int, fired_ids))
    )
    fire_batch(database.engine)

    def call_entry_route(method: str, action: str, body: object, n: int) -> None:
        send_request(method, f"/v1/schedule/{fired_ids[n]}{action}", body)

    calls: dict[str, Call] = {
        "GET /v1/me": lambda _: send_request("GET", "/v1/me"),
        "PATCH /v1/me": lambda n: send_request(
            "PATCH",
            "/v1/me",
            {"time_zone": TIMEZONES[n].key, "muted_subjects": [f"chat/{k}" for k in range(50 * scale)]},
        ),
        "PUT /v1/users/{id}": lambda n: send_request(
            "PUT", f"/v1/users/new-{n}", {"time_zone": "UTC"}, SERVICE_KEY
        ),
        "DELETE /v1/users/{id}": lambda n: send_request("DELETE", f"/v1/users/new-{n}", None, SERVICE_KEY),
        "POST /v1/schedule": lambda _: send_request("POST", "/v1/schedule", REMINDER),
        "POST /v1/schedule/preview": lambda _: send_request(
            "POST", "/v1/schedule/preview", TIMING_FIELDS | {"count": 50 * scale}
        ),
        "GET /v1/schedule": lambda _: send_request("GET", f"/v1/schedule?limit={20 * scale}"),
        "GET /v1/schedule/alerts": lambda _: send_request("GET", "/v1/schedule/alerts"),
        "GET /v1/schedule/jobs": lambda _: send_request("GET", "/v1/schedule/jobs"),
    }
    for method, action, body in [
        ("GET", "", None),
        ("GET", "/firings", None),
        ("PATCH", "", {"title": "Walk"}),
        ("POST", "/snooze", {"minutes": 30}),
        ("POST", "/done", None),
        ("POST", "/cancel", None),
    ]:
        calls[f"{method} /v1/schedule/{{id}}{action}"] = partial(call_entry_route, method, action, body)
    return calls


def build_tool_calls(api: httpx.Client) -> dict[str, Call]:
    created_ids: list[str] = []

    def call_tool(tool: str, arguments: dict[str, object], _: int) -> None:
        request = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": arguments},
        }
        result = _send_request(api, "POST", "/mcp", request).json()["result"]["structuredContent"]
        if result["error"]:
            raise RuntimeError(f"{tool} returned an error: {result['text']}")
        if result["entry"]:
            created_ids.append(result["entry"]["id"])

    return {
        "GET /v1/tools": lambda _: _send_request(api, "GET", "/v1/tools"),
        "POST /v1/tools/{name}": lambda _: _send_request(api, "POST", "/v1/tools/set_timer", {"in": "1h"}),
        "/mcp set_reminder": partial(call_tool, "set_reminder", {"title": "Stretch", **TIMING_FIELDS}),
        "/mcp set_timer": partial(call_tool, "set_timer", {"in": "1h"}),
        "/mcp schedule_job": partial(call_tool, "schedule_job", {"job": "refresh", "in": "1h"}),
        "/mcp schedule_prompt": partial(
            call_tool, "schedule_prompt", {"message": "What is new?", "in": "1h"}
        ),
        "/mcp list_reminders": partial(call_tool, "list_reminders", {}),
        "/mcp cancel_reminder": lambda n: call_tool("cancel_reminder", {"id": created_ids[n]}, n),
    }


def build_command_calls(
    database: Database, settings: dict[str, str], directory: Path, memory_log: Path
) -> dict[str, Call]:
    def run_cli(*arguments: str | Path) -> None:
        run_command(
            wrap_with_memory_log([BELLWIRE_EXECUTABLE, *arguments], memory_log),
            settings,
            cwd=Path(tempfile.mkdtemp(dir=directory)),
        )

    def run_doctor(_: int) -> None:
        with database.engine.begin() as db:
            record_tick(db)  # No `tick` runs here, and `doctor` would report a stale tick.
        run_cli("doctor")

    return {
        "bellwire --help": lambda _: run_cli("--help"),
        "bellwire init": lambda _: run_cli("init"),
        "bellwire migrate": lambda _: run_cli("migrate", "--config", CONFIG_PATH),
        "bellwire send": lambda _: run_cli("send", USER_ID, "--title", "Hello"),
        "bellwire status": lambda _: run_cli("status"),
        "bellwire explain": lambda _: run_cli("explain", USER_ID),
        "bellwire replay --dry-run": lambda _: run_cli("replay", "--dry-run"),
        "bellwire doctor": run_doctor,
        "bellwire bundle": lambda _: run_cli("bundle"),
    }
