"""Tell every connected agent of each round, without waiting for any of them."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass

from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from wattpace.service.coordinator.rack import Published, Rack

_AGENTS_AT_A_TIME = 250  # between which requests are served
_HEADERS = [(b"content-type", b"application/x-ndjson"), (b"cache-control", b"no-store")]


@dataclass(slots=True)
class _Stream:
    token_digest: str
    server_id: int
    seat_fields: str
    send: Send
    ending: asyncio.Timeout
    epoch: int | None = None


class Announcer:
    """A server has one stream at a time. Lines are in the shape of `Announcement`."""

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
        fields = f'"nominal_w":{nominal_w},"sprint_w":{sprint_w}'

        async def carry(receive: Receive, send: Send) -> None:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as ending:
                    await self._hold(
                        _Stream(token_digest, server_id, fields, send, ending), receive
                    )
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
            self._tell(stream, f',"clock_s":{self._clock()}')
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            if self._streams.get(stream.server_id) is stream:
                del self._streams[stream.server_id]

    def _end(self, stream: _Stream) -> None:
        del self._streams[stream.server_id]
        stream.ending.reschedule(0)

    def _tell(self, stream: _Stream, more_fields: str = "") -> None:
        if self._streams.get(stream.server_id) is not stream:
            return
        published = self._rack.published
        if published is not self._encoded:
            self._encoded = published
            self._round = f'{{"round":{json.dumps(asdict(published.round))}'
            self._bulletin = json.dumps(asdict(published.bulletin))
            self._usual = self._message("")
        if stream.epoch != published.bulletin.epoch:
            stream.epoch = published.bulletin.epoch
            number = self._rack.roster.seats_by_id.get(stream.server_id, "null")
            more_fields += (
                f',"seat":{{"number":{number},{stream.seat_fields},"bulletin":{self._bulletin}}}'
            )
        # Stepped by hand: a send that has to wait is to an agent that has long stopped reading.
        sending = stream.send(self._message(more_fields) if more_fields else self._usual)
        for _ in sending.__await__():
            self._end(stream)
            break

    def _message(self, more_fields: str) -> Message:
        line = f"{self._round}{more_fields}}}\n"
        return {"type": "http.response.body", "body": line.encode(), "more_body": True}


class _Carried(Response):
    def __init__(self, carry: Callable[[Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._carry = carry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._carry(receive, send)
