from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.connections import query_scalar

from bellwire.db.engine import check_connection, create_database_engine
from bellwire.db.url import parse_database_url
from bellwire.errors import BellwireError

CANONICAL_URL = "postgresql://app:s3cret@db.example.test:5432/app?sslmode=require"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f" {CANONICAL_URL}\r\n",
            f'"{CANONICAL_URL}"',
            f"' {CANONICAL_URL} '",
            f"psql '{CANONICAL_URL}'",
            f'DATABASE_URL="{CANONICAL_URL}"',
        ),
        "postgres://app:s3cret@DB.example.test/app?SSLMode=require",
        "POSTGRESQL+psycopg://app:s3cret@db.example.test?sslmode=require",
    ],
)
def test_parse_url_equivalent_formats_return_same_result(text):
    assert parse_database_url(text) == parse_database_url(CANONICAL_URL)


def test_parse_url_documented_examples_return_user_and_host(examples):
    addresses = [
        parse_database_url(url)[0] for url in examples("docs/databases.md", "URLs")["text"][0].split()
    ]
    assert {address.password for address in addresses} == {"secret"}
    assert [(address.username, address.host, address.port) for address in addresses] == [
        ("app", "db.example.com", 5432),
        ("app", "2001:db8::1", 5432),
        ("postgres.abcdefgh", "aws-0-eu-west-1.pooler.supabase.com", 6543),
        ("app", "ep-calm-sea-1.eu-central-1.aws.neon.tech", 5432),
        ("app", "/var/run/postgresql", 5432),
        ("app", "/cloudsql/my-project:europe-west1:main", 5432),
    ]


@given(st.text("ab1é@:/?#[]&='\" +%", min_size=1))
def test_parse_url_accepts_escaped_and_unescaped_passwords(password):
    for text in (quote(password, safe=""), *([] if "%" in password else [password])):
        address, _ = parse_database_url(f"'postgres://app:{text}@db.example.test/app'")
        assert (address.password, address.host, address.database) == (password, "db.example.test", "app")


def test_connect_with_escaped_or_unescaped_password_succeeds(debian):
    password, user = "p@ss/w:rd?#[1] 100%é", "postgres.abcdefgh"
    query_scalar(debian.url, f"""create role "{user}" login password '{password}'""")
    for text in (password, quote(password, safe="")):
        url = f"postgres://{user}:{text}@127.0.0.1:{debian.port}/postgres?pgbouncer=true"
        assert query_scalar(url, "select current_user") == user


def test_connect_with_each_socket_url_format_succeeds(debian):
    directory, port = debian.directory, debian.port
    for location in (
        f"/postgres?host={directory}&port={port}&sslmode=require",
        f"{quote(str(directory), safe='')}:{port}/postgres",
        f"/postgres?unix_sock={directory}/.s.PGSQL.{port}",
    ):
        assert query_scalar(
            f"postgresql://postgres:{debian.password}@{location}", "select inet_client_addr() is null"
        )


def test_connect_with_ipv6_address_succeeds(debian):
    if 'IPv6 address "::1", port' not in debian.log.read_text():
        pytest.skip("This machine has no IPv6 loopback")
    assert query_scalar(debian.url.replace("127.0.0.1", "[::1]"), "select family(inet_client_addr())") == 6


def test_connect_passes_options_to_server(debian):
    assert query_scalar(f"{debian.url}?options=-c%20neon.endpoint%3Dep-1", "show neon.endpoint") == "ep-1"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://app:s3cret@127.0.0.1:PORT/app", "must look like"),
        ("host=127.0.0.1 password=s3cret", "must look like"),
        ("postgres://app:s3cret", "must look like"),
        ("postgres://app:s3cret@127.0.0.1:99999/app", "port from 1 to 65535"),
        ("postgres://app:[YOUR-PASSWORD]@127.0.0.1:PORT/app", "replace it with the password"),
        ("postgres://app@127.0.0.1:PORT/app?password=s3cret", "unsupported parameter 'password'"),
        ("postgres://app:s3cret@127.0.0.1:PORT/app?sslmode=on", "use one of disable"),
        ("postgres://app:s3cret@127.0.0.1:PORT/app?application_name=a@localhost:PORT", "%40"),
        ("postgres://postgres:a@s3cret/s3cret?s3cret@127.0.0.1:PORT", "password authentication failed"),
    ],
)
def test_connect_invalid_url_reports_cause_and_omits_password(debian, url, cause):
    with pytest.raises(BellwireError, match=cause) as raised:
        check_connection(create_database_engine(url.replace("PORT", str(debian.port))))
    assert "s3cret" not in str(raised.value)
