"""Pages of one web server, fetched within limits and with its login."""

import time
from collections.abc import Callable
from pathlib import Path

import httpx2

from wattpace.errors import MachineError
from wattpace.sources.limits import MOST_BYTES
from wattpace.sources.logins import BackOff, Login
from wattpace.transport.connection import connect, is_untrusted, origin_of

_MOST_REDIRECTS = 5
_REFUSALS = (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN)


class StatusError(MachineError):
    """The server answered, but not with the page."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Site:
    """Keeps its connection between calls, and sends nothing to any other server.

    Args:
        login: Asked before each request, so that a corrected password is taken up.
        login_help: What to do about a refused login.
        trust_help: Where to name a certificate.
        is_basic: Send a password by HTTP Basic, without waiting to be asked for one.
    """

    def __init__(
        self,
        url: httpx2.URL,
        login: Callable[[], Login],
        login_help: str,
        trust_help: str,
        *,
        is_basic: bool = False,
    ) -> None:
        self.origin = origin_of(url)
        self._login, self._login_help, self._trust_help = login, login_help, trust_help
        ca_file = login().ca_file
        self._http = connect(url, Path(ca_file) if ca_file else None, 0.0, may_pin=True)
        # A compressed page could unfold far past the limit in one step.
        self._http.headers["Accept-Encoding"] = "identity"
        self._scheme: Callable[[str, str], httpx2.Auth] | None
        self._scheme = httpx2.BasicAuth if is_basic else None
        self._back_off = BackOff.shared_for(self.origin)

    def get(self, path: str, timeout_s: float) -> bytes:
        """The page at this path and query. Messages leave out the query, which may be secret."""
        login, page = self._login(), f"{self.origin}{path.partition('?')[0]}"
        self._back_off.check(login)
        try:
            return self._follow(self.origin + path, page, login, time.monotonic() + timeout_s)
        except httpx2.TimeoutException as error:
            raise MachineError(f"{page} did not answer within {timeout_s:.3g} s") from error
        # RuntimeError is what a client raises once another thread has closed it.
        except (httpx2.HTTPError, httpx2.InvalidURL, RuntimeError, UnicodeError) as error:
            remedy = f". {self._trust_help}" if is_untrusted(error) else ""
            raise MachineError(f"cannot read {page}: {error}{remedy}") from error

    def close(self) -> None:
        """Close the connection."""
        self._http.close()
        self._back_off = BackOff()  # whoever comes next starts afresh

    def _follow(self, url: httpx2.URL | str, page: str, login: Login, deadline_s: float) -> bytes:
        headers = {"Authorization": f"Bearer {login.token}"} if login.token else {}
        for _ in range(_MOST_REDIRECTS + 1):
            auth = self._scheme(login.user, login.password) if self._scheme and login.user else None
            left_s = _left_s(deadline_s)
            with self._http.stream("GET", url, headers=headers, auth=auth, timeout=left_s) as reply:
                status = reply.status_code
                if reply.is_success:
                    self._back_off.accept(login)
                    return _body(reply, page, deadline_s)
                if reply.next_request:
                    url = reply.next_request.url
                    if origin_of(url) != self.origin:
                        moved = f"{page} has moved to {origin_of(url)}: name that, if you trust it"
                        raise StatusError(moved, status)
                elif status == httpx2.codes.UNAUTHORIZED and login.user and not self._scheme:
                    wants_digest = "digest" in reply.headers.get("WWW-Authenticate", "").lower()
                    self._scheme = httpx2.DigestAuth if wants_digest else httpx2.BasicAuth
                elif status in _REFUSALS:
                    reason = f"{self.origin} refused the login: {self._login_help}"
                    was_sent = login.user or login.token
                    raise self._back_off.refuse(login, reason) if was_sent else MachineError(reason)
                else:
                    phrase = httpx2.codes.get_reason_phrase(status)
                    raise StatusError(f"{page} answered {status} {phrase}".strip(), status)
        raise MachineError(f"{page} redirects without end")


def _left_s(deadline_s: float) -> float:
    if (left_s := deadline_s - time.monotonic()) <= 0:
        raise httpx2.ReadTimeout("the time is up")
    return left_s


def _body(reply: httpx2.Response, page: str, deadline_s: float) -> bytes:
    body = bytearray()
    for chunk in reply.iter_bytes():
        body += chunk
        if len(body) > MOST_BYTES:
            raise MachineError(f"{page} sent over {MOST_BYTES:,} bytes")
        _left_s(deadline_s)
    return bytes(body)
