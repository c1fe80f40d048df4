"""Tell every connected agent of each round, without waiting for any of them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Response
from pydantic import TypeAdapter
from starlette.types import Message, Receive, Scope, Send

from wattpace.service.announcements import Announcement, Seat
from wattpace.service.coordinator.rack import Published, Rack

_ANNOUNCEMENT = TypeAdapter(Announcement)
_AGENTS_AT_A_TIME = 250  # between which requests are served
_HEADERS = [(b"content-type", b"application/x-ndjson"), (b"cache-control", b"no-store")]


@dataclass(slots=True)
class _Stream:
    token_digest: str
    server_id: int
    nominal_w: float
    sprint_w: float
    send: Send
    ending: asyncio.Timeout
    epoch: int | None = None


class Announcer:
    """A server has one stream at a time."""

    def __init__(self, rack: Rack, clock: Callable[[], float]) -> None:
        self._rack, self._clock = rack, clock
        self._streams: dict[int, _Stream] = {}
        self._encoded: Published | None = None

    def __len__(self) -> int:
        return len(self._streams)

    def stream(
        self, token_digest: str, server_id: int, nominal_w: float, sprint_w: float
    ) -> Response:
        """The response that carries a server's announcements."""

        async def carry(receive: Receive, send: Send) -> None:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as ending:
                    stream = _Stream(token_digest, server_id, nominal_w, sprint_w, send, ending)
                    await self._hold(stream, receive)
            await send({"type": "http.response.body"})

        return _Carried(carry)

    async def announce(self) -> None:
        """Send what is published now."""
        for position, stream in enumerate(list(self._streams.values()), start=1):
            self._tell(stream)
            if position % _AGENTS_AT_A_TIME == 0:
                await asyncio.sleep(0)

    def keep_only(self, is_valid: Callable[[str], bool]) -> None:
        """End the streams whose token's digest is no longer valid."""
        for stream in list(self._streams.values()):
            if not is_valid(stream.token_digest):
                self._end(stream)

    async def _hold(self, stream: _Stream, receive: Receive) -> None:
        if earlier := self._streams.get(stream.server_id):
            self._end(earlier)
        self._streams[stream.server_id] = stream
        try:
            self._tell(stream, clock_s=self._clock())
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            if self._streams.get(stream.server_id) is stream:
                del self._streams[stream.server_id]

    def _end(self, stream: _Stream) -> None:
        del self._streams[stream.server_id]
        stream.ending.reschedule(0)

    def _tell(self, stream: _Stream, clock_s: float | None = None) -> None:
        if self._streams.get(stream.server_id) is not stream:
            return
        rack, published = self._rack, self._rack.published
        if published is not self._encoded:
            self._encoded, self._usual = published, _message(Announcement(published.round))
        seat, message = None, self._usual
        if stream.epoch != published.bulletin.epoch:
            stream.epoch, number = published.bulletin.epoch, rack.seat_of(stream.server_id)
            seat = Seat(number, stream.nominal_w, stream.sprint_w, published.bulletin)
        if (balance := rack.balance_of(stream.server_id)) or seat:
            message = _message(Announcement(published.round, seat, clock_s, balance))
        # Stepped by hand: a send that has to wait is to an agent that has long stopped reading.
        sending = stream.send(message)
        for _ in sending.__await__():
            self._end(stream)
            break


def _message(announcement: Announcement) -> Message:
    unset = {name for name, value in vars(announcement).items() if not value}
    line = _ANNOUNCEMENT.dump_json(announcement, exclude=unset) + b"\n"
    return {"type": "http.response.body", "body": line, "more_body": True}


class _Carried(Response):
    def __init__(self, carry: Callable[[Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._carry = carry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._carry(receive, send)
