import json

import pytest


class OperationsClient:
    def __init__(self, bellwire):
        self.bellwire = bellwire
        self.api = bellwire.api()

    def notify(self, user="ana", extra_arguments="", type="message", title="Hello"):
        statement = (
            f"select bellwire.notify(cast(:user as text), :type, cast(:data as jsonb) {extra_arguments})"
        )
        return str(
            self.bellwire.sql(statement, user=user, type=type, data=json.dumps({"title": title}))[0][0]
        )

    def insert_rejected_notification(self):
        return str(self.bellwire.sql("select bellwire.notify('ana', 'message', '[]')")[0][0])

    def insert_finished_deliveries(self, count, status="failed", attempts=1):
        """Insert `count` deliveries with `status`, in one transaction so that no worker claims them."""
        with self.bellwire.engine.begin() as db:
            db.exec_driver_sql(
                f"select bellwire.notify('u' || n, 'message') from generate_series(1, {count}) n"
            )
            db.exec_driver_sql(
                f"update bellwire.deliveries set status = '{status}', attempts = {attempts}, error = 'boom', "
                "finished_at = bellwire.now() where status = 'pending'"
            )

    def get_json(self, path, **query):
        return self.api.get(f"/v1/ops/{path}", params=query).raise_for_status().json()

    def replay_dead_letters(self, **body):
        return self.api.post("/v1/ops/replay", json=body).raise_for_status().json()

    def get_channel_traces(self, id):
        [trace] = self.get_json("explain", notification_id=id)["notifications"]
        return {channel["channel"]: channel for channel in trace["channels"]}


@pytest.fixture
def ops(bellwire):
    return OperationsClient(bellwire)
