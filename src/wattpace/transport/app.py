"""A FastAPI application in which every request needs a token, and has a size and a rate limit."""

import base64
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wattpace.errors import InputError
from wattpace.transport.tokens import digest

_Model = TypeVar("_Model", bound=BaseModel)
_BURST_S = 10.0
_FAILURES_PER_S = 2.0
_MOST_BUCKETS = 100_000
_CALLER = "wattpace.caller"


@dataclass(frozen=True, slots=True)
class Caller:
    """Whose token a request bears. Up to ten seconds' worth of requests may come at once."""

    name: str
    role: str
    requests_per_s: float = 20.0


def new_app(find_caller: Callable[[str], Caller | None], *, most_body_bytes: int) -> FastAPI:
    """`find_caller` is given a token's digest. A route's `InputError` becomes a 400."""
    app = FastAPI(
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        openapi_url=None,
    )
    app.add_middleware(_Gate, find_caller=find_caller, most_body_bytes=most_body_bytes)

    async def refuse_input(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)[:500]}, 400)

    app.add_exception_handler(InputError, refuse_input)
    app.add_exception_handler(ClientDisconnect, refuse_input)  # or each would log a traceback
    return app


def caller(request: Request, *roles: str) -> Caller:
    """Who is asking. Refuses anyone who has none of these roles."""
    found: Caller = request.scope[_CALLER]
    if found.role not in roles:
        raise HTTPException(403, f"this needs a {' or '.join(roles)} token")
    return found


def token_digest(request: Request) -> str:
    """The digest of the request's token, by which a long response can tell that it is revoked."""
    return digest(_token(request.scope))


async def read_body(request: Request, model: type[_Model]) -> _Model:
    """The request's JSON. Call it after `caller`, so that nobody else's body is ever parsed."""
    try:
        return model.model_validate_json(await request.body())
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"])) or "the body"
        raise InputError(f"{place}: {fault['msg']}") from None


class _Buckets:
    """A token bucket for each key, kept as the time at which it will be full again."""

    def __init__(self) -> None:
        self._full_at_s: OrderedDict[Hashable, float] = OrderedDict()

    def admit(self, key: Hashable, per_s: float) -> bool:
        now_s = time.monotonic()
        full_at_s = max(self._full_at_s.get(key, now_s), now_s) + 1 / per_s
        if full_at_s > now_s + _BURST_S:
            return False
        self._full_at_s[key] = full_at_s
        self._full_at_s.move_to_end(key)
        if len(self._full_at_s) > _MOST_BUCKETS:
            self._full_at_s.popitem(last=False)
        return True


class _Gate:
    """Refuses from the headers alone. Failures count by address and never hold up a valid token."""

    def __init__(
        self, app: ASGIApp, find_caller: Callable[[str], Caller | None], most_body_bytes: int
    ) -> None:
        self._app, self._find_caller, self._most_body_bytes = app, find_caller, most_body_bytes
        self._by_token, self._by_address = _Buckets(), _Buckets()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = digest(_token(scope))
        answer = self._app
        if found := self._find_caller(key):
            scope[_CALLER] = found
            if not self._by_token.admit(key, found.requests_per_s):
                answer = _slow_down(
                    f"this token may make {found.requests_per_s:g} requests a second"
                )
        elif self._by_address.admit((scope.get("client") or [None])[0], _FAILURES_PER_S):
            answer = JSONResponse(
                {"detail": "the token is missing, wrong or revoked: send a valid Bearer token"},
                401,
                {"WWW-Authenticate": 'Basic realm="wattpace"', "Connection": "close"},
            )
        else:
            answer = _slow_down("too many wrong tokens came from this address")
        await answer(scope, self._limited(scope, receive), send)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        stated, received = int(dict(scope["headers"]).get(b"content-length", 0)), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if stated <= self._most_body_bytes:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= self._most_body_bytes:
                    return message
            raise HTTPException(413, f"the body is over {self._most_body_bytes:,} bytes: split it")

        return receive_within_limit


def _slow_down(reason: str) -> JSONResponse:
    return JSONResponse({"detail": f"{reason}: wait and try again"}, 429, {"Retry-After": "1"})


def _token(scope: Scope) -> str:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, value = header.decode("latin-1").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # A browser gives the token as a password, and then sends it even with another site's forms.
    if scheme.lower() == "basic" and scope["method"] == "GET":
        try:
            return base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            return ""
    return ""
