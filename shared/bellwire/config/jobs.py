"""The [jobs.NAME] table of bellwire.toml."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from bellwire.common.validation import match_case_insensitive
from bellwire.config.base import Name
from bellwire.config.endpoint import Endpoint
from bellwire.config.job_arguments import Argument, ArgumentValue
from bellwire.errors import Invalid

MAX_ARGS_BYTES = 4096  # The arguments share a notification's data with the title and message.


class Job(Endpoint):
    description: str = ""
    args: dict[Name, Argument] = Field(default_factory=dict)

    def validate_args(
        self, args: Mapping[str, Any] | None, user_id: str, workspace: str | None
    ) -> dict[str, ArgumentValue]:
        """Return every declared argument, with defaults applied and paths normalized, or raise `Invalid`."""
        provided = self._normalize_argument_names(args or {})
        validated = {}
        for name, argument in self.args.items():
            try:
                validated[name] = argument.validate_value(
                    provided.get(name), {"user_id": user_id, "workspace": workspace}
                )
            except ValueError as error:
                raise Invalid(f"job.args.{name}", str(error)) from None
        if (size := len(json.dumps(validated, ensure_ascii=False).encode())) > MAX_ARGS_BYTES:
            raise Invalid(
                "job.args", f"the arguments are {size:,} bytes as JSON; the limit is {MAX_ARGS_BYTES:,}"
            )
        return validated

    def build_args_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: argument.build_json_schema() for name, argument in self.args.items()},
            "required": [name for name, argument in self.args.items() if argument.default is None],
            "additionalProperties": False,
        }

    def _normalize_argument_names(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Key `args` by their declared names, matched case-insensitively."""
        provided = {}
        for key, value in args.items():
            name = match_case_insensitive(key, self.args)
            if name is None:
                field = f"job.args.{reprlib.repr(key)[1:-1]}"
                raise Invalid(field, f"unknown argument; this job takes {', '.join(self.args) or 'none'}")
            if name in provided:
                raise Invalid(f"job.args.{name}", "the argument is specified twice")
            provided[name] = value
        return provided
