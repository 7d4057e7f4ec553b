"""The topics, queue and jobs that connect the four functions in a local run."""

import time
from typing import Literal

from bellwire.errors import BellwireError
from bellwire_emulators.local_resources import create_local_client
from bellwire_emulators.rest import Json

PROJECT = "bellwire-local"
REGION = "local"
LOCATION = f"projects/{PROJECT}/locations/{REGION}"
TOPIC = f"projects/{PROJECT}/topics/bellwire-wake"
SUBSCRIPTION = f"projects/{PROJECT}/subscriptions/bellwire-deliver"
DEAD_LETTER_TOPIC = f"projects/{PROJECT}/topics/bellwire-dead"
DEAD_LETTER_SUBSCRIPTION = f"projects/{PROJECT}/subscriptions/bellwire-dead"
QUEUE = f"{LOCATION}/queues/bellwire"
TICK_JOB = f"{LOCATION}/jobs/bellwire-tick"
# A relay session lasts 330 s and starts every 300 s. A job cannot overlap itself, so two jobs alternate.
RELAY_JOBS = {
    f"{LOCATION}/jobs/bellwire-relay-a": "0-59/10 * * * *",
    f"{LOCATION}/jobs/bellwire-relay-b": "5-59/10 * * * *",
}
RELAY_INTERVAL_SECONDS = 300
DEADLINE_SECONDS = {"deliver": 60, "tick": 60, "relay": 400}  # Request timeouts, as deployed.
# Much shorter than in a deployment, so that a restarted function receives its wake-ups immediately.
MIN_BACKOFF = "0.1s"
MAX_BACKOFF = "0.4s"


def create_cloud_resources(
    emulator_url: str, *, deliver_url: str, tick_url: str, relay_url: str
) -> dict[str, str]:
    """Create the resources at `emulator_url`, and return the environment variables that refer to them."""
    subscription = {
        "topic": TOPIC,
        "pushConfig": {"pushEndpoint": deliver_url},
        "ackDeadlineSeconds": DEADLINE_SECONDS["deliver"],
        "retryPolicy": {"minimumBackoff": MIN_BACKOFF, "maximumBackoff": MAX_BACKOFF},
        "deadLetterPolicy": {"deadLetterTopic": DEAD_LETTER_TOPIC, "maxDeliveryAttempts": 100},
    }
    queue = {"name": QUEUE, "retryConfig": {"minBackoff": MIN_BACKOFF, "maxBackoff": MAX_BACKOFF}}
    tick_job = {
        "name": TICK_JOB,
        "schedule": "* * * * *",
        "httpTarget": {"uri": tick_url},
        "attemptDeadline": f"{DEADLINE_SECONDS['tick']}s",
    }
    relay_job = {
        "httpTarget": {"uri": relay_url},
        "attemptDeadline": f"{DEADLINE_SECONDS['relay']}s",
        "retryConfig": {
            "maxRetryDuration": "60s",
            "minBackoffDuration": MIN_BACKOFF,
            "maxBackoffDuration": MAX_BACKOFF,
        },
    }
    _send_requests(
        emulator_url,
        ("PUT", f"/v1/{TOPIC}", {}),
        ("PUT", f"/v1/{DEAD_LETTER_TOPIC}", {}),
        ("PUT", f"/v1/{SUBSCRIPTION}", subscription),
        ("PUT", f"/v1/{DEAD_LETTER_SUBSCRIPTION}", {"topic": DEAD_LETTER_TOPIC}),
        ("POST", f"/v2/{LOCATION}/queues", queue),
        ("POST", f"/v1/{LOCATION}/jobs", tick_job),
        *(
            ("POST", f"/v1/{LOCATION}/jobs", relay_job | {"name": name, "schedule": schedule})
            for name, schedule in RELAY_JOBS.items()
        ),
    )
    return {
        "BELLWIRE_PROJECT": PROJECT,
        "BELLWIRE_TOPIC": TOPIC,
        "BELLWIRE_QUEUE": QUEUE,
        "BELLWIRE_DELIVER_URL": deliver_url,
        "BELLWIRE_TICK_URL": tick_url,
        "BELLWIRE_EMULATOR_URL": emulator_url,
    }


def start_job(emulator_url: str, job: Literal["relay", "tick"]) -> None:
    """Start `job` asynchronously, unless it is already running."""
    name = get_current_relay_job(time.time()) if job == "relay" else TICK_JOB
    _send_requests(emulator_url, ("POST", f"/v1/{name}:run", {}))


def get_current_relay_job(timestamp: float) -> str:
    """Return the relay job last scheduled at or before `timestamp`. The other must stay idle for its run."""
    return list(RELAY_JOBS)[int(timestamp // RELAY_INTERVAL_SECONDS) % 2]


def _send_requests(emulator_url: str, *requests: tuple[str, str, Json]) -> None:
    with create_local_client(base_url=emulator_url, timeout=30) as client:
        for method, path, body in requests:
            response = client.request(method, path, json=body)
            if response.is_error:
                raise BellwireError(f"Emulator request {method} {path} failed: {response.text}")
