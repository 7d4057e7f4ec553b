"""Pub/Sub behaviour that Bellwire depends on, tested on its emulator and on Google's if installed."""

import base64
import os
import shutil
import socket
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from google.api_core import exceptions

from bellwire_emulators.local_resources import bind_port, release_port
from bellwire_emulators.testing import until


def find_google_emulator_jar():
    """Return PUBSUB_EMULATOR_JAR, or the JAR in the Cloud SDK of the `gcloud` on the PATH."""
    if jar := os.environ.get("PUBSUB_EMULATOR_JAR"):
        return jar
    if gcloud := shutil.which("gcloud"):
        return max(
            Path(gcloud).resolve().parent.parent.glob("platform/pubsub-emulator/lib/*.jar"), default=None
        )
    return None


@pytest.fixture(scope="module")
def google_emulator_url():
    jar, java = find_google_emulator_jar(), shutil.which("java")
    if not (jar and java):
        pytest.skip("Google's Pub/Sub emulator, or Java, is not installed")
    port = release_port(bind_port(0))
    command = [java, "-XX:TieredStopAtLevel=1", "-jar", jar, "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command) as process:

        def is_listening():
            assert process.poll() is None, f"{jar} exited"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["emulator_url", "google_emulator_url"], ids=["bellwire", "google"])
def pubsub_url(request):
    return request.getfixturevalue(request.param)


def test_topic_supports_create_get_and_list_and_rejects_duplicate(publisher, project, topic):
    assert publisher.get_topic(topic=topic).name == f"{project}/topics/wake"
    with pytest.raises(exceptions.Conflict):
        publisher.create_topic(name=topic)
    assert [item.name for item in publisher.list_topics(project=project)] == [topic]


def test_delete_topic_detaches_subscriptions(
    publisher, subscriber, subscription_factory, message_sender, topic
):
    name = subscription_factory()
    publisher.delete_topic(topic=topic)
    assert subscriber.get_subscription(subscription=name).topic == "_deleted-topic_"
    for operation in (
        lambda: publisher.get_topic(topic=topic),
        message_sender,
        lambda: subscription_factory(name="late"),
    ):
        with pytest.raises(exceptions.NotFound):
            operation()


def test_subscription_supports_create_get_and_delete_and_rejects_duplicate(
    subscriber, subscription_factory, topic, function
):
    name = subscription_factory(function, ack_deadline_seconds=60)
    subscription = subscriber.get_subscription(subscription=name)
    assert subscription.topic == topic
    assert subscription.push_config.push_endpoint == function.url
    assert subscription.ack_deadline_seconds == 60
    with pytest.raises(exceptions.Conflict):
        subscription_factory(function)
    subscriber.delete_subscription(subscription=name)
    with pytest.raises(exceptions.NotFound):
        subscriber.get_subscription(subscription=name)


def test_publish_batch_returns_ids_in_order(publisher, subscription_factory, topic, message_puller):
    name, batch = subscription_factory(), [b"a", b"b", b"c"]
    message_ids = publisher.publish(topic=topic, messages=[{"data": data} for data in batch]).message_ids
    received = {item.message.message_id: item.message.data for item in message_puller(name, min_count=3)}
    assert [received[item] for item in message_ids] == batch


def test_publish_requires_data_or_attribute(message_sender):
    assert message_sender(b"", lane="push.normal")
    with pytest.raises(exceptions.BadRequest):
        message_sender(b"")


def test_push_sends_envelope_to_each_subscription(subscription_factory, message_sender, function_factory):
    functions = {name: function_factory() for name in ("first", "second")}
    names = {function: subscription_factory(function, name) for name, function in functions.items()}
    message_id = message_sender(b"\xff\xfe?", lane="push.normal")
    for function, name in names.items():
        request = function.wait_for_request()
        publish_time = request.json()["message"]["publishTime"]
        assert datetime.fromisoformat(publish_time).tzinfo
        assert (request.method, request.headers.get_content_type()) == ("POST", "application/json")
        assert request.json() == {
            "subscription": name,
            "message": {
                "data": base64.b64encode(b"\xff\xfe?").decode(),
                "attributes": {"lane": "push.normal"},
                "messageId": message_id,
                "message_id": message_id,
                "publishTime": publish_time,
                "publish_time": publish_time,
            },
        }


def test_push_redelivers_only_nacked_messages(subscription_factory, message_sender, function):
    function.statuses = [204, 500, 404]
    subscription_factory(function)
    acked_id = message_sender()
    assert function.wait_for_request().json()["message"]["messageId"] == acked_id
    nacked_id = message_sender()
    # A redelivery of the acknowledged message would arrive before these two redeliveries end.
    assert [function.wait_for_request().json()["message"]["messageId"] for _ in range(3)] == [nacked_id] * 3


def test_push_after_max_attempts_dead_letters_message(
    subscription_factory, message_sender, function, publisher, message_puller, project
):
    dead_letter_topic = publisher.create_topic(name=f"{project}/topics/dead").name
    dead_letter_subscription = subscription_factory(name="dead", topic=dead_letter_topic)
    function.get_status = lambda: 500
    subscription_factory(
        function, dead_letter_policy={"dead_letter_topic": dead_letter_topic, "max_delivery_attempts": 5}
    )
    message_sender(b"poison", lane="push.normal")
    dead_letter = message_puller(dead_letter_subscription, min_count=1)[0].message
    assert (dead_letter.data, dead_letter.attributes["lane"]) == (b"poison", "push.normal")
    assert function.requests.qsize() == 5
    assert dead_letter.attributes["CloudPubSubDeadLetterSourceDeliveryCount"] == "5"
