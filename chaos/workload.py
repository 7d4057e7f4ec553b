"""The simulated app's workload, generated deterministically from a seed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import NamedTuple


class WorkloadSize(NamedTuple):
    notification_count: int
    reminder_count: int
    broadcast_count: int
    user_count: int
    step_count: int
    duration_seconds: float  # The steps are spread evenly over this duration.
    round_count: int  # The number of times that each fault is injected.


FULL = WorkloadSize(
    100_000,
    reminder_count=10_000,
    broadcast_count=30_000,
    user_count=10_000,
    step_count=1000,
    duration_seconds=150,
    round_count=5,
)
SHORT = WorkloadSize(
    4000,
    reminder_count=400,
    broadcast_count=2000,
    user_count=400,
    step_count=200,
    duration_seconds=20,
    round_count=1,
)


class Item(NamedTuple):
    """A notification or a schedule entry. `label` is its title, and a notification's dedupe key."""

    label: str
    user_id: str
    type: str = "note"  # A notification type in bellwire.toml. For an entry, "reminder" or a job name.


class TokenTransfer(NamedTuple):
    token: str
    new_owner: str


@dataclass
class Step:
    """One transaction that rolls back, one that commits, and one API request."""

    transfer: TokenTransfer
    api_notification: Item
    notifications: list[Item] = field(default_factory=list)
    entries: list[Item] = field(default_factory=list)
    duplicates: list[Item] = field(default_factory=list)
    rolled_back: list[Item] = field(default_factory=list)
    started_at: float = 0  # Unix times, set when the step is executed.
    ended_at: float = 0

    @property
    def committed(self) -> list[Item]:
        return [*self.notifications, *self.entries, self.api_notification]


def generate_workload(size: WorkloadSize, seed: int) -> tuple[dict[str, str], Iterator[Step]]:
    """Return the initial owner of each token, and an infinite iterator of steps.

    A token is transferred at most once, and a user's first token is never transferred.
    """
    random = Random(seed)
    users = [f"user-{n}" for n in range(size.user_count)]
    owners = {f"{user}.{n}": user for user in users for n in range(random.choice((1, 1, 2, 3)))}
    transferred_tokens = random.sample(
        [token for token in owners if not token.endswith(".0")], size.step_count
    )
    previous_notifications: list[Item] = []

    def generate_step(index: int) -> Step:
        def generate_items(type: str, count: int, prefix: str = "") -> list[Item]:
            return [Item(f"{prefix or type}-{index}-{n}", random.choice(users), type) for n in range(count)]

        token = transferred_tokens[index] if index < size.step_count else f"new-{index}"
        old_owner = owners.get(token, users[0])
        new_owner = random.choice([user for user in random.sample(users, 2) if user != old_owner])
        api_notification, *notifications = generate_items("note", size.notification_count // size.step_count)
        # Notify both owners in the transaction that transfers the token, to expose a stale device lookup.
        notifications[:2] = (
            notifications[0]._replace(user_id=old_owner),
            notifications[1]._replace(user_id=new_owner),
        )
        previous_notifications.extend(notifications)
        sample_size = len(notifications) // 10
        # Each user gets eight comments in total, because a digest lists at most ten items.
        comments = [
            item._replace(user_id=users[index // 4 % size.user_count])
            for item in generate_items("comment", 2)
        ]
        broadcast = generate_items("news", size.broadcast_count if index == size.step_count // 5 else 0)
        reminders = generate_items("reminder", size.reminder_count // size.step_count)
        return Step(
            TokenTransfer(token, new_owner),
            api_notification,
            notifications=notifications + comments + broadcast,
            entries=reminders + generate_items("retried", 1) + generate_items("once", 1),
            duplicates=random.choices(previous_notifications, k=sample_size),
            # The next transaction commits the last dedupe key, so the rollback must release it.
            rolled_back=[*generate_items("note", sample_size, "rolled-back"), notifications[-1]],
        )

    return owners, map(generate_step, count())
