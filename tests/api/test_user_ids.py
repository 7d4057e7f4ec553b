"""One user id rule for SQL, the Python client, tokens, bodies and paths."""

from urllib.parse import quote

import pytest
from sqlalchemy.exc import DBAPIError

pytestmark = pytest.mark.parametrize("user_id", ["a\nb", "a\r\nb", "a\x1bb"], ids=ascii)


def test_user_id_with_control_character_is_rejected_on_every_path(api, sql, notify, user_id):
    path = f"/v1/users/{quote(user_id)}"
    responses = [
        api(user_id).get("/v1/me"),
        api().post("/v1/send", json={"user_ids": [user_id], "type": "message"}),
        api().put(path, json={}),
        api().get(f"{path}/devices"),
    ]
    assert [response.status_code for response in responses] == [401, 422, 422, 422]
    assert all("line break or control character" in response.json()["detail"] for response in responses)
    with pytest.raises(DBAPIError, match="line break or control character"):
        sql("select bellwire.register_device(cast(:id as text), 'phone', 'ios')", id=user_id)
    notify(user_id)
    assert sql("select cast(status as text), error from bellwire.outbox") == [
        ("failed", "user_id contains a line break or control character")
    ]


def test_stored_user_id_with_control_character_is_erasable(api, sql, user_id):
    path = f"/v1/users/{quote(user_id)}"
    for erase_user in (
        lambda: api().delete(path).raise_for_status(),
        lambda: api().delete(f"{path}/devices").raise_for_status(),
        lambda: sql("select bellwire.forget_user(cast(:id as text))", id=user_id),
    ):
        sql(
            "insert into bellwire.devices (user_id, token, platform, is_fid) values (:id, 't', 'ios', false)",
            id=user_id,
        )
        erase_user()
        assert sql("select user_id from bellwire.devices") == []
