import socket
import ssl

import pg8000
import pytest
from tests.support.connections import query_scalar

from bellwire.db.engine import check_connection, create_database_engine
from bellwire.errors import BellwireError

CA_VARIABLE = "BELLWIRE_DATABASE_CA"
IS_ENCRYPTED_QUERY = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"


@pytest.fixture
def remote_url(debian, monkeypatch):
    """The server's URL with a remote host name. All names resolve to loopback."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    return debian.url.replace("127.0.0.1", "db.example.test")


def get_connection_error(url):
    with pytest.raises(BellwireError) as raised:
        check_connection(create_database_engine(url))
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("query", ["", "?sslmode=prefer", "?sslmode=require", "?sslmode=verify-full"])
def test_tls_remote_host_requires_trusted_ca(remote_url, query, debian, other_ca, monkeypatch):
    assert f"Set {CA_VARIABLE}" in get_connection_error(remote_url + query)
    monkeypatch.setenv(CA_VARIABLE, other_ca)
    assert f"Set {CA_VARIABLE}" in get_connection_error(remote_url + query)
    monkeypatch.setenv(CA_VARIABLE, debian.ca)
    assert query_scalar(remote_url + query, IS_ENCRYPTED_QUERY)


def test_tls_ca_accepts_path_or_pem_text(remote_url, debian, other_ca, tmp_path, monkeypatch):
    file = tmp_path / "ca.pem"
    file.write_text(debian.ca)
    assert query_scalar(f"{remote_url}?sslrootcert={file}", IS_ENCRYPTED_QUERY)
    for ca in (
        f" {file}\n",
        other_ca + debian.ca,
        *(debian.ca.replace("\n", line_ending) for line_ending in ("\r\n", "\\n")),
    ):
        monkeypatch.setenv(CA_VARIABLE, ca)
        assert query_scalar(f"{remote_url}?sslrootcert=/no/such/file", IS_ENCRYPTED_QUERY)


@pytest.mark.parametrize("ca", ["/no/such/file", __file__, "-----BEGIN CERTIFICATE-----\nabc"])
def test_tls_invalid_ca_error_names_variable(remote_url, monkeypatch, ca):
    monkeypatch.setenv(CA_VARIABLE, ca)
    assert get_connection_error(remote_url).startswith(CA_VARIABLE)


def test_tls_hostname_mismatch_fails_except_with_verify_ca(remote_url, debian, monkeypatch):
    url = remote_url.replace("db.example", "other.example")
    assert f"set {CA_VARIABLE} too" in get_connection_error(f"{url}?sslmode=verify-ca")
    monkeypatch.setenv(CA_VARIABLE, debian.ca)
    assert "Use the host name that it was issued for" in get_connection_error(url)
    assert query_scalar(f"{url}?sslmode=verify-ca", IS_ENCRYPTED_QUERY)


def test_tls_strict_default_context_accepts_ca_without_key_usage(remote_url, debian, monkeypatch):
    create_default_context = ssl.create_default_context

    def create_strict_context(**options):
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    monkeypatch.setenv(CA_VARIABLE, debian.ca)
    assert query_scalar(remote_url, IS_ENCRYPTED_QUERY)
    with pytest.raises(ssl.SSLCertVerificationError):
        pg8000.connect(
            "postgres",
            "db.example.test",
            port=debian.port,
            ssl_context=create_strict_context(cadata=debian.ca),
        )


def test_tls_opt_out_requires_explicit_sslmode(remote_url, postgres_url):
    assert query_scalar(f"{remote_url}?sslmode=no-verify", IS_ENCRYPTED_QUERY)
    assert not query_scalar(f"{remote_url}?sslmode=disable", IS_ENCRYPTED_QUERY)
    assert "sslmode=disable" in get_connection_error(postgres_url.replace("127.0.0.1", "db.example.test"))


def test_tls_loopback_is_verified_only_with_explicit_ca(debian, postgres_url, other_ca, monkeypatch):
    url = debian.url.replace("127.0.0.1", "localhost")
    assert not query_scalar(url, IS_ENCRYPTED_QUERY)
    assert query_scalar(f"{url}?sslmode=require", IS_ENCRYPTED_QUERY)
    monkeypatch.setenv(CA_VARIABLE, other_ca)
    assert f"Set {CA_VARIABLE}" in get_connection_error(url)
    assert not query_scalar(postgres_url, IS_ENCRYPTED_QUERY)
