"""The send request schema. Google accepts camelCase or snake_case names, and rejects unknown fields."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints
from pydantic.alias_generators import to_camel

CaseInsensitive = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
Duration = Annotated[str, StringConstraints(pattern=r"^-?[0-9]+(\.[0-9]{1,9})?s$")]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, validate_by_name=True)


class Options(StrictModel):
    analytics_label: str | None = None


class Notification(StrictModel):
    title: str | None = None
    body: str | None = None
    image: str | None = None


class AndroidNotification(Notification):
    icon: str | None = None
    color: Annotated[str, StringConstraints(pattern=r"^#[0-9a-fA-F]{6}$")] | None = None
    sound: str | None = None
    tag: str | None = None
    click_action: str | None = None
    body_loc_key: str | None = None
    body_loc_args: list[str] | None = None
    title_loc_key: str | None = None
    title_loc_args: list[str] | None = None
    channel_id: str | None = None
    ticker: str | None = None
    sticky: bool | None = None
    event_time: str | None = None
    local_only: bool | None = None
    notification_priority: str | None = None
    default_sound: bool | None = None
    default_vibrate_timings: bool | None = None
    default_light_settings: bool | None = None
    vibrate_timings: list[Duration] | None = None
    visibility: str | None = None
    notification_count: int | None = None
    light_settings: dict[str, Any] | None = None
    bypass_proxy_notification: bool | None = None
    proxy: str | None = None


class Android(StrictModel):
    collapse_key: str | None = None
    priority: Annotated[Literal["NORMAL", "HIGH"], CaseInsensitive] | None = None
    ttl: Duration | None = None
    restricted_package_name: str | None = None
    data: dict[str, str] | None = None
    notification: AndroidNotification | None = None
    fcm_options: Options | None = None
    direct_boot_ok: bool | None = None
    bandwidth_constrained_ok: bool | None = None
    restricted_satellite_ok: bool | None = None


class ApnsOptions(Options):
    image: str | None = None


class Apns(StrictModel):
    headers: dict[str, str] | None = None
    payload: dict[str, Any] | None = None
    fcm_options: ApnsOptions | None = None
    live_activity_token: str | None = None


class WebpushOptions(Options):
    link: str | None = None


class Webpush(StrictModel):
    headers: dict[str, str] | None = None
    data: dict[str, str] | None = None
    notification: dict[str, Any] | None = None
    fcm_options: WebpushOptions | None = None


class Message(StrictModel):
    name: str | None = None
    fid: str | None = None
    token: str | None = None
    topic: str | None = None
    condition: str | None = None
    notification: Notification | None = None
    data: dict[str, str] | None = None
    android: Android | None = None
    android_v2: dict[str, Any] | None = None
    apns: Apns | None = None
    webpush: Webpush | None = None
    fcm_options: Options | None = None


class SendRequest(StrictModel):
    message: Message = Message()
    validate_only: bool | None = None
