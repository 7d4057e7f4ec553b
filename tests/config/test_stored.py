"""Reading of configuration and settings that another release stored."""

import json

import pytest
from pydantic import ValidationError

from bellwire.config.endpoint import Endpoint
from bellwire.config.notification_types import NotificationType
from bellwire.notifications.inbox import get_items_by_ids, list_inbox_items
from bellwire.notifications.rendering import get_renderer
from bellwire.operations.explain import ExplainQuery, explain_notifications
from bellwire.schedule import entries
from bellwire.schedule.entry_times import resolve_timezone
from bellwire.schedule.job_repository import list_allowed_jobs
from bellwire.schedule.models import EntryChanges, NewEntry
from bellwire.schedule.timezone_changes import move_entries_to_timezone
from bellwire.users.repository import ProfileChanges, get_profile, list_types, update_profile

URL = "https://app.example/hook"


def test_load_stored_unknown_keys_and_channels_are_ignored():
    spec = {
        "title": "Hi",
        "future": 1,
        "channels": ["sms", "webhook"],
        "webhook": {"url": URL, "future": 1},
        "digest": {"window": 60, "future": 1},
        "locales": {"de": {"push": {"title": "Hallo", "future": 1}}},
    }
    renderer = get_renderer(json.dumps(spec | {"earlier_versions": [{"spec": {"title": "{{"}}]}))
    assert renderer.spec.channels == ("webhook",)
    assert renderer.render_push("{}", locale="de")[0] == "Hallo"
    assert NotificationType.load_stored({"channels": ["sms"]}).channels == ()
    assert Endpoint.load_stored(spec["webhook"]).url == URL
    with pytest.raises(ValidationError, match="unknown key 'future'"):
        NotificationType.model_validate(spec)


@pytest.mark.parametrize(
    "spec", ['{"title": "{{ a | future }}"}', '{"title": "{% future %}"}', '{"priority": 7}', "[]"]
)
def test_unloadable_type_renders_empty_until_migration(db, spec):
    types = {"paid": {"title": "{{ title }}"}}
    db.configure(types=types)
    ids = [db.notify(type="paid"), db.notify()]
    db.sql(
        "update bellwire.types set spec = :spec, queues = '{push.normal,sms.normal}' where name = 'paid'",
        spec=spec,
    )
    with db.engine.begin() as connection:
        assert [item.title for item in list_inbox_items(connection, "u1", 50)] == ["Hi", ""]
        assert [item.title for _, item in get_items_by_ids(connection, ids)] == ["", "Hi"]
        traces = explain_notifications(connection, ExplainQuery(user_id="u1")).notifications
        assert [trace.title for trace in traces] == ["Hi", ""]
        assert {each.name: each.channels for each in list_types(connection)}["paid"] == ["inbox", "push"]
    db.configure(types=types)
    with db.engine.begin() as connection:
        assert [item.title for item in list_inbox_items(connection, "u1", 50)] == ["Hi", "Hi"]


def test_list_allowed_jobs_unloadable_job_is_omitted(db):
    for name, argument in {"job:a": {"type": "string", "future": 1}, "job:b": {"type": "future"}}.items():
        spec = json.dumps({"url": URL, "future": 1, "args": {"x": argument}})
        db.sql("insert into bellwire.job_endpoints (name, spec) values (:name, :spec)", name=name, spec=spec)
    with db.engine.begin() as connection:
        assert list(list_allowed_jobs(connection)) == ["a"]


@pytest.mark.parametrize("locale", ["tlh-Piqd", "not a locale", "-", "zh-abc"])
def test_render_unknown_zone_and_locale_uses_defaults(locale):
    renderer = get_renderer(
        json.dumps({"title": "{{ at | local('%H:%M') }}", "locales": {"de": {"title": "-"}}})
    )
    assert renderer.render_item('{"at": "2030-01-01T09:00:00Z"}', "Mars/Olympus", locale).title == "09:00 UTC"


@pytest.mark.parametrize("repeat", [None, {"kind": "daily"}, {"kind": "cron", "expression": "0 9 * * *"}])
def test_unknown_stored_zone_can_be_read_and_replaced(db, repeat):
    with db.engine.begin() as connection:
        update_profile(connection, "u1", ProfileChanges(time_zone="Europe/Berlin"))
        for follow_user in (True, False):
            fields = {
                "kind": "reminder",
                "at": "2090-01-01T09:00",
                "repeat": repeat,
                "follow_user": follow_user,
            }
            entry = entries.create_entry(connection, "u1", NewEntry.model_validate(fields))
    db.sql("update bellwire.users set time_zone = 'Mars/Olympus', locale = 'not a locale'")
    db.sql("update bellwire.entries set series = replace(series, 'Europe/Berlin', 'Mars/Olympus')")
    with db.engine.begin() as connection:
        assert get_profile(connection, "u1").time_zone == "Mars/Olympus"
        assert resolve_timezone(connection, "u1", None) is None
        assert [each.time_zone for each in entries.list_entries(connection, "u1", "upcoming", 9)] == [
            "Etc/UTC"
        ] * 2
        update_profile(connection, "u1", ProfileChanges(muted_subjects=["a"]))
        changes = ProfileChanges(time_zone="Asia/Tokyo", locale="ja")
        update_profile(
            connection, "u1", changes, lambda zone: move_entries_to_timezone(connection, "u1", zone)
        )
        entries.update_entry(connection, "u1", entry.id, EntryChanges(time_zone="Asia/Tokyo"))
        repaired = entries.list_entries(connection, "u1", "upcoming", 9)
        assert [(each.time_zone, each.due_at.hour) for each in repaired] == [("Asia/Tokyo", 0)] * 2
