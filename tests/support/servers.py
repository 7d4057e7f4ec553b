"""Servers that pip cannot install: Debian's Postgres 15, with TLS and a socket, and PgBouncer."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sqlalchemy import make_url

from bellwire_emulators import local_resources
from bellwire_emulators.postgres import NOBODY_ID
from bellwire_emulators.processes import spawn_process
from bellwire_emulators.testing import until

PEM = serialization.Encoding.PEM


def create_certificate(name, issuer=None):
    """Create a CA certificate if `issuer` is None. It has no key usage, which strict X.509 checks reject."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer.subject if issuer else subject, subject, key.public_key(), 1, now - day, now + day
    ).add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    if issuer:
        names = [x509.DNSName(name), x509.DNSName("localhost")]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    signed = builder.sign(issuer.key if issuer else key, hashes.SHA256())
    return SimpleNamespace(key=key, subject=subject, pem=signed.public_bytes(PEM).decode())


@pytest.fixture(scope="session")
def other_ca():
    return create_certificate("Another CA").pem


@pytest.fixture(scope="session")
def debian(system_program):
    """Debian's Postgres 15, with a certificate for db.example.test and localhost."""
    bin_directory = Path(system_program("/usr/lib/postgresql/15/bin/postgres")).parent
    account = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []} if os.geteuid() == 0 else {}
    ca = create_certificate("A provider's CA")
    server = create_certificate("db.example.test", ca)
    key = server.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    # Not under tmp_path, which `nobody` cannot access and which is too long for a socket path.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory, password, port = (
            Path(name),
            uuid4().hex,
            local_resources.release_port(local_resources.bind_port(0)),
        )
        for file, content in {"password": password, "crt": server.pem, "key": key.decode()}.items():
            (directory / file).write_text(content)
            (directory / file).chmod(0o600)
        for path in (directory, *directory.iterdir()) if account else ():
            shutil.chown(path, NOBODY_ID, NOBODY_ID)
        options = {"cwd": directory, "env": {"LC_ALL": "C"}, **account}
        initdb_arguments = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        subprocess.run(
            [bin_directory / "initdb", *initdb_arguments.split()], check=True, capture_output=True, **options
        )
        server_arguments = f"-D data -h 127.0.0.1,::1 -p {port} -k {directory} -F"
        server_arguments += " -l --ssl_cert_file=../crt --ssl_key_file=../key"
        log = directory / "log"
        with spawn_process(
            [bin_directory / "postgres", *server_arguments.split()], log, signal.SIGINT, **options
        ):
            until(lambda: "ready to accept" in log.read_text())
            url = f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
            yield SimpleNamespace(
                url=url, password=password, port=port, directory=directory, ca=ca.pem, log=log
            )


@pytest.fixture(scope="session")
def pgbouncer(system_program, tmp_path_factory):
    """`with pgbouncer(url) as pooled_url`: transaction mode, resetting the session each time."""

    @contextmanager
    def run_pgbouncer(url):
        directory = tmp_path_factory.mktemp("pgbouncer")
        port = local_resources.release_port(local_resources.bind_port(0))
        server = make_url(url)
        (directory / "users").write_text(f'"{server.username}" "{server.password}"\n')
        (directory / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory / 'users'}\npool_mode = transaction\n"
            "default_pool_size = 4\nserver_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        user_arguments = ["--user", "nobody"] if os.geteuid() == 0 else []
        command = [system_program("pgbouncer"), *user_arguments, directory / "ini"]
        with spawn_process(command, directory / "log", signal.SIGKILL):
            until(lambda: "process up" in (directory / "log").read_text())
            yield server.set(port=port).render_as_string(hide_password=False)

    return run_pgbouncer
