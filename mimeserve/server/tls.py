"""The certificate and key for HTTPS, as the PEM files that Python's ssl module reads."""

import ssl
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from ..handler.common.errors import LoadError
from ..serializers.base import is_installed
from .config import Tls


def from_files(certificate: Path, private_key: Path) -> Tls:
    try:
        # With no password at all, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, private_key, password="")
    except OSError as error:
        expected = "expected a PEM certificate and its unencrypted key"
        raise LoadError(f"cannot use {certificate} and {private_key}: {expected}: {error}") from None
    return Tls(certificate.absolute(), private_key.absolute())


def from_keystore(path: Path, password: str, folder: Path) -> Tls:
    _require_cryptography("a keystore")
    from cryptography.hazmat.primitives.serialization import pkcs12

    try:
        key, certificate, chain = pkcs12.load_key_and_certificates(path.read_bytes(), password.encode())
    except (OSError, ValueError) as error:
        raise LoadError(f"cannot open the keystore {path} with keystore_pass: {error}") from None
    if key is None or certificate is None:
        raise LoadError(f"the keystore {path} does not hold both a key and its certificate")
    return _write(key, [certificate, *chain], folder)


def self_signed(folder: Path) -> Tls:
    _require_cryptography("a self-signed certificate")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=3650))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    return _write(key, [builder.sign(key, hashes.SHA256())], folder)


def _write(key: Any, certificates: list[Any], folder: Path) -> Tls:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    files = Tls(folder / "certificate.pem", folder / "key.pem")
    files.certificate.write_bytes(b"".join(each.public_bytes(Encoding.PEM) for each in certificates))
    files.private_key.touch(0o600)
    files.private_key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return files


def _require_cryptography(purpose: str) -> None:
    if not is_installed("cryptography"):
        remedy = "install it, or set certificate_file and private_key_file"
        raise LoadError(f"{purpose} needs the package cryptography: {remedy}")
