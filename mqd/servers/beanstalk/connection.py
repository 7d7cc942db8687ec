"""Owns one client's socket, and splits its bytes into commands and job bodies.

Commands run one at a time, so replies are in order. Reading pauses when a client sends far ahead or does not
read its replies, so its memory is bounded. A large body or reply passes through a spool. `session.py`
implements the commands.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing
from typing import Any, cast

from mqd.model.errors import Unavailable
from mqd.servers.beanstalk.grammar import BAD_FORMAT, LONGEST_LINE, Malformed, parse
from mqd.servers.descriptors.budget import Slot
from mqd.servers.spool import Spool, SpoolSpace
from mqd.services.incidents import Incidents
from mqd.services.memory_budget import JOB_COPIES, SMALL, Claim, MemoryBudget
from mqd.shortage import is_shortage

log = logging.getLogger(__name__)

TRY_LATER = b"OUT_OF_MEMORY\r\n"  # the protocol's one way to say so

_READ_AHEAD = SMALL
_OWNER = "beanstalk"  # the protocol has no keys, so all its clients have one share of the memory


class Connection(asyncio.Protocol):
    """A subclass implements `run`, which returns the reply, or None if it will pass the reply to `finish`
    later.
    """

    def __init__(self, slot: Slot, spools: SpoolSpace, memory: MemoryBudget, incidents: Incidents) -> None:
        self.is_busy = False
        self.has_ended = False  # the client will send no more, but may still read
        self.transport: asyncio.Transport
        self._slot = slot
        self._spools = spools
        self._memory = memory
        self._incidents = incidents
        self._buffer = bytearray()
        self._body: tuple[int, Callable[[bytes], bytes | None]] | None = None
        self._incoming: Spool | None = None  # what has arrived of that body, if it is large
        self._claim: Claim | None = None  # for storing it
        self._outgoing: tuple[Spool, Iterator[bytes]] | None = None
        self._skipping: tuple[int, bytes] | None = None
        self._in_long_line = self._is_write_blocked = self._is_paused = False
        self._task: asyncio.Task[None] | None = None

    def run(self, command: str, arguments: list[Any]) -> bytes | None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self._slot.buffered = self._buffered

    def connection_lost(self, error: Exception | None) -> None:
        self._close_incoming()
        self._buffer.clear()
        if self._outgoing:
            self._outgoing[0].close()

    def data_received(self, data: bytes) -> None:
        self._slot.received(len(data))
        self._slot.share.memory.grew(len(data))
        try:
            self._buffer += data
        except MemoryError as error:
            if not self._body:
                raise  # the transport closes, as the commands that follow could not be told apart
            # The body is given up, and the client hears so when it has sent the rest.
            left, self._body = self._body[0] - len(self._buffer) - self._close_incoming(), None
            self._buffer = bytearray()
            self.skip_body(left, self.failure(error))
            self._buffer += data
        self._process_buffer()

    def eof_received(self) -> bool:
        self.has_ended = True
        self._process_buffer()
        return True

    def pause_writing(self) -> None:
        self._is_write_blocked = True

    def resume_writing(self) -> None:
        self._is_write_blocked = False
        self._write_outgoing()
        self._process_buffer()

    def read_body(self, size: int, then: Callable[[bytes], bytes | None]) -> bytes:
        self._body = size, then
        if size > SMALL:
            self._incoming = Spool(self._spools, _OWNER)
        return b""

    def skip_body(self, size: int, reply: bytes) -> bytes:
        self._skipping = size + 2, reply
        return b""

    def later(self, work: Coroutine[Any, Any, bytes]) -> None:
        async def reply() -> None:
            try:
                self.finish(await work)
            except Exception as error:
                self.finish(self.failure(error))

        self._task = asyncio.create_task(reply())

    def finish(self, reply: bytes) -> None:
        self.is_busy = False
        self._slot.touch()
        if self._claim:
            self._claim.release()
        if not self.transport.is_closing():
            self._write(reply)
            if self._buffer or self.has_ended:
                # This may be a commit's callback. Go on later, so that other callbacks need not wait.
                asyncio.get_running_loop().call_soon(self._process_buffer)

    def failure(self, error: Exception) -> bytes:
        """Give the reply to a command that raised `error`."""
        if isinstance(error, Malformed):
            return cast("bytes", error.args[0])
        if isinstance(error, Unavailable):
            return TRY_LATER
        if is_shortage(error):
            self._incidents.note("handle a beanstalk command", error)
            return TRY_LATER
        log.error("a beanstalk command failed", exc_info=error)
        return b"INTERNAL_ERROR\r\n"

    def _process_buffer(self) -> None:
        transport = self.transport
        while self._buffer and not (self.is_busy or self._is_write_blocked or transport.is_closing()):
            try:
                if not self._step():
                    break
            except Exception as error:
                self.is_busy = False
                transport.write(self.failure(error))
        if not (self._buffer or self.has_ended or self._is_paused):
            return
        is_held_up = self.is_busy or self._is_write_blocked
        if self.has_ended and not is_held_up:
            transport.close()
        elif (
            self._is_paused != (is_held_up and len(self._buffer) > _READ_AHEAD) and not transport.is_closing()
        ):
            self._is_paused = not self._is_paused
            transport.pause_reading() if self._is_paused else transport.resume_reading()

    def _step(self) -> bool:
        """Handle the next command or body in the buffer. Returns False if it has not all arrived."""
        buffer, reply = self._buffer, None
        if self._body and self._incoming:
            return self._step_large_body(self._incoming, *self._body)
        if self._body:
            size, then = self._body
            if len(buffer) < size + 2:
                return False
            try:
                body, is_ended = bytes(buffer[:size]), buffer.startswith(b"\r\n", size)
            finally:  # without the memory for a copy, trying the same body again would never end
                self._body = None
                del buffer[: size + 2]
            reply = then(body) if is_ended else b"EXPECTED_CRLF\r\n"
        elif self._skipping:
            left, reply = self._skipping
            self._skipping = (left - len(buffer), reply) if left > len(buffer) else None
            del buffer[:left]
            if self._skipping:
                return False
        else:
            end = buffer.find(b"\r\n")
            if end < 0:
                if len(buffer) >= LONGEST_LINE:
                    self._in_long_line = True
                    del buffer[:-1]
                return False
            line = bytes(buffer[:end])
            del buffer[: end + 2]
            if self._in_long_line or end + 2 > LONGEST_LINE:
                self._in_long_line, reply = False, BAD_FORMAT
            else:
                reply = self.run(*parse(line))
        if reply is None:
            self.is_busy = True
        elif reply:
            self._slot.touch()
            self._write(reply)
        return True

    def _step_large_body(self, spool: Spool, size: int, then: Callable[[bytes], bytes | None]) -> bool:
        async def store() -> None:
            try:
                with closing(spool):
                    spool.finish()
                    self._claim = await self._memory.claim(_OWNER, JOB_COPIES * size)
                    reply = then(await spool.read())
            except Exception as error:
                reply = self.failure(error)
            if reply is not None:
                self.finish(reply)

        buffer, left = self._buffer, size - spool.size
        try:
            spool.add(bytes(buffer[:left]))
        except MemoryError as error:
            self._body = None
            self._close_incoming()
            self.skip_body(left, self.failure(error))
            return True
        del buffer[:left]
        if len(buffer) < 2:
            return False
        is_ended, self._body, self._incoming = buffer.startswith(b"\r\n"), None, None
        del buffer[:2]
        if is_ended:
            self.is_busy, self._task = True, asyncio.create_task(store())
        else:
            spool.close()
            self._write(b"EXPECTED_CRLF\r\n")
        return True

    def _close_incoming(self) -> int:
        """Give up what has arrived of a large body, and return its size."""
        spool, self._incoming = self._incoming, None
        if spool is None:
            return 0
        spool.close()
        return spool.size

    def _write(self, reply: bytes) -> None:
        if len(reply) > SMALL:
            if (spool := Spool(self._spools, _OWNER)).keep(reply):
                self._outgoing = spool, spool.pieces(self.transport.abort)
                self._write_outgoing()
                return
            self._slot.share.memory.grew(len(reply))
        self.transport.write(reply)

    def _write_outgoing(self) -> None:
        """Write more of a large reply. Until all is written, writing stays blocked, so no command runs."""
        while self._outgoing and not (self._is_write_blocked or self.transport.is_closing()):
            spool, pieces = self._outgoing
            if piece := next(pieces, None):
                self._slot.touch()
                self.transport.write(piece)
            else:
                self._outgoing = None
                spool.close()

    def _buffered(self) -> int:
        arriving = self._incoming.uncounted if self._incoming else 0
        return len(self._buffer) + arriving + self.transport.get_write_buffer_size()
