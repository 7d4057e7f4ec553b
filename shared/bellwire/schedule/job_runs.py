"""Runs jobs and prompts as webhook calls in their own queue, and reports each result to its user."""

import json
import re
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from bellwire.channels.base import PermanentDeliveryError
from bellwire.channels.models import Delivery, DeliveryDecision
from bellwire.channels.webhook import WebhookChannel, WebhookRequest, build_webhook_request
from bellwire.config.endpoint import Endpoint
from bellwire.config.jobs import Job
from bellwire.db.queries import load_queries
from bellwire.delivery.hooks import DecidedDelivery, DeliveryHooks
from bellwire.errors import Invalid
from bellwire.notifications.reasons import Reason
from bellwire.schedule.firing import enqueue_firing_notifications
from bellwire.schedule.job_repository import JOB_PREFIX, PROMPT_ENDPOINT, load_endpoints

SQL = load_queries(__file__)

MAX_SUMMARY_LENGTH = 2000
SAFE_LINK = re.compile(r"(?i)(?!(javascript|data|vbscript):)[^\s\x00-\x1f]{1,2000}")
SKIP_OUTCOMES: dict[Reason | None, str] = {
    Reason.REPLACED: "merged",
    Reason.EXPIRED: "missed",
    Reason.CANCELLED: "cancelled",
}


class JobRunHooks(DeliveryHooks):
    def __init__(self) -> None:
        self.endpoint_specs: dict[str, str] = {}  # The allow-list as of the latest claim.

    def after_claim(self, db: Connection, batch: list[Delivery]) -> None:
        self.endpoint_specs = load_endpoints(db)

    def before_save(self, db: Connection, decided: list[DecidedDelivery]) -> list[str]:
        ids = [delivery.id for delivery, decision in decided if decision.status != "pending"]
        return list(db.scalars(SQL["lock_entries"], {"ids": ids})) if ids else []

    def after_save(self, db: Connection, saved: list[DecidedDelivery]) -> None:
        reports = [_build_report(*each) for each in saved if each[1].status != "pending"]
        if reports:
            firings = db.scalar(SQL["save_reports"], {"reports": orjson.dumps(reports).decode()})
            enqueue_firing_notifications(db, firings)


class JobRunChannel(WebhookChannel):
    def __init__(self, provider: str, hooks: JobRunHooks) -> None:
        super().__init__(provider)
        self._hooks = hooks

    def render_message(self, delivery: Delivery) -> WebhookRequest:
        """Validate against the allow-list again, since it may have changed after the entry was created."""
        data = json.loads(delivery.data)
        call = data["job"]
        spec = self._hooks.endpoint_specs.get(JOB_PREFIX + call["name"] if call else PROMPT_ENDPOINT)
        if spec is None:
            missing = f"the job {call['name']}" if call else "[prompts]"
            raise PermanentDeliveryError(f"bellwire.toml no longer has {missing}")
        if not call:
            return build_webhook_request(
                delivery, Endpoint.load_stored(json.loads(spec)), data["occurrence_at"], data
            )
        job = Job.load_stored(json.loads(spec))
        try:
            call["args"] = job.validate_args(call["args"], delivery.user_id, data["workspace"])
        except Invalid as error:
            raise PermanentDeliveryError(str(error)) from None
        return build_webhook_request(delivery, job, data["occurrence_at"], data)


class JobResponse(BaseModel):
    summary: Any = None
    link: Any = None


def _build_report(delivery: Delivery, decision: DeliveryDecision) -> dict[str, Any]:
    """Report only the app's response. The error can name internal hosts, so it stays in the outbox."""
    try:
        response = JobResponse.model_validate_json(delivery.response_body)
    except ValidationError:
        response = JobResponse()
    summary = response.summary
    link = response.link.strip() if isinstance(response.link, str) else ""
    data = json.loads(delivery.data)
    return {
        "entry_id": data["entry_id"],
        "occurrence_at": data["occurrence_at"],
        "outcome": "succeeded" if decision.status == "sent" else SKIP_OUTCOMES.get(decision.reason, "failed"),
        "summary": summary.replace("\0", "")[:MAX_SUMMARY_LENGTH] if isinstance(summary, str) else None,
        "link": link if SAFE_LINK.fullmatch(link) else None,
    }
