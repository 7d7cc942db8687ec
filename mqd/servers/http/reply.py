"""Turns a handler's result into an HTTP reply, which is JSON unless the result is a `Document`."""

from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.helpers import rfc822_formatted_time

from mqd.servers.http.routes import Document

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


def success(request: web.BaseRequest, status: int, value: Any) -> web.StreamResponse:
    if type(value) is Document:
        return web.Response(body=value.body, status=status, headers=value.headers)
    if request.keep_alive and request.version == HttpVersion11 and request.method != "HEAD":
        return _Prewritten(status, _encode(value))
    return reply(status, value)


def reply(status: int, value: Any, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=_encode(value), status=status, headers=headers, content_type="application/json")
