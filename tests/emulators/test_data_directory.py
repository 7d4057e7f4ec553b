import subprocess

from bellwire_emulators.local_resources import load_or_create_secret, lock_data_directory


def test_data_directory_is_git_ignored_only_if_initially_empty(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").touch()
    with lock_data_directory(tmp_path / ".bellwire") as data_dir, lock_data_directory(tmp_path / "app"):
        load_or_create_secret(data_dir / "service_key")
    git_status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=tmp_path, text=True)
    assert "app/main.py" in git_status
    assert ".bellwire" not in git_status
