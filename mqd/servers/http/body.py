"""Reads request bodies within the limits on size, time and memory.

aiohttp enforces none of these limits on a streamed read, so every handler reads through an `Upload`. It also
decompresses the body, and owns the temporary files of the request. A body that breaks a limit or is cut short
raises a `Refusal`.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mqd import text
from mqd.model.errors import Refusal, TooLarge, Unreadable
from mqd.model.times import SECOND
from mqd.servers.backend import Backend
from mqd.servers.descriptors.budget import DescriptorBudget, Slot, never_busy
from mqd.services.uploads import SMALL

_SPOOLED_ABOVE = 2 << 20
_MOST_FILES = 200
_SLOWEST = 8 << 10  # bytes a second, on average, once client_timeout has passed


class TooSlow(Refusal):
    code = "too_slow"


class _SpooledFile(SpooledTemporaryFile[bytes]):
    """Moves to disk only if the budget has a descriptor for it.

    Otherwise it stays in memory, where the whole request is counted anyway.
    """

    def __init__(self, folder: Path, budget: DescriptorBudget) -> None:
        super().__init__(_SPOOLED_ABOVE, dir=str(folder))
        self._budget = budget
        self._has_descriptor = False

    def rollover(self) -> None:
        self._has_descriptor = self._has_descriptor or self._budget.take_file()
        if self._has_descriptor:
            super().rollover()

    def close(self) -> None:
        if self._has_descriptor:
            self._has_descriptor = False
            self._budget.release_file()
        super().close()


class Upload:
    """One request's body. Its share of the memory is held until `release`.

    Until then its connection is busy, except while it waits for the client to send more.
    """

    def __init__(
        self, request: web.BaseRequest, backend: Backend, budget: DescriptorBudget, slot: Slot
    ) -> None:
        self.request = request
        self.limits = backend.config.limits
        self.size = 0  # read so far, after decompression
        self._most: int = self.limits.request_size
        self._setting = "limits.request_size"
        self._uploads = backend.uploads
        self._clock = backend.clock
        self._folder = backend.config.data_dir  # not the system's temporary one, which is often in memory
        self._files: list[IO[bytes]] = []
        self._budget = budget
        self._slot = slot
        self._is_waiting = False
        slot.is_busy = self._is_busy
        slot.touch()

    @property
    def content_type(self) -> str:
        if (written := self.request.headers.get("Content-Type")) == "application/json":
            return written
        try:
            return self.request.content_type
        except (IndexError, ValueError):  # from the standard library's header parser
            raise Unreadable("Content-Type cannot be read", "Content-Type") from None

    @property
    def charset(self) -> str | None:
        return self.request.charset if ";" in self.request.headers.get("Content-Type", "") else None

    @property
    def is_connected(self) -> bool:
        """Whether the client is still there. aiohttp lets a handler run on after its client has left."""
        transport = self.request.transport
        return transport is not None and not transport.is_closing()

    def limit_to(self, size: int, setting: str) -> None:
        if (size := size + SMALL) < self._most:
            self._most, self._setting = size, setting

    async def read(self) -> bytes | bytearray:
        content = self.request.content
        if content.is_eof() and not content.exception() and "Content-Encoding" not in self.request.headers:
            return self._count(content.read_nowait())
        body = bytearray()
        async for piece in self.pieces():
            body += piece
        return body

    async def pieces(self) -> AsyncIterator[bytes]:
        encoding = self.request.headers.get("Content-Encoding", "identity").lower()
        if encoding == "identity":
            async for piece in self._arriving():
                yield self._count(piece)
            return
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise Unreadable("Content-Encoding must be gzip or deflate", "Content-Encoding")
        # Not left to aiohttp, which passes a truncated stream off as a whole one.
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        try:
            async for piece in self._arriving():
                while plain := inflater.decompress(piece, SMALL):
                    yield self._count(plain)
                    piece = inflater.unconsumed_tail
                    await asyncio.sleep(0)
                if inflater.unused_data:
                    raise zlib.error("more data follows its end")
            if not inflater.eof:
                raise zlib.error("it is cut short")
        except zlib.error as error:
            raise Unreadable(f"the request's {encoding} body cannot be read: {error}") from None

    def spool(self) -> IO[bytes]:
        """Give a temporary file with no name, which lasts until `release`."""
        if len(self._files) >= _MOST_FILES:
            raise TooLarge(f"a request may have {_MOST_FILES} files")
        self._files.append(_SpooledFile(self._folder, self._budget))
        return self._files[-1]

    def release(self) -> None:
        self._slot.is_busy = never_busy
        self._slot.touch()
        self._uploads.release(self)
        while self._files:
            with suppress(OSError):
                self._files.pop().close()

    def _is_busy(self) -> bool:
        return not self._is_waiting or self.request.content.is_eof()

    async def _arriving(self) -> AsyncIterator[bytes]:
        request, content = self.request, self.request.content
        self._check_size(request.content_length or 0)
        self._uploads.check(self, request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= (1, 1):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        started, allowed = self._clock.now(), self.limits.client_timeout
        too_slow = TooSlow("the request's body arrived too slowly (limits.client_timeout)")
        while True:
            deadline = min(self._clock.now(), started + self.size * SECOND // _SLOWEST) + allowed
            timer = self._clock.call_at(deadline, lambda: content.set_exception(too_slow))
            self._is_waiting = True
            try:
                piece = await content.readany()
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
                raise Unreadable("the request's body is cut short, or its chunks are malformed") from None
            finally:
                self._is_waiting = False
                timer.cancel()
            self._slot.received(len(piece))
            if not piece:
                return
            yield piece

    def _count(self, piece: bytes) -> bytes:
        self.size += len(piece)
        self._check_size(self.size)
        if self.size > SMALL:
            self._uploads.hold(self, self.size)
        return piece

    def _check_size(self, size: int) -> None:
        if size > self._most:
            raise TooLarge(f"this request may have {self._most:,} bytes ({self._setting})")


def to_text(data: bytes | bytearray, charset: str | None, field: str | None = None) -> str:
    try:
        return text.decode(data, charset)
    except ValueError as error:
        raise Unreadable(f"{field or 'the request'} {error}", field) from None
