"""The Pub/Sub, Cloud Tasks and Cloud Scheduler emulators, with a shared HTTP dispatcher."""

from fastapi import APIRouter

from bellwire_emulators.http_dispatcher import HttpDispatcher
from bellwire_emulators.pubsub import PubSubEmulator
from bellwire_emulators.scheduler import SchedulerEmulator
from bellwire_emulators.tasks import TasksEmulator
from bellwire_emulators.virtual_clock import VirtualClock


class CloudEmulators:
    def __init__(self) -> None:
        self.dispatcher = HttpDispatcher()
        self.business_clock = VirtualClock()
        self.pubsub = PubSubEmulator(self.dispatcher)
        self.tasks = TasksEmulator(self.dispatcher, self.business_clock)
        # Scheduler uses real time, because a relay session's duration is in real time.
        self.scheduler = SchedulerEmulator(self.dispatcher, VirtualClock())

    def add_routes(self, router: APIRouter) -> None:
        for service in (self.pubsub, self.tasks, self.scheduler):
            service.add_routes(router)

    def is_busy(self) -> bool:
        """Return whether a pushed message or a due task is pending or in flight."""
        return self.pubsub.is_busy() or self.tasks.is_busy()
