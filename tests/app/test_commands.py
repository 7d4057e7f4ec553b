"""Authorization, transactions and wake-ups in the application layer, without HTTP."""

from dataclasses import replace

import pytest
from sqlalchemy import text

from bellwire.app.commands import assistant, notifications, operations, schedule, schema, users
from bellwire.app.commands.caller import Caller, ForbiddenError
from bellwire.app.commands.context import Context
from bellwire.app.idempotency import IdempotentRequest
from bellwire.errors import Invalid, NotFoundError
from bellwire.notifications.send import NewNotification
from bellwire.schedule.models import NewEntry
from bellwire.users.repository import ProfileChanges

TIMER = NewEntry.model_validate({"kind": "timer", "in": "1h"})
SERVICE_ONLY_CALLS = [
    (notifications.send_notification, {"notification": NewNotification(["alice"], "message")}),
    (users.update_user_profile, {"user_id": "alice", "changes": ProfileChanges()}),
    (users.forget_user, {"user_id": "alice"}),
    (operations.get_status, {}),
    (operations.get_activity, {"hours": 1}),
    (operations.render_metrics, {}),
    (operations.explain_delivery, {"query": None}),
    (operations.list_dead_letters, {"filters": None, "limit": 1}),
    (operations.replay_dead_letters, {"filters": None, "dry_run": True}),
    (schema.migrate_schema, {"config": None, "prune": False}),
]


def count_entries(engine):
    with engine.begin() as db:
        return db.scalar(text("select count(*) from bellwire.entries"))


@pytest.fixture
def wakeups():
    """The number of committed entries at each wake-up."""
    return []


@pytest.fixture
def context(engine, wakeups):
    return Context(Caller("alice"), lambda: engine, lambda: wakeups.append(count_entries(engine)))


@pytest.mark.parametrize(("command", "arguments"), SERVICE_ONLY_CALLS)
def test_service_only_command_rejects_user_before_database_access(command, arguments):
    context = Context(Caller("alice"), lambda: pytest.fail("The command accessed the database"))
    with pytest.raises(ForbiddenError):
        command(context, **arguments)


def test_user_command_without_user_raises_invalid(engine):
    with pytest.raises(Invalid, match="user_id"):
        notifications.count_unread(Context.from_engine(engine))


def test_write_schedules_wakeup_after_commit(context, wakeups):
    schedule.create_entry(context, TIMER)
    assert wakeups == [1]


def test_read_or_failed_write_schedules_no_wakeup(context, wakeups):
    schedule.list_entries(context, "upcoming", 1)
    with pytest.raises(NotFoundError):
        schedule.snooze_alert(context, "1", 5, None)
    assert wakeups == []


def test_idempotent_retry_writes_once_and_schedules_wakeup_again(context, wakeups):
    context = replace(context, idempotent_request=IdempotentRequest("alice", False, "key", []))
    assert schedule.create_entry(context, TIMER) == schedule.create_entry(context, TIMER)
    assert wakeups == [1, 1]


def test_run_tool_commits_all_commands_before_one_wakeup(context, wakeups):
    def create_two_entries(inner):
        return {"ids": [schedule.create_entry(inner, TIMER).id for _ in range(2)]}

    assistant.run_tool(context, create_two_entries, read_only=False)
    assert wakeups == [2]


def test_run_tool_failure_rolls_back_all_commands(context, engine, wakeups):
    def create_entry_then_fail(inner):
        schedule.create_entry(inner, TIMER)
        schedule.cancel_entry(inner, "0")

    with pytest.raises(NotFoundError):
        assistant.run_tool(context, create_entry_then_fail, read_only=False)
    assert (count_entries(engine), wakeups) == (0, [])
