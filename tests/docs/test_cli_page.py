"""The commands of docs/cli.md, run verbatim."""

import os
import subprocess
import sys
from pathlib import Path


def test_first_commands_send_through_running_dev_stack(bellwire, examples, tmp_path):
    [script] = examples("docs/cli.md")["sh"]
    (tmp_path / ".bellwire").symlink_to(bellwire.stack.data_dir)
    bellwire.register("ana")
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)
    assert {push.title for push in bellwire.wait_for_pushes(2)} == {"Hello", "Order 42 is on its way"}
