"""A Pub/Sub REST emulator: topics, push and pull subscriptions, redelivery and dead letters."""

import asyncio
import itertools
import json
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Self

from fastapi import APIRouter
from pydantic import Base64Bytes, BeforeValidator, Field, model_validator

from bellwire.common.timestamps import format_timestamp
from bellwire_emulators.http_dispatcher import HttpDispatcher, SharedBackoff, Url
from bellwire_emulators.resources import Resource, ResourceCollection
from bellwire_emulators.rest import ApiError, Duration, Json, RestModel, add_route, parse_body

ID_PATTERN = r"(?!goog)[A-Za-z][-\w.~+%]{2,254}"
ACK_STATUSES = (102, 200, 201, 202, 204)
MIN_BACKOFF_SECONDS = 0.1  # Google's minimum delay after a nack, regardless of the retry policy.


class Topic(Resource):
    pass


class PushConfig(RestModel):
    push_endpoint: Url | None = None


class RetryPolicy(RestModel):
    minimum_backoff: Duration = Field(10, le=600)
    maximum_backoff: Duration = Field(600, le=600)


class DeadLetterPolicy(RestModel):
    dead_letter_topic: str
    max_delivery_attempts: Annotated[int, BeforeValidator(lambda count: count or 5)] = Field(5, ge=5, le=100)


class Subscription(Resource):
    topic: str
    push_config: PushConfig = Field(default_factory=PushConfig)
    ack_deadline_seconds: Annotated[int, BeforeValidator(lambda seconds: seconds or 10)] = Field(
        10, ge=10, le=600
    )
    retry_policy: RetryPolicy | None = None
    dead_letter_policy: DeadLetterPolicy | None = None

    def compute_backoff(self, failure_count: int) -> float:
        if not (policy := self.retry_policy):
            return MIN_BACKOFF_SECONDS
        delay_seconds = policy.minimum_backoff * 2.0 ** min(failure_count - 1, 60)
        return max(MIN_BACKOFF_SECONDS, min(delay_seconds, policy.maximum_backoff))


class Message(RestModel):
    data: Base64Bytes | None = None
    attributes: dict[str, str] | None = Field(None, max_length=100)

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if not (self.data or self.attributes):
            raise ValueError("a message requires data or at least one attribute")
        return self


class PublishRequest(RestModel):
    messages: list[Message] = Field(min_length=1, max_length=1000)


class PullRequest(RestModel):
    max_messages: int = Field(gt=0)


class AcknowledgeRequest(RestModel):
    ack_ids: list[str] = Field(min_length=1)


@dataclass
class Delivery:
    """A message that one subscription has not acknowledged."""

    message: Json
    attempts: int = 0
    lease_expires_at: float = 0
    push_task: asyncio.Task[None] | None = field(default=None, repr=False)


class PubSubEmulator:
    def __init__(self, dispatcher: HttpDispatcher) -> None:
        self._dispatcher = dispatcher
        self._message_ids = itertools.count(1)
        self._backlogs: defaultdict[str, dict[str, Delivery]] = defaultdict(dict)
        self._backoffs: defaultdict[str, SharedBackoff] = defaultdict(SharedBackoff)
        self._push_tasks: set[asyncio.Task[None]] = set()
        self.topics = ResourceCollection(
            Topic, "/v1/projects/{project}/topics", ID_PATTERN, on_change=self._handle_topic_change
        )
        self.subscriptions = ResourceCollection(
            Subscription,
            "/v1/projects/{project}/subscriptions",
            ID_PATTERN,
            validate=self._validate_subscription,
            on_change=self._restart_deliveries,
        )

    def add_routes(self, router: APIRouter) -> None:
        add_route(router, "POST", self.topics.path + "/{id}:publish", self._handle_publish)
        add_route(router, "POST", self.subscriptions.path + "/{id}:pull", self._handle_pull)
        add_route(router, "POST", self.subscriptions.path + "/{id}:acknowledge", self._handle_acknowledge)
        self.topics.add_routes(router, "PUT")
        self.subscriptions.add_routes(router, "PUT")

    def is_busy(self) -> bool:
        return bool(self._push_tasks)

    def count_backlog(self, subscription: str) -> int:
        return len(self._backlogs[subscription])

    def _validate_subscription(self, subscription: Subscription) -> None:
        self.topics.get(subscription.topic)
        if subscription.dead_letter_policy:
            self.topics.get(subscription.dead_letter_policy.dead_letter_topic)

    def _handle_topic_change(self, name: str) -> None:
        for subscription in self.subscriptions.items.values():
            if subscription.topic == name and name not in self.topics.items:
                subscription.topic = "_deleted-topic_"

    def _restart_deliveries(self, name: str) -> None:
        """Redeliver the backlog with the subscription's new settings, or discard it after a deletion."""
        self._backoffs.pop(name, None)
        for delivery in self._backlogs.pop(name, {}).values():
            if delivery.push_task:
                delivery.push_task.cancel()
            if name in self.subscriptions.items:
                self._enqueue_delivery(self.subscriptions.get(name), delivery)

    async def _handle_publish(self, topic: str, body: Json) -> Json:
        messages = parse_body(PublishRequest, body).messages
        return {"messageIds": [self._publish_message(topic, message.to_json()) for message in messages]}

    def _publish_message(self, topic: str, content: Json) -> str:
        self.topics.get(topic)
        message_id = str(next(self._message_ids))
        message = content | {"messageId": message_id, "publishTime": format_timestamp(datetime.now(UTC))}
        for subscription in self.subscriptions.items.values():
            if subscription.topic == topic:
                self._enqueue_delivery(subscription, Delivery(message))
        return message_id

    def _enqueue_delivery(self, subscription: Subscription, delivery: Delivery) -> None:
        self._backlogs[subscription.name][delivery.message["messageId"]] = delivery
        if url := subscription.push_config.push_endpoint:
            delivery.push_task = self._dispatcher.start_task(self._push_message(subscription, url, delivery))
            self._push_tasks.add(delivery.push_task)
            delivery.push_task.add_done_callback(self._push_tasks.discard)

    async def _push_message(self, subscription: Subscription, url: str, delivery: Delivery) -> None:
        message, policy = delivery.message, subscription.dead_letter_policy
        snake_case_fields = {"message_id": message["messageId"], "publish_time": message["publishTime"]}
        envelope: Json = {"message": message | snake_case_fields, "subscription": subscription.name}
        headers = {"Content-Type": "application/json"}
        backoff = self._backoffs[subscription.name]
        while True:
            started_at = await backoff.wait_until_resumed()
            delivery.attempts += 1
            if policy:
                envelope["deliveryAttempt"] = delivery.attempts
            body = json.dumps(envelope).encode()
            status = await self._dispatcher.send_request(
                "POST", url, headers, body, subscription.ack_deadline_seconds
            )
            if status in ACK_STATUSES:
                backoff.record_success()
                break
            backoff.record_failure(started_at)
            if policy and delivery.attempts >= policy.max_delivery_attempts:
                with suppress(ApiError):  # Keep retrying while the dead-letter topic is missing.
                    self._publish_message(
                        policy.dead_letter_topic, _build_dead_letter(subscription, delivery)
                    )
                    break
            await asyncio.sleep(subscription.compute_backoff(delivery.attempts))
        self._backlogs[subscription.name].pop(message["messageId"], None)

    async def _handle_pull(self, name: str, body: Json) -> Json:
        """Return available messages without blocking. Pull is supported so that dead letters can be read."""
        subscription = self.subscriptions.get(name)
        limit = parse_body(PullRequest, body).max_messages
        now = time.monotonic()
        if subscription.push_config.push_endpoint:
            raise ApiError("FAILED_PRECONDITION", f"{name} is a push subscription and does not support pull")
        available = [
            delivery for delivery in self._backlogs[name].values() if delivery.lease_expires_at <= now
        ][:limit]
        for delivery in available:
            delivery.lease_expires_at = now + subscription.ack_deadline_seconds
        received = [
            {"ackId": delivery.message["messageId"], "message": delivery.message} for delivery in available
        ]
        return {"receivedMessages": received}

    async def _handle_acknowledge(self, name: str, body: Json) -> Json:
        backlog = self._backlogs[self.subscriptions.get(name).name]
        for ack_id in parse_body(AcknowledgeRequest, body).ack_ids:
            backlog.pop(ack_id, None)
        return {}


def _build_dead_letter(subscription: Subscription, delivery: Delivery) -> Json:
    source_attributes = {
        "CloudPubSubDeadLetterSourceDeliveryCount": str(delivery.attempts),
        "CloudPubSubDeadLetterSourceSubscription": subscription.name.rpartition("/")[2],
    }
    return delivery.message | {"attributes": delivery.message.get("attributes", {}) | source_attributes}
