"""Snapshot of the BELLWIRE_* environment variables and their defaults."""

import json
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from pydantic_settings import BaseSettings
from tests.surface.snapshot import SNAPSHOT_DIRECTORY, assert_matches_snapshot

PACKAGES = ("bellwire", "bellwire_functions", "bellwire_emulators", "bellwire_cli")
IOS_CATEGORIES = {"BELLWIRE_ALERT", "BELLWIRE_REPORT"}


def read_module_sources():
    """Yield (module name, source). Unlike pkgutil, this includes directories without an __init__.py."""
    for package in PACKAGES:
        directory = Path(import_module(package).__path__[0])
        for path in directory.rglob("*.py"):
            parts = path.relative_to(directory.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__"), path.read_text(encoding="utf-8")


def find_settings_classes():
    for module_name, source in read_module_sources():
        # Some other modules have side effects on import, such as running a command.
        if "Settings" in source:
            for member in vars(import_module(module_name)).values():
                if isinstance(member, type) and BaseSettings in member.__mro__[1:]:
                    yield member


def find_variable_literals():
    """Return the names that are string literals in the source, which covers os.environ and CLI options."""
    source = "".join(source for _, source in read_module_sources())
    return set(re.findall(r"""["'](BELLWIRE_[A-Z0-9_]+)["']""", source)) - IOS_CATEGORIES


def format_default(field):
    if field.is_required():
        return "(required)"
    default = field.get_default(call_default_factory=True)
    return "(unset)" if default is None else json.dumps(default, default=str)


def test_environment_variables_match_snapshot():
    # A variable has several defaults if settings classes disagree, such as one that only e-mail requires.
    defaults = defaultdict(set)
    for settings_class in find_settings_classes():
        for name, field in settings_class.model_fields.items():
            variable = field.validation_alias or settings_class.model_config["env_prefix"] + name
            defaults[variable.upper()].add(format_default(field))
    for variable in find_variable_literals():
        defaults.setdefault(variable, {"(not in a settings class)"})
    lines = [f"{variable} = {' | '.join(sorted(defaults[variable]))}\n" for variable in sorted(defaults)]
    assert_matches_snapshot("".join(lines), SNAPSHOT_DIRECTORY / "environment.txt")
