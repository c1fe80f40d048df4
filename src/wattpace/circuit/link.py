"""The head's connection to one node.

It speaks just the HTTP that a node answers in. A general client takes several times the CPU for
each request, and a head makes a thousand a second.
"""

import asyncio
import re
import ssl
from functools import cache
from pathlib import Path

from wattpace.circuit.tls import trust_in
from wattpace.errors import InputError
from wattpace.transport.client import ServiceError, service_address

EXAMPLE_URL = "https://node1:8760"
_CONNECT_S, _ANSWER_S = 5.0, 2.0
_HEAD = re.compile(rb"HTTP/1\.1 (\d{3}) .*?\r\ncontent-length: (\d{1,4})\r\n", re.I | re.S)
_DETAIL = re.compile(r'\{"detail":"(.*)"\}')


class Link:
    """Kept open between requests, of which it carries one at a time."""

    def __init__(self, url: str, token: str, ca_file: Path | None) -> None:
        address = service_address(url, EXAMPLE_URL)
        self._url, self._host = url, address.raw_host.decode()
        self._port = address.port or (443 if address.scheme == "https" else 80)
        self._trusts: list[ssl.SSLContext | None] = [None]
        if address.scheme == "https":
            self._trusts = [_own_trust(token), _authorities(ca_file)][:: -1 if ca_file else 1]  # type: ignore[assignment]
        self._prefix = address.raw_path.decode().rstrip("/")
        self._headers = f"Host: {address.netloc.decode()}\r\nAuthorization: Bearer {token}\r\n"
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def post(self, path: str, body: str, patience_s: float = _ANSWER_S) -> bytes:
        """Send JSON in ASCII, and return the answer's."""
        request = f"POST {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
        request += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        try:
            reader, writer = self._streams = self._streams or await self._connect()
            async with asyncio.timeout(patience_s):
                writer.write(request.encode())
                if not (head := _HEAD.match(await reader.readuntil(b"\r\n\r\n"))):
                    raise OSError("it does not answer as a wattpace node does")
                answer = await reader.readexactly(int(head[2]))
        except (OSError, EOFError, UnicodeError, asyncio.LimitOverrunError) as error:
            self.close()  # or a late answer would pass for the next one
            raise ServiceError(f"no answer from {self._url}: {_cause(error)}") from error
        if (status := int(head[1])) != 200:
            self.close()
            detail = _DETAIL.fullmatch(answer.decode(errors="replace"))
            reason = detail[1] if detail and status != 404 else "is it a node of this release?"
            raise ServiceError(f"{self._url} refused ({status}): {reason}", status)
        return answer

    def close(self) -> None:
        """The next request connects anew."""
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with asyncio.timeout(_CONNECT_S):
            try:
                return await asyncio.open_connection(self._host, self._port, ssl=self._trusts[0])
            except ssl.SSLCertVerificationError:
                self._trusts.reverse()
                return await asyncio.open_connection(self._host, self._port, ssl=self._trusts[0])


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            "its certificate is not trusted. Give its own token, or the CA file of its certificate"
        )
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    return (
        "it closed the connection" if isinstance(error, EOFError) else str(error) or "it timed out"
    )


_own_trust = cache(trust_in)


@cache
def _authorities(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file} is not a PEM certificate file: {error}") from error
