"""FCM error responses, in the formats that Google documents or that third parties have recorded."""

from typing import Any

from starlette.responses import JSONResponse

ErrorDetail = dict[str, Any]

STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class MessageRejectedError(Exception):
    """An invalid send request. `response` is the error response that FCM returns for it."""

    def __init__(self, response: JSONResponse) -> None:
        self.response = response


def build_error_response(code: int, message: str, *details: ErrorDetail) -> JSONResponse:
    body: dict[str, Any] = {"code": code, "message": message, "status": STATUS_NAMES[code]}
    if details:
        body["details"] = details
    return JSONResponse({"error": body}, code)


def build_fcm_detail(code: str) -> ErrorDetail:
    return {"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code}


def build_bad_request_detail(field: str | None = None, description: str = "") -> ErrorDetail:
    detail: ErrorDetail = {"@type": "type.googleapis.com/google.rpc.BadRequest"}
    if field:
        detail["fieldViolations"] = [{"field": field, "description": description}]
    return detail


def build_parse_error(field: str, message: str) -> JSONResponse:
    """Build the response of Google's front end to an unparsable request. It has no FcmError detail."""
    return build_error_response(400, message, build_bad_request_detail(field, message))


def build_validation_error(field: str, message: str) -> JSONResponse:
    return build_error_response(
        400, message, build_bad_request_detail(field, message), build_fcm_detail("INVALID_ARGUMENT")
    )


def build_size_error(max_bytes: int) -> JSONResponse:
    message = f"Message is too large. The maximum is {max_bytes // 1024}K ({max_bytes} bytes)."
    return build_error_response(
        400, message, build_bad_request_detail(), build_fcm_detail("INVALID_ARGUMENT")
    )


def build_token_error(field: str) -> JSONResponse:
    return build_error_response(
        400,
        _INVALID_TOKEN_MESSAGE,
        build_fcm_detail("INVALID_ARGUMENT"),
        build_bad_request_detail(field, _INVALID_TOKEN_MESSAGE),
    )


def build_apns_token_error(message: str, status_code: int, reason: str) -> JSONResponse:
    """Build FCM's response when APNs rejects the device token behind a registration token."""
    apns_detail = {
        "@type": "type.googleapis.com/google.firebase.fcm.v1.ApnsError",
        "statusCode": status_code,
        "reason": reason,
    }
    return build_error_response(400, message, build_fcm_detail("INVALID_ARGUMENT"), apns_detail)


_INVALID_TOKEN_MESSAGE = "The registration token is not a valid FCM registration token"
_INVALID_ARGUMENT_MESSAGE = "Request contains an invalid argument."
_NOT_FOUND_MESSAGE = "Requested entity was not found."
_QUOTA_DETAIL = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [{"subject": "project", "description": "Sending limit exceeded."}],
}

ERROR_RESPONSES = {
    # Registration token errors.
    "UNREGISTERED": build_error_response(404, _NOT_FOUND_MESSAGE, build_fcm_detail("UNREGISTERED")),
    "INVALID_TOKEN": build_token_error("message.token"),
    "INVALID_TOKEN_TEXT_ONLY": build_error_response(
        400, _INVALID_TOKEN_MESSAGE, build_fcm_detail("INVALID_ARGUMENT")
    ),
    "INVALID_TOKEN_FIELD_ONLY": build_error_response(
        400,
        _INVALID_ARGUMENT_MESSAGE,
        build_bad_request_detail("message.token", "Invalid registration token"),
    ),
    "APNS_TOKEN_DISABLED": build_apns_token_error("APNs device token is disabled.", 410, "Unregistered"),
    "APNS_TOKEN_INVALID": build_apns_token_error("APNs device token is invalid", 400, "BadDeviceToken"),
    # Message errors.
    "INVALID_ARGUMENT": build_error_response(
        400, _INVALID_ARGUMENT_MESSAGE, build_fcm_detail("INVALID_ARGUMENT")
    ),
    "TOO_LARGE": build_size_error(4096),
    "INVALID_DATA": build_parse_error(
        "message.data[0].value", "Invalid value at 'message.data[0].value' (TYPE_STRING), 12"
    ),
    "INVALID_WEB_TTL": build_validation_error(
        "message.webpush.headers.TTL", "TTL must be a non-negative integer."
    ),
    "NO_TARGET": build_validation_error("message", "Recipient of the message is not set."),
    "INVALID_CONDITION": build_error_response(400, _INVALID_ARGUMENT_MESSAGE),
    # Project and credential errors.
    "NOT_FOUND": build_error_response(404, _NOT_FOUND_MESSAGE),
    "SENDER_ID_MISMATCH": build_error_response(
        403, "SenderId mismatch", build_fcm_detail("SENDER_ID_MISMATCH")
    ),
    "PERMISSION_DENIED": build_error_response(
        403, "Permission 'cloudmessaging.messages.create' denied on resource."
    ),
    "THIRD_PARTY_AUTH_ERROR": build_error_response(
        401, "Auth error from APNS or Web Push Service", build_fcm_detail("THIRD_PARTY_AUTH_ERROR")
    ),
    "APNS_AUTH_ERROR": build_error_response(
        401, "Auth error from APNS or Web Push Service", build_fcm_detail("APNS_AUTH_ERROR")
    ),
    "UNAUTHENTICATED": build_error_response(401, "Request had invalid authentication credentials."),
    # Quota and server errors.
    "QUOTA_EXCEEDED": build_error_response(
        429, "Quota exceeded.", _QUOTA_DETAIL, build_fcm_detail("QUOTA_EXCEEDED")
    ),
    "UNAVAILABLE": build_error_response(
        503, "The service is currently unavailable.", build_fcm_detail("UNAVAILABLE")
    ),
    "INTERNAL": build_error_response(500, "Internal error encountered.", build_fcm_detail("INTERNAL")),
    "UNSPECIFIED_ERROR": build_error_response(500, "Unknown error.", build_fcm_detail("UNSPECIFIED_ERROR")),
}
