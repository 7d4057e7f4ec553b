"""Validation and normalization in /v1/me and /v1/users/{id}."""

from hypothesis import given, settings
from hypothesis import strategies as st

from bellwire.users.preferences import MAX_MUTED_SUBJECTS, QuietHours
from bellwire.users.repository import mute_channel

DEFAULT_SETTINGS = dict.fromkeys(["time_zone", "locale", "quiet_hours", "email"]) | {
    "muted": {},
    "muted_subjects": [],
}
NIGHT = {"start": "22:00", "end": "07:00"}
INVALID_TIMES = [
    "",
    "7",
    "25:00",
    "13pm",
    "7:00Z",
    "7:00:30",
    "tomorrow",
    "mon 7:00",
    "2030-01-01 7:00",
    7,
    None,
]
INVALID_CHANGES = [
    *(({"quiet_hours": NIGHT | {"end": end}}, "quiet_hours.end") for end in INVALID_TIMES),
    ({"quiet_hours": {"start": "10pm", "end": "22:00"}}, "quiet_hours"),
    ({"quiet_hours": {"end": "7am"}}, "quiet_hours.start"),
    ({"quiet_hours": "22:00-07:00"}, "quiet_hours"),
    ({"time_zone": None}, "time_zone"),
    ({"time_zone": "Mars"}, "time_zone"),
    ({"locale": "Portuguese"}, "locale"),
    ({"locale": ""}, "locale"),
    ({"muted": {"coment": ["push"]}}, "muted.coment"),
    ({"muted": {"badge": ["push"]}}, "muted.badge"),
    ({"muted": {"receipt": ["push"]}}, "muted.receipt"),
    ({"muted": {"comment": ["sms"]}}, "muted.comment[0]"),
    ({"muted": {"comment": "push"}}, "muted.comment"),
    ({"muted_subjects": ["a\0"]}, "muted_subjects[0]"),
    ({"muted_subjects": [""]}, "muted_subjects"),
    ({"muted_subjects": ["x" * 501]}, "muted_subjects"),
    ({"muted_subjects": ["bellwire:digest"]}, "muted_subjects"),
    ({"muted_subjects": [str(n) for n in range(MAX_MUTED_SUBJECTS + 1)]}, "muted_subjects"),
    ({"email": "ana@example.com"}, "email"),
    ({"email": None}, "email"),
    ({"language": "de"}, "language"),
]


def test_settings_are_normalized_per_user_and_cleared_by_null(bellwire, ana):
    subjects = ['a,"b" {c}\\', "NULL", " Ünï "]
    assert ana.get_json("me") == DEFAULT_SETTINGS
    ana.update_settings(time_zone="asia/tokyo", quiet_hours={"start": " 10 P.M.", "end": "24:00"})
    ana.update_settings(
        muted={"comment": [" Push", "inbox", "push"], "receipt": []}, muted_subjects=subjects * 2
    )
    assert [ana.update_settings(locale=tag)["locale"] for tag in ("pt_br", "PT", " pt-BR ")] == [
        "pt-BR",
        "pt",
        "pt-BR",
    ]
    assert ana.get_json("me") == {
        "time_zone": "Asia/Tokyo",
        "locale": "pt-BR",
        "quiet_hours": {"start": "22:00", "end": "00:00"},
        "muted": {"comment": ["inbox", "push"]},
        "muted_subjects": subjects,
        "email": None,
    }
    assert bellwire.api("ben").get("/v1/me").json() == DEFAULT_SETTINGS
    assert ana.update_settings(muted={"*": ["email"]})["muted"] == {"*": ["email"]}
    assert (
        ana.update_settings(**dict.fromkeys(DEFAULT_SETTINGS.keys() - {"email"}))
        == ana.get_json("me")
        == DEFAULT_SETTINGS
    )


def test_invalid_setting_is_named_and_changes_nothing(ana):
    assert ana.api.patch("/v1/me", json={"quiet_hours": NIGHT}).json()["field"] == "quiet_hours"
    before = ana.update_settings(time_zone="Asia/Tokyo", quiet_hours=NIGHT)
    for body, field in INVALID_CHANGES:
        response = ana.api.patch("/v1/me", json={"locale": "de", "time_zone": "UTC"} | body)
        assert (response.status_code, response.json().get("field")) == (422, field), body
    assert ana.get_json("me") == before


def test_backend_sets_only_valid_single_email_address(bellwire, ana):
    backend = bellwire.api()
    backend.put("/v1/users/ana", json={"email": " Ana+x@Straße.example\n"}).raise_for_status()
    for local_part in ("a\r\nBcc: b", "a\n", "äna", "a b", "", "a..b", "a@b", "Ana <a", "a" * 65):
        assert (
            backend.put("/v1/users/ana", json={"email": f"{local_part}@x.example"}).json()["field"] == "email"
        )
    for domain in ("", "example", "x..example", "x.exa\nmple", "x.example,y.example", "-x.example"):
        assert backend.put("/v1/users/ana", json={"email": f"a@{domain}"}).json()["field"] == "email"
    assert ana.update_settings(locale="de")["email"] == "Ana+x@xn--strae-oqa.example"
    assert backend.put("/v1/users/ana", json={"email": None}).json() == DEFAULT_SETTINGS | {"locale": "de"}


def test_types_are_listed_for_user_and_service(bellwire, ana):
    listed = ana.get_json("types")
    assert {"name": "receipt", "channels": ["inbox", "push"], "mutable": False} in listed
    assert "badge" not in [item["name"] for item in listed]
    assert bellwire.api().get("/v1/types").json() == listed
    assert ana.api.get("/v1/types", headers={"Authorization": ""}).status_code == 401


def test_mutes_round_trip_after_type_becomes_immutable(ana):
    ana.apply_config('[types.news]\ntitle = "News"')
    muted = ana.update_settings(muted={"news": ["push"], "comment": ["push"]})["muted"]
    ana.apply_config('[types.news]\ntitle = "News"\nmutable = false')
    assert ana.update_settings(muted=muted)["muted"] == {"comment": ["push"]}


def test_mute_channel_keeps_other_mutes_and_skips_erased_user(bellwire, ana):
    ana.update_settings(muted={"comment": ["push"], "*": ["inbox"]})
    with bellwire.engine.begin() as db:
        for user in ("ana", "ana", "erased"):
            mute_channel(db, user, "comment", "email")
    assert bellwire.sql("select user_id from bellwire.users") == [("ana",)]
    assert ana.get_json("me")["muted"] == {"comment": ["email", "push"], "*": ["inbox"]}


@settings(derandomize=True)
@given(st.times(), st.sampled_from(["%H:%M", "%H.%M", " %H:%M:00 ", "%I:%M%p", "%I:%M %p"]))
def test_time_of_day_formats_are_equivalent(time_of_day, time_format):
    other = f"{(time_of_day.hour + 1) % 24}:00"
    assert QuietHours(start=time_of_day.strftime(time_format), end=other).start == f"{time_of_day:%H:%M}"
