"""Pub/Sub tests that apply only to Bellwire's emulator. See also test_pubsub_conformance.py."""

import pytest
from google.api_core import exceptions


def test_push_with_non_ack_status_is_redelivered_on_same_connection(
    subscription_factory, message_sender, function
):
    function.statuses = [500, 404, 203]
    subscription_factory(function)
    message_id = message_sender()
    requests = [function.wait_for_request() for _ in range(4)]
    assert {request.json()["message"]["messageId"] for request in requests} == {message_id}
    assert len({request.client_port for request in requests}) == 1


def test_push_with_dropped_connection_is_redelivered(subscription_factory, message_sender, function):
    function.statuses = [None]
    subscription_factory(function)
    message_sender()
    assert function.wait_for_request().body == function.wait_for_request().body


def test_push_in_flight_does_not_block_next_message(subscription_factory, message_sender, function):
    function.block_responses()
    subscription_factory(function)
    message_ids = {message_sender(), message_sender()}
    assert {function.wait_for_request().json()["message"]["messageId"] for _ in message_ids} == message_ids


def test_endpoint_update_redelivers_only_unacknowledged_messages(
    subscription_factory, message_sender, subscriber, message_puller, function
):
    name = subscription_factory()
    message_sender()
    subscriber.acknowledge(subscription=name, ack_ids=[message_puller(name)[0].ack_id])
    unacknowledged_id = message_sender()
    assert len(message_puller(name)) == 1
    assert not message_puller(name)
    subscriber.update_subscription(
        subscription={"name": name, "push_config": {"push_endpoint": function.url}},
        update_mask={"paths": ["push_config"]},
    )
    assert function.wait_for_request().json()["message"]["messageId"] == unacknowledged_id


def test_invalid_request_error_names_field(subscription_factory, message_sender):
    with pytest.raises(exceptions.BadRequest, match=r"messages\.0: a message requires data"):
        message_sender(b"")
    with pytest.raises(exceptions.BadRequest, match=r"ackDeadlineSeconds.*601"):
        subscription_factory(ack_deadline_seconds=601)


def test_push_with_dead_letter_policy_includes_delivery_attempt(
    subscription_factory, message_sender, function, publisher, project
):
    """Check `deliveryAttempt`, which Pub/Sub documents but Google's emulator (0.8.20) omits."""
    dead_letter_topic = publisher.create_topic(name=f"{project}/topics/dead").name
    function.get_status = lambda: 500
    subscription_factory(function, dead_letter_policy={"dead_letter_topic": dead_letter_topic})
    message_sender()
    assert [function.wait_for_request().json()["deliveryAttempt"] for _ in range(5)] == [1, 2, 3, 4, 5]


def test_push_after_nacks_of_another_message_is_delayed(subscription_factory, message_sender, function):
    function.statuses = [500] * 4
    subscription_factory(function)
    message_sender()
    third_nack = [function.wait_for_request() for _ in range(4)][2]
    message_id = message_sender()
    while (request := function.wait_for_request()).json()["message"]["messageId"] != message_id:
        pass
    assert (request.received_at - third_nack.received_at).total_seconds() >= 0.4 + 0.8
