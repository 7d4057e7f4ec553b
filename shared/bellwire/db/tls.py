"""TLS configuration for Postgres connections. By default, pg8000 verifies no certificate."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import certifi

from bellwire.common.urls import is_loopback
from bellwire.errors import BellwireError

CA_VARIABLE = "BELLWIRE_DATABASE_CA"
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify")
TLS_UNSUPPORTED_MESSAGE = "Server refuses SSL"  # The text of pg8000's exception.
# OpenSSL's X509_V_ERR codes.
VALIDITY_PERIOD_ERRORS = (9, 10)
HOSTNAME_MISMATCH_ERRORS = (62, 64)


class TlsConfig(NamedTuple):
    context: ssl.SSLContext | bool  # True encrypts without verifying, and False is plain text.
    is_optional: bool = False  # Fall back to plain text if the server does not support TLS.


def build_tls_config(host: str, parameters: Mapping[str, str]) -> TlsConfig:
    """Build the TLS configuration from the URL's `parameters` and BELLWIRE_DATABASE_CA.

    Unlike in libpq, `prefer` and `require` verify a remote `host`, because providers put these modes in their
    URLs by default.
    """
    mode = parameters.get("sslmode", "prefer").lower()
    if mode not in SSL_MODES:
        raise BellwireError(f"The database URL has sslmode={mode}; use one of {', '.join(SSL_MODES)}")
    if mode == "disable" or "unix_sock" in parameters:
        return TlsConfig(False)
    ca_source = CA_VARIABLE if os.environ.get(CA_VARIABLE, "").strip() else "sslrootcert"
    ca = (os.environ[CA_VARIABLE] if ca_source == CA_VARIABLE else parameters.get("sslrootcert", "")).strip()
    is_optional = is_loopback(host) and mode in ("allow", "prefer")
    if is_optional and not ca:
        return TlsConfig(False)
    if mode == "no-verify" or (mode == "require" and is_loopback(host) and not ca):
        return TlsConfig(True)
    if mode == "verify-ca" and ca in ("", "system"):
        raise BellwireError(f"sslmode=verify-ca would accept any public certificate: set {CA_VARIABLE} too")
    context = _create_ssl_context(ca, ca_source)
    context.check_hostname = mode != "verify-ca"
    # Python 3.13 sets both flags. STRICT rejects a CA without a key usage, which some providers use.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return TlsConfig(context, is_optional)


def format_tls_error(error: BaseException) -> str | None:
    """Return the cause and the fix if `error` is a TLS failure, and otherwise None."""
    if error.args == (TLS_UNSUPPORTED_MESSAGE,):
        return (
            "the server offers no TLS. Enable it on the server, or on a private network add ?sslmode=disable"
        )
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    if error.verify_code in HOSTNAME_MISMATCH_ERRORS:
        fix = f"Use the host name that it was issued for, or set {CA_VARIABLE} and add ?sslmode=verify-ca"
    elif error.verify_code in VALIDITY_PERIOD_ERRORS:
        fix = "Renew it, or correct this machine's clock"
    else:
        fix = f"Set {CA_VARIABLE} to your provider's CA certificate, as PEM text or a file's path"
    return f"the server's certificate was rejected ({error.verify_message.rstrip('.')}). {fix}"


def _create_ssl_context(ca: str, ca_source: str) -> ssl.SSLContext:
    if ca in ("", "system"):
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())  # Python's macOS builds have no root certificates.
        return context
    is_pem_text = "-----BEGIN" in ca
    try:
        if is_pem_text:
            return ssl.create_default_context(cadata=ca.replace("\\n", "\n"))
        return ssl.create_default_context(cafile=Path(ca).expanduser())
    except (ssl.SSLError, TypeError):
        raise BellwireError(
            f"{ca_source} {'text' if is_pem_text else ca} contains no PEM certificate"
        ) from None
    except OSError as error:
        raise BellwireError(
            f"{ca_source} is neither PEM text nor a file: {ca[:200]!r}: {error.strerror}"
        ) from None
