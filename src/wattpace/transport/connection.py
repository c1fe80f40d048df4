"""Every HTTP connection that wattpace opens: its address, its TLS and its errors."""

import re
import ssl
from pathlib import Path

import httpx2

from wattpace.errors import InputError
from wattpace.transport.addresses import is_loopback

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def parse_url(text: str, place: str, example: str) -> httpx2.URL:
    """An HTTP address. The refusal quotes it only if it cannot hold a login."""
    try:
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 < _port(url) < 2**16:
            return url
    except (httpx2.InvalidURL, UnicodeError):
        pass
    shown = "not valid" if "@" in text or "?" in text else repr(text)
    raise InputError(f"{place} is {shown}: give one such as {example}")


def _port(url: httpx2.URL) -> int:
    return 80 if url.port is None else url.port


def origin_of(url: httpx2.URL) -> str:
    """The scheme, the host and any unusual port. It holds no login."""
    return f"{url.scheme}://{url.netloc.decode()}"


def is_private(url: httpx2.URL) -> bool:
    """Whether what is sent there is hidden from the network."""
    return url.scheme == "https" or is_loopback(url.host)


def is_untrusted(error: Exception) -> bool:
    """Whether a request failed because of the server's certificate."""
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def connect(
    url: httpx2.URL,
    ca_file: Path | None,
    timeout_s: float,
    *,
    may_pin: bool = False,
    also: ssl.SSLContext | None = None,
) -> httpx2.Client:
    """A client that verifies TLS, follows no redirect and uses no proxy.

    Args:
        ca_file: Certificates to trust in place of the system's.
        may_pin: Also accept a server whose own certificate is in `ca_file`, whatever names and
            dates it bears. Devices leave the factory with one that fits no address.
        also: One more way of trusting the server.
    """
    # Loading the system's certificates is slow, and plain HTTP has no use for them.
    uses_tls = url.scheme == "https"
    trusts = [ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)]
    try:
        if uses_tls:
            trusts = [ssl.create_default_context(cafile=ca_file)]
        if uses_tls and ca_file and may_pin:
            trusts.append(_pinned(ca_file))
    except (OSError, ValueError) as error:
        raise InputError(f"{ca_file} is not a PEM certificate file: {error}") from error
    return httpx2.Client(
        transport=_EitherTrust([*trusts, also] if also else trusts),
        timeout=timeout_s,
        trust_env=False,
    )


def _pinned(file: Path) -> ssl.SSLContext:
    pins = set(map(ssl.PEM_cert_to_DER_cert, _PEM.findall(file.read_text(errors="replace"))))

    class PinnedSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            if self.getpeercert(binary_form=True) not in pins:
                raise ssl.SSLCertVerificationError(
                    ssl.SSL_ERROR_SSL, "[SSL: CERTIFICATE_VERIFY_FAILED] it is not the pinned one"
                )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.sslsocket_class = PinnedSocket
    return context


class _EitherTrust(httpx2.BaseTransport):
    """Tries each way of trusting the server. Nothing is sent until one has passed."""

    def __init__(self, trusts: list[ssl.SSLContext]) -> None:
        self._ways = [httpx2.HTTPTransport(verify=trust, trust_env=False) for trust in trusts]

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        first, *others = self._ways
        try:
            return first.handle_request(request)
        except httpx2.ConnectError as error:
            if not others or not is_untrusted(error):
                raise
        self._ways = [*others, first]
        return others[0].handle_request(request)

    def close(self) -> None:
        for way in self._ways:
            way.close()
