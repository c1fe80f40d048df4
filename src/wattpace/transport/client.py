"""The caller's side: JSON over HTTP with a token, and never the token in the clear."""

import json
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from wattpace.errors import InputError, WattpaceError
from wattpace.transport.connection import connect, is_private, is_untrusted, parse_url

_EXAMPLE = "https://rack.example:8750"


class ServiceError(WattpaceError):
    """The service refused, with an HTTP `status`, or gave no usable answer, with None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def service_address(url: str, example: str = _EXAMPLE) -> httpx2.URL:
    """An address to which a token may be sent."""
    address = parse_url(url, "the service's address", example)
    if address.userinfo:
        raise InputError(f"the service's address holds a login: give one such as {example}")
    if not is_private(address):
        raise InputError(f"the address is {url!r}, which would expose the token: use https://")
    return address


class Client:
    """Keeps its connection between calls. `ca_file` is trusted in place of the system's."""

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ca_file: Path | None = None,
        timeout_s: float = 5.0,
        also_trust: ssl.SSLContext | None = None,
    ) -> None:
        self.url = url.rstrip("/")
        self._http = connect(service_address(url), ca_file, timeout_s, also=also_trust)
        self._http.base_url = self.url
        self._http.headers["Authorization"] = f"Bearer {token}"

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
            remedy = ". Give the certificate to trust as the CA file" if is_untrusted(error) else ""
            raise ServiceError(f"no usable answer from {self.url}: {error}{remedy}") from error


def _reason(response: httpx2.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
