"""A node's own certificate. It follows from the token, so whoever has that can verify it."""

import hmac
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


@contextmanager
def own_certificate(token: str) -> Iterator[Path]:
    """A PEM file with the certificate and its key, which never reaches a disk."""
    key, certificate = _derived(token)
    with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
        file.write(
            certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        yield Path(f"/proc/self/fd/{file.fileno()}")


def trust_in(token: str) -> ssl.SSLContext:
    """Accepts only a server that knows the token, under whatever name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=_derived(token)[1].decode())
    return context


def _derived(token: str) -> tuple[Ed25519PrivateKey, bytes]:
    # Heads and nodes of different releases must derive the same key and name.
    seed = hmac.digest(token.encode(), b"wattpace node certificate", "sha256")
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "wattpace node")])
    # Valid at any date, since a server may boot with its clock unset.
    dates = datetime(1970, 1, 1), datetime(9999, 12, 31)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    return key, certificate.public_bytes(Encoding.PEM)
