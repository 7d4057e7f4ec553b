"""The wake-up transport of the Cloud Run functions: Pub/Sub and Cloud Tasks.

Both clients use REST, because gRPC does not survive the server's fork. They are imported on first use,
because the import is slow.
"""

import hashlib
import json
import logging
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from bellwire.common.singleton import Singleton
from bellwire.config.settings import Settings
from bellwire.notifications.queues import Queue

if TYPE_CHECKING:
    from google.cloud.tasks_v2 import CloudTasksClient
    from google.pubsub_v1 import PublisherClient

log = logging.getLogger(__name__)

FIRING_WAKEUP = "schedule"  # Takes the place of the queue's name in a task for `tick`.
TIMEOUT_SECONDS = 3


class GoogleCloudTransport:
    def __init__(self, settings: Settings, endpoint_url: str | None = None) -> None:
        """With `endpoint_url`, both clients call that origin without credentials."""
        self._settings = settings
        self._endpoint_url = endpoint_url
        self._create_task_once = lru_cache(maxsize=4096)(self._create_task)
        self._get_publisher = Singleton(self._create_publisher)
        self._get_tasks_client = Singleton(self._create_tasks_client)

    def prepare_connection(self) -> None:
        self._get_publisher()
        self._get_tasks_client()

    def send_wakeup(self, queue: Queue) -> None:
        # A request that outlasts Pub/Sub's acknowledgement deadline would slow the whole subscription.
        if not queue.is_long_running:
            try:
                self._get_publisher().publish(
                    topic=self._settings.topic,
                    messages=[{"attributes": {"lane": queue.name}}],  # type: ignore[list-item]
                    retry=None,
                    timeout=TIMEOUT_SECONDS,
                )
                return
            except Exception as error:
                log.warning("Pub/Sub rejected a wake-up, so it is sent through Cloud Tasks: %s", error)
        self._create_task(self._settings.deliver_url, queue.name, None)

    def schedule_wakeup(self, queue: Queue, run_at: datetime) -> None:
        self._create_task_once(self._settings.deliver_url, queue.name, run_at)

    def schedule_firing(self, run_at: datetime) -> None:
        self._create_task_once(self._settings.tick_url, FIRING_WAKEUP, run_at)

    def _create_task(self, url: str, name: str, run_at: datetime | None) -> None:
        from google.api_core.exceptions import Conflict

        settings = self._settings
        attributes = {"lane": name, "at": run_at and run_at.isoformat()}
        request: dict[str, Any] = {
            "url": url,
            "headers": {"Content-Type": "application/json"},
            "body": json.dumps({"message": {"attributes": attributes}}).encode(),  # Pub/Sub's envelope.
        }
        if settings.invoker:
            request["oidc_token"] = {"service_account_email": settings.invoker, "audience": url}
        task: dict[str, Any] = {"http_request": request, "schedule_time": run_at}
        if run_at:
            # The name deduplicates tasks. It is a hash, because sequential names slow Cloud Tasks down.
            task["name"] = f"{settings.queue}/tasks/{hashlib.sha256(f'{name} {run_at}'.encode()).hexdigest()}"
        with suppress(Conflict):
            self._get_tasks_client().create_task(
                {"parent": settings.queue, "task": task}, timeout=TIMEOUT_SECONDS
            )

    def _create_publisher(self) -> "PublisherClient":
        from google.pubsub_v1 import PublisherClient
        from google.pubsub_v1.services.publisher.transports import PublisherRestTransport

        return PublisherClient(transport=PublisherRestTransport(**self._build_client_options()))

    def _create_tasks_client(self) -> "CloudTasksClient":
        from google.cloud.tasks_v2 import CloudTasksClient
        from google.cloud.tasks_v2.services.cloud_tasks.transports import CloudTasksRestTransport

        return CloudTasksClient(transport=CloudTasksRestTransport(**self._build_client_options()))

    def _build_client_options(self) -> dict[str, Any]:
        from google.auth.credentials import AnonymousCredentials

        if self._endpoint_url is None:
            return {}
        return {"host": self._endpoint_url, "credentials": AnonymousCredentials()}  # type: ignore[no-untyped-call]
