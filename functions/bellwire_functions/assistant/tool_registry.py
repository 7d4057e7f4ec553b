"""The tools, bound to one caller and to the time of one request."""

from dataclasses import replace
from typing import Any

from bellwire.app.commands import assistant, schedule
from bellwire.app.commands.caller import ForbiddenError
from bellwire.app.commands.context import Context
from bellwire.app.idempotency import IdempotentRequest
from bellwire.common.validation import ResponseModel
from bellwire.errors import ConflictError, Invalid, NotFoundError
from bellwire.recurrence.planner import PastTimeError
from bellwire_functions.api.dependencies import UserContext
from bellwire_functions.assistant.tools import TOOLS, Tool, ToolResult

INSTRUCTIONS = (
    "These tools keep the user's reminders, timers, scheduled jobs and scheduled questions. "
    "Give times as the user's local time, and tell the user the time that a result restates."
)
PAST_TIME_HINT = "Do not guess. Ask the user: that time has already passed, so which time did you mean?"


class ToolDefinition(ResponseModel):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    read_only: bool
    destructive: bool
    personal: bool = True
    """The tool affects only the user's own schedule, so a voice token may use it."""


class ToolRegistry:
    def __init__(self, context: UserContext) -> None:
        self._context = context
        self._current_time = _describe_current_time(context)

    @property
    def instructions(self) -> str:
        return f"{INSTRUCTIONS} {self._current_time} Each result includes the current time."

    def list_definitions(self) -> list[ToolDefinition]:
        return [
            self._build_definition(tool)
            for tool in TOOLS.values()
            if not tool.entry_kind or schedule.can_schedule_kind(self._context.caller, tool.entry_kind)
        ]

    def call_tool(
        self, name: str, arguments: dict[str, Any], idempotent_request: IdempotentRequest | None = None
    ) -> ToolResult:
        """Return invalid `arguments` as a result that the model can correct. Raise for an unknown `name`."""
        if name not in TOOLS:
            raise NotFoundError(f"Unknown tool {name!r:.60}. The tools are {', '.join(TOOLS)}.")
        try:
            result = _run_tool(
                replace(self._context, idempotent_request=idempotent_request), TOOLS[name], arguments
            )
        except (Invalid, NotFoundError, ConflictError, ForbiddenError) as error:
            hint = f"\n{PAST_TIME_HINT}" if isinstance(error, PastTimeError) else ""
            result = ToolResult(text=f"Nothing was done. {error}{hint}", error=error.code)
        result.text += f"\n{self._current_time}"
        return result

    def _build_definition(self, tool: Tool) -> ToolDefinition:
        # Many clients hide a server's instructions, so a tool that takes a time repeats the current time.
        current_time = self._current_time if "at" in tool.arguments_model.model_fields else ""
        return ToolDefinition(
            name=tool.name,
            description="\n".join(
                filter(None, [tool.description, tool.get_details(self._context), current_time])
            ),
            parameters=tool.arguments_model.build_schema(),
            read_only=tool.read_only,
            destructive=tool.destructive,
        )


def _run_tool(context: Context, tool: Tool, raw_arguments: dict[str, Any]) -> ToolResult:
    arguments = tool.arguments_model.parse_arguments(raw_arguments)
    response = assistant.run_tool(
        context,
        lambda inner: tool.handler(inner, arguments).model_dump(mode="json"),
        read_only=tool.read_only,
    )
    return ToolResult.model_validate(response)


def _describe_current_time(context: Context) -> str:
    now, timezone = assistant.get_time_and_timezone(context)
    prefix = f"It is now {now.astimezone(timezone) if timezone else now:%A %Y-%m-%d %H:%M}"
    if timezone:
        return f"{prefix} in the user's time zone, {timezone.key}."
    return f"{prefix} UTC. The user's time zone is unknown: for a time of day, ask for it and pass time_zone."
