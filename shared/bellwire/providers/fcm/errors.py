"""Classifies the error responses of FCM."""

import re

from pydantic import BaseModel, Field, ValidationError

from bellwire.channels.models import SendResult, SendStatus

INVALID_ACCESS_TOKEN = SendResult(
    SendStatus.FAILED, "401 UNAUTHENTICATED: FCM rejected Bellwire's access token"
)
QUOTA_RETRY_DELAY_SECONDS = 60  # FCM's documented delay for a 429 without Retry-After.
NO_RESPONSE = "no response from FCM"
FOREIGN_RESPONSE = "the response was not FCM's"
# FCM reports these APNs errors as INVALID_ARGUMENT. DeviceTokenNotForTopic is absent, because a wrong
# bundle id causes it for every device.
APNS_TOKEN_REASONS = ("Unregistered", "ExpiredToken", "BadDeviceToken")
APNS_TOKEN_MESSAGE = re.compile(r"APNs device token is (disabled|invalid)", re.IGNORECASE)


class Violation(BaseModel):
    field: str = ""


class Detail(BaseModel):
    code: str = Field(default="", alias="errorCode")
    reason: str = ""
    violations: list[Violation] = Field(default=[], alias="fieldViolations")


class ErrorBody(BaseModel):
    status: str = ""
    message: str = ""
    details: list[Detail] = []


class ErrorResponse(BaseModel):
    error: ErrorBody


def classify_error(status: int, body: bytes, retry_after_seconds: float) -> SendResult:
    try:
        error = ErrorResponse.model_validate_json(body).error
    except ValidationError:  # The response came from a proxy or load balancer.
        error = ErrorBody(message=FOREIGN_RESPONSE)
    code = next((detail.code for detail in error.details if detail.code), "")
    message = f"{status} {code or error.status}".strip() + f": {error.message}"
    message = message.replace("\0", "")[:300]

    if status == 429:
        return SendResult(SendStatus.RETRY, message, retry_after_seconds or QUOTA_RETRY_DELAY_SECONDS)
    if status == 408 or not 400 <= status < 500:
        return SendResult(SendStatus.RETRY, message, retry_after_seconds)
    if code == "UNREGISTERED" or (status == 400 and _is_invalid_token_error(error)):
        return SendResult(SendStatus.UNREGISTERED, message)
    if status == 401 and code in ("", "UNSPECIFIED_ERROR"):
        return INVALID_ACCESS_TOKEN
    return SendResult(SendStatus.FAILED, message)


def is_sender_mismatch(result: SendResult) -> bool:
    return result.detail.startswith("403 SENDER_ID_MISMATCH")


def is_indeterminate(result: SendResult) -> bool:
    """Return whether FCM may have accepted the message, although the send did not succeed."""
    return result.detail.startswith(NO_RESPONSE) or result.detail.endswith(FOREIGN_RESPONSE)


def _is_invalid_token_error(error: ErrorBody) -> bool:
    """Distinguish a bad token from a bad payload, which is INVALID_ARGUMENT too but must delete no device."""
    if APNS_TOKEN_MESSAGE.search(error.message) or any(
        each.reason in APNS_TOKEN_REASONS for each in error.details
    ):
        return True
    if fields := {violation.field for detail in error.details for violation in detail.violations}:
        return bool(fields & {"message.token", "message.fid"})
    return "registration token is not" in error.message.lower()
