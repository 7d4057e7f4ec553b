import json
from datetime import UTC, datetime, time, timedelta

import pytest

from bellwire.common.timezones import get_timezone

TYPES = """
[types.comment]
title = "{{ title }}"

[types.receipt]
title = "{{ title }}"
mutable = false

[types.alarm]
title = "{{ title }}"
priority = "urgent"

[types.ride]
title = "{{ title }}"
quiet_hours = false
"""


class UserClient:
    """A client for the user "ana", who has one registered device."""

    def __init__(self, bellwire, config):
        self.bellwire, self.config = bellwire, config
        self.api, self.phone = bellwire.api("ana"), bellwire.register("ana")
        self.apply_config()

    def apply_config(self, extra_toml=""):
        self.config.write_text(TYPES + extra_toml)
        self.bellwire.migrate(self.config)

    def update_settings(self, **settings):
        response = self.api.patch("/v1/me", json=settings)
        assert response.status_code == 200, response.text
        return response.json()

    def get_json(self, path):
        return self.api.get(f"/v1/{path}").raise_for_status().json()

    def create_entry(self, **entry):
        return self.api.post("/v1/schedule", json=entry).raise_for_status().json()

    def send_notification(self, type, extra_arguments="", title=None, user="ana"):
        call = f"select bellwire.notify(cast(:user as text), :type, cast(:data as jsonb) {extra_arguments})"
        [(id,)] = self.bellwire.sql(call, user=user, type=type, data=json.dumps({"title": title or type}))
        self.bellwire.settle()
        return id

    def list_push_titles(self):
        return sorted(push.title for push in self.bellwire.pushes(self.phone))

    def explain_channel(self, id, channel="push"):
        response = self.bellwire.api().get("/v1/ops/explain", params={"notification_id": id})
        [trace] = response.raise_for_status().json()["notifications"]
        return next(item["text"] for item in trace["channels"] if item["channel"] == channel)

    def get_next_time(self, hour, minute=0, timezone="Asia/Tokyo"):
        now = self.bellwire.now().astimezone(get_timezone(timezone))
        today = datetime.combine(now, time(hour, minute), now.tzinfo)
        return (today + timedelta(days=today <= now)).astimezone(UTC)

    def run_until(self, instant, seconds=0):
        self.bellwire.run((instant - self.bellwire.now()).total_seconds() + seconds)


@pytest.fixture
def ana(bellwire, tmp_path):
    return UserClient(bellwire, tmp_path / "bellwire.toml")
