"""Turns a handler's result into an HTTP reply, which is JSON unless the result is a `Document`."""

from contextlib import closing
from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.helpers import rfc822_formatted_time

from mqd.servers.http.body import Upload
from mqd.servers.http.routes import Document
from mqd.servers.spool import Spool
from mqd.services.memory_budget import SMALL

_encode = msgspec.json.Encoder().encode
_HEADS = {
    status: b"HTTP/1.1 %d %b\r\nContent-Type: application/json\r\nDate: " % (status, phrase)
    for status, phrase in ((200, b"OK"), (202, b"Accepted"))
}


class _Prewritten(web.StreamResponse):
    """The usual successful reply, formatted here and sent in one write.

    This stays because single mails are 10 to 16% faster with it than with aiohttp's general code for headers.
    It leans on aiohttp's internals, so tests/test_libraries.py compares it with an ordinary reply.
    """

    def __init__(self, status: int, body: bytes) -> None:
        self._data = b"%b%b\r\nContent-Length: %d\r\n\r\n%b" % (
            _HEADS[status],
            rfc822_formatted_time().encode(),
            len(body),
            body,
        )
        self._keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        if transport := request.transport:
            transport.write(self._data)
            if request.protocol.writing_paused:
                await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        pass


class _Spooled(web.StreamResponse):
    """A large reply, written as fast as the client reads it. A client that stalls is disconnected."""

    def __init__(self, status: int, body: Spool, upload: Upload) -> None:
        super().__init__(status=status, headers={"Content-Type": "application/json"})
        self.content_length = body.size
        self._spool = body
        self._upload = upload

    async def prepare(self, request: web.BaseRequest) -> None:
        with closing(self._spool):
            await super().prepare(request)
            for piece in self._spool.pieces(request.transport.abort) if request.transport else ():
                await self.write(piece)
                self._upload.note_progress()


def success(upload: Upload, status: int, value: Any) -> web.StreamResponse:
    if type(value) is Document:
        return web.Response(body=value.body, status=status, headers=value.headers)
    request, body = upload.request, _encode(value)
    if len(body) > SMALL and request.method != "HEAD" and (spool := upload.spool_reply(body)):
        return _Spooled(status, spool, upload)
    if request.keep_alive and request.version == HttpVersion11 and request.method != "HEAD":
        return _Prewritten(status, body)
    return web.Response(body=body, status=status, content_type="application/json")


def reply(status: int, value: Any, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=_encode(value), status=status, headers=headers, content_type="application/json")
