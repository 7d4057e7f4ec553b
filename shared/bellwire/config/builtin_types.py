"""The notification types that exist without a declaration in bellwire.toml."""

from bellwire.config.notification_types import NotificationType

BADGE_TYPE = "badge"  # Reserved by the schema for the silent push that updates the badge count.

_ALERT_CATEGORY = "BELLWIRE_ALERT"
_REPORT_CATEGORY = "BELLWIRE_REPORT"
_REPORT_BODY = """{{ summary or {
    "succeeded": "Done", "failed": "It failed", "missed": "It was too late to run",
    "merged": "An identical job takes its place"}[outcome] }}"""


def _build_entry_type(icon: str, body: str, ttl: str, category: str, priority: str) -> NotificationType:
    """Build the type of the notifications that one kind of schedule entry sends."""
    push = {"data": ["entry_id", "occurrence_at"], "ttl": ttl, "category": category}
    templates = {"title": "{{ title }}", "body": body, "link": "{{ link }}"}
    options = {"icon": icon, "priority": priority, "push": push, "quiet_hours": category != _ALERT_CATEGORY}
    return NotificationType.model_validate(templates | options)


BUILTIN_TYPES = {
    "message": NotificationType(title="{{ title }}", body="{{ body }}", link="{{ link }}"),
    "reminder": _build_entry_type(
        "bell", "{{ message if message != title }}", "12h", _ALERT_CATEGORY, "normal"
    ),
    "timer": _build_entry_type("timer", "{{ message or 'Time is up' }}", "1h", _ALERT_CATEGORY, "urgent"),
    "job": _build_entry_type("cog", _REPORT_BODY, "24h", _REPORT_CATEGORY, "normal"),
    "prompt": _build_entry_type("sparkles", _REPORT_BODY, "24h", _REPORT_CATEGORY, "normal"),
}
