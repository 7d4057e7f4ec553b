"""The job allow-list: its declaration in bellwire.toml, and validation of job arguments against it."""

import os
import tomllib
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellwire.config.jobs import Job
from bellwire.config.loader import Config, load_config
from bellwire.errors import BellwireError, Invalid
from bellwire.schedule.job_repository import list_allowed_jobs, require_prompt_endpoint, validate_job_call
from bellwire.schema.migrate import migrate_database

URL = "https://app.example/hook"
CONFIG_TOML = f"""
[jobs.refresh]
url = "{URL}"
timeout = "1m 30s"
[jobs.refresh.args]
directory = {{ type = "path", roots = ["/srv/{{workspace}}"] }}
full = {{ type = "boolean", default = false }}
depth = {{ type = "integer", default = 0 }}
share = {{ type = "number", default = 1, choices = [0.5, 1] }}
mode = {{ type = "string", default = "quick", choices = ["quick", "deep"] }}
note = {{ type = "string", default = "" }}

[jobs.learn]
url = "{URL}"

[prompts]
url = "{URL}"
"""
CONFIG = Config.model_validate(tomllib.loads(CONFIG_TOML))
REFRESH = CONFIG.jobs["refresh"]
DEFAULTS = {"directory": "/srv/acme", "full": False, "depth": 0, "share": 1.0, "mode": "quick", "note": ""}


def validate_refresh_args(workspace="acme", **args):
    return REFRESH.validate_args({"directory": "/srv/acme", **args}, "ana", workspace)


def build_job(**args):
    return Job.model_validate({"url": URL, "args": args})


@pytest.mark.parametrize(
    ("name", "raw_value", "expected"),
    [
        ("full", None, False),
        ("full", " TRUE", True),
        ("depth", " 3 ", 3),
        ("depth", 3.0, 3),
        ("share", "0.5", 0.5),
        ("mode", " Deep", "deep"),
        ("note", " $(date); é ", " $(date); é "),
        ("directory", " /srv/acme/ ", "/srv/acme"),
        ("directory", "//srv//acme/./a/../b", "/srv/acme/b"),
        ("directory", "/../srv/other/../acme/..a", "/srv/acme/..a"),
    ],
)
def test_argument_is_coerced_to_declared_type(name, raw_value, expected):
    validated = validate_refresh_args(**{name: raw_value})
    assert validated == DEFAULTS | {name: expected}
    assert type(validated[name]) is type(expected)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("flags", "--all", "unknown argument; this job takes directory, full, depth, share, mode, note"),
        ("full", "maybe", "valid boolean"),
        ("depth", True, "true is a boolean"),
        ("depth", 1.5, "1.5: .*valid integer"),
        ("depth", 2**53, "less than or equal"),
        ("share", float("nan"), "finite"),
        ("share", 2, "not one of 0.5, 1.0"),
        ("mode", "slow", "'slow' is not one of 'quick', 'deep'"),
        ("note", ["a"], "valid string"),
        ("note", 7, "valid string"),
        ("note", "x" * 1001, "at most 1000"),
        ("note", "a\0", "NUL"),
        ("note", "\ud800", "unicode"),
        ("directory", None, "required"),
        ("directory", "", "not an absolute path"),
        ("directory", "srv/acme", "not an absolute path"),
        ("directory", "/srv", "outside /srv/acme"),
        ("directory", "/srv/acme/../other", "outside /srv/acme"),
        ("directory", "/srv/acme-old", "outside /srv/acme"),
        ("directory", "/srv/ACME", "outside /srv/acme"),
        ("directory", "/srv/{workspace}", "outside /srv/acme"),
        ("directory", "/srv/acme/.. /", "ends in a space"),
        ("directory", "/srv/acme/..\\other", "backslash"),
        ("directory", "/srv/acme/a\nb", "control character"),
        ("directory", "/srv/acme/a\x85b", "control character"),
        ("directory", "/srv/acme/\0", "NUL"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_argument_error_names_field(name, value, reason):
    with pytest.raises(Invalid, match=reason) as raised:
        validate_refresh_args(**{name: value})
    assert raised.value.field == f"job.args.{name}"
    assert len(str(raised.value).encode()) < 200


@pytest.mark.parametrize("placeholder", ["workspace", "user_id"])
@pytest.mark.parametrize("name", [None, "", ".", "..", "a/b", "a/..", "/", "a\\b", "a\n"])
def test_placeholder_with_invalid_directory_name_is_rejected(placeholder, name):
    owner = {"user_id": "ana", "workspace": "acme", placeholder: name}
    with pytest.raises(Invalid, match=f"(needs a|the) {placeholder}"):
        build_job(at={"type": "path", "roots": [f"/srv/{{{placeholder}}}"]}).validate_args(
            {"at": "/srv/a/b"}, **owner
        )


def test_missing_workspace_keeps_other_roots_and_default_is_substituted():
    roots = ["/srv/{workspace}", "/home/{user_id}/"]
    backup = build_job(at={"type": "path", "roots": roots, "default": "/home/{user_id}/notes"})
    assert backup.validate_args({}, "ana", None) == {"at": "/home/ana/notes"}
    with pytest.raises(Invalid, match=r"outside /srv/\{user_id\} and /home/ana"):
        backup.validate_args({"at": "/srv/ana"}, "ana", "{user_id}")


def test_arguments_have_total_size_limit_and_reject_duplicates():
    names = list("abcde")
    with pytest.raises(Invalid, match="limit is 4,096"):
        build_job(**{name: {"type": "string"} for name in names}).validate_args(
            dict.fromkeys(names, "x" * 900), "ana", None
        )
    with pytest.raises(Invalid, match="twice"):
        validate_refresh_args(full=True, FULL=False)


@given(st.lists(st.sampled_from(["..", ".", "", " ", ".. ", "srv", "acme", "acme2", "a\\.."]), max_size=7))
def test_accepted_path_equals_realpath_and_validation_is_idempotent(names):
    raw_value = "/".join(["/srv/acme", *names])
    with suppress(Invalid):
        path = validate_refresh_args(directory=raw_value)["directory"]
        assert path == os.path.realpath(raw_value.strip())
        assert f"{path}/".startswith("/srv/acme/")
        assert REFRESH.args["directory"].validate_value(path, {"workspace": "acme"}) == path


def test_args_schema_matches_validation():
    schema = REFRESH.build_args_schema()
    jsonschema.validate(validate_refresh_args(), schema)
    assert schema["required"] == ["directory"]
    for invalid_args in ({"mode": "slow"}, {"depth": "x"}, {"flags": 1}):
        assert not jsonschema.Draft202012Validator(schema).is_valid(validate_refresh_args() | invalid_args)


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        ('type = "list"', "'string', 'integer', 'number', 'boolean' or 'path'"),
        ('type = "string", defualt = "a"', "did you mean 'default'"),
        ('type = "path"', "a path needs roots"),
        ('type = "string", roots = ["/a"]', 'roots need type = "path"'),
        ('type = "path", roots = ["/a"], choices = ["/a"]', "roots, not choices"),
        ('type = "path", roots = ["srv"]', "not an absolute path"),
        ('type = "path", roots = ["/srv/{team}"]', "no placeholder but"),
        ('type = "path", roots = ["/srv/{workspace}/.."]', "without .."),
        ('type = "path", roots = ["/srv/{workspace}-{user_id}"]', "two users could share"),
        ('type = "path", roots = ["/srv"], default = "/opt"', "default: '/opt' is outside /srv"),
        ('type = "integer", default = "many"', "default: 'many'"),
        ('type = "integer", choices = [1, "x"]', "choices: 'x'"),
        ('type = "integer", choices = [1], default = 2', "default: 2 is not one of 1"),
    ],
)
def test_invalid_declaration_error_names_toml_key(tmp_path, argument, reason):
    path = tmp_path / "bellwire.toml"
    path.write_text(f'[jobs.a]\nurl = "{URL}"\nargs.b = {{ {argument} }}')
    with pytest.raises(BellwireError, match=rf"jobs\.a\.args\.b.*{reason}"):
        load_config(path)


def test_migrate_syncs_allow_list_with_config(engine):
    assert migrate_database(engine, CONFIG) == ["Added job refresh", "Added job learn", "Added prompts"]
    assert migrate_database(engine, CONFIG) == []
    with engine.begin() as db:
        assert list_allowed_jobs(db) == CONFIG.jobs
        require_prompt_endpoint(db)
        job_call = validate_job_call(db, " Refresh", {"Directory": "/srv/acme"}, "ana", "acme")
        assert job_call == {"name": "refresh", "args": DEFAULTS}
        with pytest.raises(Invalid, match="unknown job 'prompt'; use learn, refresh"):
            validate_job_call(db, "prompt", {}, "ana", "acme")

    changed = Config(jobs={"learn": Job(url=URL, attempts=1)})
    assert migrate_database(engine, changed) == [
        "Updated job learn",
        "Removed job refresh",
        "Removed prompts",
    ]
    with engine.begin() as db:
        with pytest.raises(Invalid, match="unknown job 'refresh'; use learn"):
            validate_job_call(db, "refresh", {"directory": "/srv/acme"}, "ana", "acme")
        with pytest.raises(Invalid, match=r"no \[prompts\]"):
            require_prompt_endpoint(db)
