"""Fixtures that run Terraform and the Google provider without external network access."""

import json
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

TERRAFORM_DIRECTORY = Path(__file__).parents[2] / "terraform"
IGNORE_LOCAL_STATE = shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars*")
# An allow-list, because the environment may contain credentials, or a NO_PROXY that exempts Google hosts.
INHERITED_VARIABLES = ("PATH", "TF_CLI_CONFIG_FILE", "CHECKPOINT_DISABLE")


@dataclass
class TerraformModule:
    directory: Path
    env: dict[str, str]

    def run_command(self, *arguments):
        result = subprocess.run(
            ["terraform", *arguments, "-no-color"],
            cwd=self.directory,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def apply_variables(self, **variables):
        """Apply the module and return its outputs. `variables` persist for later commands."""
        (self.directory / "terraform.tfvars.json").write_text(json.dumps(variables))
        self.run_command("apply", "-auto-approve")
        return {
            name: output["value"] for name, output in json.loads(self.run_command("output", "-json")).items()
        }


@pytest.fixture(scope="session")
def closed_port():
    """A loopback port that is bound, to reserve it, but not listening."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]


@pytest.fixture(scope="session")
def module_factory(tmp_path_factory, system_program, closed_port):
    """A factory of initialized modules.

    `name` selects a subdirectory of terraform/ to copy. `files` (file name to text) instead creates a root
    module next to a checkout named bellwire.
    """
    system_program("terraform")
    proxy = f"http://127.0.0.1:{closed_port}"
    # Without a token, an unmocked provider would request default credentials from a metadata server.
    offline_env = {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "GOOGLE_OAUTH_ACCESS_TOKEN": "not-a-token"}

    def create_module(name="", files=None):
        home_directory = tmp_path_factory.mktemp("terraform")
        checkout = shutil.copytree(
            TERRAFORM_DIRECTORY, home_directory / "bellwire/terraform", ignore=IGNORE_LOCAL_STATE
        )
        directory = home_directory / "app" if files else checkout / name
        directory.mkdir(exist_ok=True)
        for file_name, text in (files or {}).items():
            (directory / file_name).write_text(text)
        # Without a mirror, this downloads the providers.
        TerraformModule(directory, dict(os.environ)).run_command("init")
        inherited_env = {key: os.environ[key] for key in INHERITED_VARIABLES if key in os.environ}
        return TerraformModule(directory, inherited_env | offline_env | {"HOME": str(home_directory)})

    return create_module
