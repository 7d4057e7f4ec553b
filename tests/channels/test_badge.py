import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from tests.support.sending import apply_config, send_notification

from bellwire_emulators.stack import run_stack
from bellwire_emulators.testing import Bellwire

MARK_READ = "select bellwire.mark_read('u', :subject)"


def list_badge_updates(bellwire):
    bellwire.settle()
    silent_pushes = [push for push in bellwire.pushes() if not push.data]
    return [(push.token, push.message["apns"]["payload"]["aps"]) for push in silent_pushes]


def count_badge_deliveries(bellwire):
    return len(bellwire.sql("select 1 from bellwire.outbox where type = 'badge'"))


def test_badge_each_read_method_updates_only_ios_devices(bellwire):
    bellwire.register("u", "iphone", "ios")
    bellwire.register("u", "pixel", "android")
    bellwire.register("other", "theirs", "ios")
    user, first_id = bellwire.api("u"), send_notification(bellwire, title="A")
    send_notification(bellwire, title="B", subject="chat")
    send_notification(bellwire, title="C")
    for _ in range(2):
        user.post(f"/v1/notifications/{first_id}/read").raise_for_status()
        bellwire.settle()
    for _ in range(2):
        bellwire.sql(MARK_READ, subject="chat")
        bellwire.settle()
    for _ in range(2):
        user.post("/v1/notifications/seen").raise_for_status()
    assert list_badge_updates(bellwire) == [("iphone", {"badge": count}) for count in (2, 1, 0)]
    assert len(user.get("/v1/notifications").json()) == 3


def test_badge_dismissed_reminder_decrements_count(bellwire):
    bellwire.register("u", "iphone", "ios")
    user = bellwire.api("u")
    entry = user.post("/v1/schedule", json={"kind": "reminder", "message": "Tea", "in": "1m"}).json()
    bellwire.run(61)
    user.post(f"/v1/schedule/{entry['id']}/done").raise_for_status()
    assert list_badge_updates(bellwire) == [("iphone", {"badge": 0})]


def test_badge_batched_reads_send_one_push_despite_mutes_and_quiet_hours(bellwire):
    bellwire.register("u", "iphone", "ios")
    for subject in "abc":
        send_notification(bellwire, title="A", subject=subject)
    hour = bellwire.now().hour
    quiet_hours = {"start": f"{hour:02}:00", "end": f"{(hour + 2) % 24:02}:00"}
    settings = {"time_zone": "UTC", "quiet_hours": quiet_hours, "muted": {"*": ["push"]}}
    bellwire.api("u").patch("/v1/me", json=settings).raise_for_status()
    bellwire.sql("select bellwire.mark_read('u', subject) from unnest(array['a', 'b']) as subject")
    assert list_badge_updates(bellwire) == [("iphone", {"badge": 1})]


def test_badge_read_digest_item_decrements_count(bellwire, tmp_path):
    apply_config(
        bellwire, tmp_path, '[types.comment]\ntitle = "A"\nbody = "{{ text }}"\ndigest.window = "5m"'
    )
    bellwire.register("u", "iphone", "ios")
    ids = [send_notification(bellwire, "comment", text=letter) for letter in "abc"]
    bellwire.run(301)
    [push] = bellwire.pushes()
    assert (push.title, push.body) == ("3 new notifications", "c")
    bellwire.api("u").post(f"/v1/notifications/{ids[-1]}/read").raise_for_status()
    assert list_badge_updates(bellwire) == [("iphone", {"badge": 2})]
    bellwire.api("u").post(f"/v1/notifications/{push.data['id']}/read").raise_for_status()
    assert list_badge_updates(bellwire)[-1] == ("iphone", {"badge": 0})


def test_badge_without_ios_device_or_prior_push_is_not_enqueued(bellwire):
    send_notification(bellwire, title="Before there was a device", subject="unsent")
    bellwire.register("u", platform="android")
    send_notification(bellwire, title="A", subject="pushed")
    bellwire.sql(MARK_READ, subject="pushed")
    bellwire.register("u", platform="ios")
    bellwire.sql(MARK_READ, subject="unsent")
    assert count_badge_deliveries(bellwire) == 0


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_mark_read_in_opposite_orders_does_not_block(bellwire, isolation):
    bellwire.register("u", "iphone", "ios")
    for subject in "ab":
        send_notification(bellwire, title="A", subject=subject)
    engine = bellwire.engine.execution_options(isolation_level=isolation)
    with engine.begin() as first_connection, engine.begin() as second_connection:
        for db, subject in [
            (first_connection, "a"),
            (second_connection, "b"),
            (first_connection, "b"),
            (second_connection, "a"),
        ]:
            db.execute(text("set local lock_timeout = '2s'"))
            db.execute(text(MARK_READ), {"subject": subject})
        bellwire.api("u").post("/v1/notifications/seen").raise_for_status()
    assert list_badge_updates(bellwire)[-1] == ("iphone", {"badge": 0})


def test_notify_badge_type_is_rejected(bellwire):
    with pytest.raises(DBAPIError, match="unknown notification type 'badge'"):
        bellwire.sql("select bellwire.notify('u', 'badge')")


def test_badge_disabled_sends_no_update(tmp_path, empty_database_url):
    options = {"database_url": empty_database_url, "env": {"BELLWIRE_BADGE": "false"}}
    with run_stack(tmp_path, **options) as stack, Bellwire(stack) as bellwire:
        bellwire.register("u", platform="ios")
        bellwire.sql("select bellwire.notify('u', 'message', subject => 'a')")
        bellwire.wait_for_pushes(1)
        bellwire.sql(MARK_READ, subject="a")
        assert (list_badge_updates(bellwire), count_badge_deliveries(bellwire)) == ([], 1)
