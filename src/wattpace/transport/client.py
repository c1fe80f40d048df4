"""The caller's side: JSON over HTTP with a token, and never the token in the clear."""

import json
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from wattpace.errors import InputError, WattpaceError
from wattpace.transport.addresses import is_loopback


class ServiceError(WattpaceError):
    """The service refused, with an HTTP `status`, or gave no usable answer, with None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Keeps its connection between calls. `ca_file` is trusted in place of the system's."""

    def __init__(
        self, url: str, token: str, *, ca_file: Path | None = None, timeout_s: float = 5.0
    ) -> None:
        self.url = url.rstrip("/")
        # Loading the system's certificates is slow, and plain HTTP has no use for them.
        trust = _trust(ca_file) if _uses_tls(url) else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            verify=trust,
            timeout=timeout_s,
            trust_env=False,
        )

    def get(self, path: str, **query: Any) -> Any:
        """The answer's JSON."""
        with self._exchange("GET", path, params=query) as response:
            return json.loads(response.read())

    def post(self, path: str, body: object) -> Any:
        """Send JSON, and return the answer's."""
        with self._exchange("POST", path, json=body) as response:
            return json.loads(response.read())

    def follow(self, path: str, *, silence_s: float, **query: Any) -> Generator[Any]:
        """Each line of JSON as it comes. Raises once nothing has come for `silence_s`."""
        with self._exchange("GET", path, params=query, timeout=silence_s) as response:
            yield from map(json.loads, response.iter_lines())

    def close(self) -> None:
        """Close the connection."""
        self._http.close()

    @contextmanager
    def _exchange(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    reason = f"{self.url} refused ({response.status_code}): {_reason(response)}"
                    raise ServiceError(reason, response.status_code)
                yield response
        except (httpx2.HTTPError, json.JSONDecodeError, UnicodeDecodeError) as error:
            unverified = "CERTIFICATE_VERIFY_FAILED" in str(error)
            remedy = ". Give the certificate to trust as the CA file" if unverified else ""
            raise ServiceError(f"no usable answer from {self.url}: {error}{remedy}") from error


def _uses_tls(url: str) -> bool:
    try:
        address = httpx2.URL(url)
    except httpx2.InvalidURL:
        address = httpx2.URL()
    valid = address.host and not address.userinfo and 0 <= (address.port or 0) < 2**16
    if not valid or address.scheme not in ("http", "https"):
        raise InputError(f"the address is {url!r}: give one such as https://rack.example:8750")
    if address.scheme == "http" and not is_loopback(address.host):
        raise InputError(f"the address is {url!r}, which would expose the token: use https://")
    return address.scheme == "https"


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file} is not a PEM certificate file: {error}") from error


def _reason(response: httpx2.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
