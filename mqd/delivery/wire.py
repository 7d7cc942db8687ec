"""An SMTP connection after login: writes commands, and keeps every reply, however they arrive."""

import asyncio
from collections import deque
from functools import lru_cache

from mqd.clock import Alarm, Clock
from mqd.text import MAX_REPLY, readable

_MAX_UNREAD = 64 << 10


@lru_cache(16)  # a relay answers most commands in the same words every time
def _parse_line(raw: bytes) -> tuple[str, bool | None]:
    """Give its text, and whether it is the last line of its reply, or None if it is not SMTP."""
    line = readable(raw.decode(errors="replace").rstrip())
    if len(line) < 3 or not line[:3].isdigit():
        return line, None
    return (f"{line[:3]} {line[4:]}", False) if line[3:4] == "-" else (line, True)


class Wire(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, clock: Clock) -> None:
        self.ended: str | None = None  # why nothing more will arrive
        self.replies: deque[str] = deque()
        self._transport = transport
        self._previous = transport.get_protocol()
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._partial = b""
        self._earlier_lines = ""
        self._waiter: asyncio.Future[None] | None = None
        self._writable = True
        self._deadline = 0
        self._watchdog = Alarm(clock, self._check_deadline)
        transport.set_protocol(self)

    def write(self, data: bytes | memoryview) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self, timeout: int) -> None:
        """Wait for room to write, or for the relay to interrupt."""
        while not (self._writable or self.replies or self.ended):
            await self._wait(timeout)

    async def reply(self, timeout: int) -> str | None:
        """The next reply, as one line that begins with its code. None if the connection ended first."""
        while not self.replies:
            if self.ended:
                return None
            await self._wait(timeout)
        return self.replies.popleft()

    def end(self, reason: str) -> None:
        self._note_end(reason)
        self._transport.abort()

    def close(self) -> None:
        self._note_end("the connection was closed")
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for raw in lines:
            text, is_last = _parse_line(raw)
            if is_last is None:
                self.end(f"the relay's reply is not SMTP: {text[:200]}")
                return
            if self._earlier_lines:
                text, self._earlier_lines = f"{self._earlier_lines} {text[4:]}"[:MAX_REPLY], ""
            if is_last:
                self.replies.append(text)
            else:
                self._earlier_lines = text
        if len(self._partial) > _MAX_UNREAD or len(self.replies) > 100:
            self.end("the relay's reply is too long")
        if self.replies:
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._note_end("the relay closed the connection")
        self._previous.connection_lost(exc)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._wake()

    def _wait(self, timeout: int) -> asyncio.Future[None]:
        # One timer serves many waits: setting one for each would cost more than the wait.
        self._deadline = self._clock.now() + timeout
        self._watchdog.ring_by(self._deadline)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _note_end(self, reason: str) -> None:
        self.ended = self.ended or reason
        self._watchdog.cancel()
        self._wake()

    def _check_deadline(self) -> None:
        if self._waiter is None:
            return
        if self._clock.now() >= self._deadline:
            self.end("the relay did not answer in time")
        else:
            self._watchdog.ring_by(self._deadline)
