"""The send route, for backends without SQL access."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints

from bellwire.app.commands import notifications
from bellwire.common.validation import RequestModel, ResponseModel
from bellwire.notifications.send import NewNotification
from bellwire_functions.api.dependencies import IdempotentServiceContext
from bellwire_functions.api.fields import Instant, UserId
from bellwire_functions.api.routing import create_authenticated_router

MAX_RECIPIENTS = 10_000

router = create_authenticated_router("Sending")


class SendRequest(RequestModel):
    user_ids: list[UserId] = Field(min_length=1, max_length=MAX_RECIPIENTS)
    type: Annotated[str, StringConstraints(strip_whitespace=True, max_length=255)]
    """A type from bellwire.toml, or the built-in `message`."""
    data: dict[str, Any] | None = None
    """The variables for the type's templates."""
    dedupe_key: str | None = None
    """A user who already had this key is not notified again."""
    subject: str | None = None
    """Replaces the user's older notification on this subject."""
    send_at: Instant | None = None
    """The notification is hidden and not sent until this time."""
    expires_at: Instant | None = None
    """Nothing is sent after this time."""


class SendResponse(ResponseModel):
    ids: list[str]
    """The notifications' ids, in the order of `user_ids`."""


@router.post("/send", status_code=202)
def send_notification(body: SendRequest, context: IdempotentServiceContext) -> SendResponse:
    """Notify all of `user_ids`, or none on an error. Requires the service key."""
    return SendResponse(ids=notifications.send_notification(context, NewNotification(**dict(body))))
