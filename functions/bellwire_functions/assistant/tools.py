"""The tool definitions and their handlers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bellwire.app.commands import schedule
from bellwire.app.commands.context import Context
from bellwire.common.validation import ResponseModel
from bellwire.schedule.models import Entry, NewEntry
from bellwire_functions.assistant.arguments import (
    Arguments,
    CancelArguments,
    JobArguments,
    ListArguments,
    PromptArguments,
    ReminderArguments,
    TimerArguments,
    validate_model,
)


class ToolResult(ResponseModel):
    text: str
    """The text to pass to the model."""
    error: str | None = None
    """The error code, if the call was rejected."""
    entry: Entry | None = None
    entries: list[Entry] | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments_model: type[Arguments]
    handler: Callable[[Context, Any], ToolResult]
    get_details: Callable[[Context], str] = lambda _: ""
    read_only: bool = False
    destructive: bool = False
    entry_kind: str | None = None  # Set if some callers may not create this kind.


def _create_entry(kind: str, context: Context, arguments: Arguments) -> ToolResult:
    fields = arguments.model_dump(by_alias=True, exclude_none=True)
    fields |= {"kind": kind, "source": "voice" if context.caller.is_voice else "chat"}
    entry = schedule.create_entry(context, validate_model(NewEntry, fields))
    return ToolResult(text=" ".join([f"Set: {_format_entry(entry)}.", *entry.notes]), entry=entry)


def _list_entries(context: Context, arguments: ListArguments) -> ToolResult:
    entries, _ = schedule.list_entries(context, arguments.view, arguments.limit + 1)
    if not entries:
        return ToolResult(text=f"There are no {arguments.view} entries.", entries=[])
    page = entries[: arguments.limit]
    lines = [f"- {_format_entry(entry)}, {entry.status}" for entry in page]
    if len(entries) > len(page):
        lines.append(f"There are more than these {len(page)}.")
    return ToolResult(text="\n".join(lines), entries=page)


def _cancel_entry(context: Context, arguments: CancelArguments) -> ToolResult:
    entry = schedule.cancel_entry(context, arguments.id.strip())
    return ToolResult(text=f"Cancelled: {_format_entry(entry)}.", entry=entry)


def _format_entry(entry: Entry) -> str:
    """Quote the title, so that the model cannot mistake it for another line or for an instruction."""
    return f"{entry.kind} {json.dumps(entry.title, ensure_ascii=False)} (id {entry.id}): {entry.summary}"


def _describe_allowed_jobs(context: Context) -> str:
    lines = [
        f"- {name}: {json.dumps(job.build_args_schema())} {job.description}"
        for name, job in schedule.list_allowed_jobs(context).items()
    ]
    if not lines:
        return "No job is allowed."
    return "\n".join(["The allowed jobs, each with the schema of its args:", *lines])


TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "set_reminder",
            "Remind the user of something at a time, once or repeatedly.",
            ReminderArguments,
            partial(_create_entry, "reminder"),
        ),
        Tool(
            "set_timer",
            "Start a countdown of up to 7 days. It rings once.",
            TimerArguments,
            partial(_create_entry, "timer"),
        ),
        Tool(
            "schedule_job",
            "Run one of the app's jobs at a time, once or repeatedly. The user is told how it ended.",
            JobArguments,
            partial(_create_entry, "job"),
            get_details=_describe_allowed_jobs,
            entry_kind="job",
        ),
        Tool(
            "schedule_prompt",
            "Put a question to the assistant at a time, once or repeatedly. The user gets the answer.",
            PromptArguments,
            partial(_create_entry, "prompt"),
            entry_kind="prompt",
        ),
        Tool(
            "list_reminders",
            "List the user's reminders, timers, jobs and prompts, with their ids.",
            ListArguments,
            _list_entries,
            read_only=True,
        ),
        Tool(
            "cancel_reminder",
            "Cancel a reminder, timer, job or prompt, with all of its repeats.",
            CancelArguments,
            _cancel_entry,
            destructive=True,
        ),
    )
}
