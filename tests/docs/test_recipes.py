"""The recipes of docs/recipes.md, run verbatim."""

import re
from datetime import timedelta

import pytest

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS


@pytest.fixture
def recipe_installer(bellwire, examples, tmp_path):
    """A function that installs a recipe until the end of the test."""
    created_objects = []

    def install_recipe(heading):
        recipe = examples("docs/recipes.md", heading)
        config = tmp_path / "bellwire.toml"
        config.write_text("\n".join(recipe["toml"]), encoding="utf-8")
        bellwire.migrate(config)
        with bellwire.engine.begin() as db:
            for script in recipe["sql"]:
                db.exec_driver_sql(script)
                created_objects.extend(re.findall(r"^create ((?:table|function) \w+)", script, re.MULTILINE))

    yield install_recipe
    for database_object in created_objects:
        bellwire.sql(f"drop {database_object} cascade")


def list_push_titles(bellwire, token=None):
    return [push.title for push in bellwire.pushes(token)]


def list_inbox(bellwire, user_id):
    return bellwire.api(user_id).get("/v1/notifications").json()


class TestAppointmentReminders:
    @pytest.fixture(autouse=True)
    def appointment_in_26_hours(self, bellwire, recipe_installer):
        recipe_installer("Appointment reminders")
        bellwire.register("ana")
        bellwire.sql(
            "insert into appointments (user_id, title, starts_at) values ('ana', 'Dentist', :at)",
            at=bellwire.now() + timedelta(hours=26),
        )

    def test_reminders_are_sent_one_day_and_one_hour_before(self, bellwire):
        bellwire.run(2 * HOUR_SECONDS - 120)
        assert list_push_titles(bellwire) == []
        assert list_inbox(bellwire, "ana") == []
        bellwire.run(240)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist"]
        bellwire.run(23 * HOUR_SECONDS - 240)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist"]
        bellwire.run(240)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist", "In an hour: Dentist"]
        assert bellwire.pushes()[0].data["link"] == "/appointments/1"

    def test_postponed_appointment_moves_reminders(self, bellwire):
        bellwire.sql("update appointments set starts_at = starts_at + interval '48 hours'")
        bellwire.run(2 * DAY_SECONDS)
        assert list_push_titles(bellwire) == []
        bellwire.run(26 * HOUR_SECONDS)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist", "In an hour: Dentist"]

    def test_appointment_moved_and_restored_sends_each_reminder_once(self, bellwire):
        bellwire.sql("update appointments set starts_at = starts_at + interval '48 hours'")
        bellwire.sql("update appointments set starts_at = starts_at - interval '48 hours'")
        bellwire.run(26 * HOUR_SECONDS)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist", "In an hour: Dentist"]
        bellwire.run(3 * DAY_SECONDS)
        assert len(bellwire.pushes()) == 2

    def test_appointment_moved_to_today_sends_only_second_reminder(self, bellwire):
        bellwire.sql("update appointments set starts_at = starts_at - interval '20 hours'")
        bellwire.run(2 * DAY_SECONDS)
        assert list_push_titles(bellwire) == ["In an hour: Dentist"]

    @pytest.mark.parametrize(
        "change", ["update appointments set cancelled = true", "delete from appointments"]
    )
    def test_cancel_skips_second_reminder_and_removes_first(self, bellwire, change):
        bellwire.run(3 * HOUR_SECONDS)
        assert len(list_inbox(bellwire, "ana")) == 1
        bellwire.sql(change)
        bellwire.run(2 * DAY_SECONDS)
        assert list_push_titles(bellwire) == ["Tomorrow: Dentist"]
        assert list_inbox(bellwire, "ana") == []

    def test_reassigned_appointment_notifies_new_user(self, bellwire):
        new_user_token = bellwire.register("ben")
        bellwire.sql("update appointments set user_id = 'ben'")
        bellwire.run(26 * HOUR_SECONDS)
        assert [push.token for push in bellwire.pushes()] == [new_user_token, new_user_token]

    def test_reminder_expired_during_outage_is_not_sent(self, bellwire):
        bellwire.jump(10 * HOUR_SECONDS)
        bellwire.run(DAY_SECONDS)
        assert list_push_titles(bellwire) == ["In an hour: Dentist"]


class TestChatMessages:
    @pytest.fixture(autouse=True)
    def two_conversations(self, bellwire, recipe_installer):
        recipe_installer("Chat messages")
        self.device_tokens = {user: bellwire.register(user) for user in ("ana", "ben", "cy")}
        bellwire.sql("insert into members values (1, 'ana'), (1, 'ben'), (2, 'ana'), (2, 'ben'), (2, 'cy')")

    def insert_message(self, bellwire, text, conversation=1):
        bellwire.sql(
            "insert into messages (conversation_id, sender, text) values (:id, 'ben', :text)",
            id=conversation,
            text=text,
        )

    def list_push_bodies(self, bellwire, user):
        return sorted(push.body for push in bellwire.pushes(self.device_tokens[user]))

    def test_burst_sends_one_push_per_conversation_and_none_to_sender(self, bellwire):
        self.insert_message(bellwire, "Lunch?")
        self.insert_message(bellwire, "Hello all", conversation=2)
        self.insert_message(bellwire, "At one?")
        bellwire.run(10)
        assert self.list_push_bodies(bellwire, "ana") == ["At one?", "Hello all"]
        assert self.list_push_bodies(bellwire, "cy") == ["Hello all"]
        assert self.list_push_bodies(bellwire, "ben") == []

    def test_steady_messages_do_not_postpone_the_push(self, bellwire):
        for number in range(6):
            self.insert_message(bellwire, str(number))
            bellwire.run(2)
            if number >= 2:
                assert self.list_push_bodies(bellwire, "ana") and len(list_inbox(bellwire, "ana")) == 1

    def test_later_message_replaces_earlier_push_and_inbox_item(self, bellwire):
        for text in ("Lunch?", "At one?"):
            self.insert_message(bellwire, text)
            bellwire.run(10)
        first, second = (push.message["android"]["notification"]["tag"] for push in bellwire.pushes())
        assert first == second
        assert [item["body"] for item in list_inbox(bellwire, "ana")] == ["At one?"]

    def test_read_skips_push_only_for_that_user(self, bellwire):
        self.insert_message(bellwire, "Hello all", conversation=2)
        bellwire.sql("update members set read_at = now() where user_id = 'ana' and conversation_id = 2")
        bellwire.run(10)
        assert self.list_push_bodies(bellwire, "ana") == []
        assert self.list_push_bodies(bellwire, "cy") == ["Hello all"]
        assert bellwire.api("ana").get("/v1/notifications/unread").json() == {"count": 0}

    def test_message_after_read_notifies_again(self, bellwire):
        self.insert_message(bellwire, "Lunch?")
        bellwire.sql("update members set read_at = now() where user_id = 'ana'")
        self.insert_message(bellwire, "At one?")
        bellwire.run(10)
        assert self.list_push_bodies(bellwire, "ana") == ["At one?"]
        assert bellwire.api("ana").get("/v1/notifications/unread").json() == {"count": 1}
