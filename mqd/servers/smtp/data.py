"""Reads the mail that follows DATA, within the limits on size and memory.

It reads in large pieces and not by lines, so a line may have any length.
"""

import asyncio
import re
from collections.abc import Callable

from mqd.intake import raw
from mqd.servers.spool import Spool

_END = b"\r\n.\r\n"
_STUFFED = re.compile(rb"\n\.(?![\r\n])")
_FEW_DOTS = 10_000


async def receive(
    reader: asyncio.StreamReader, limit: int, spool: Spool, on_progress: Callable[[], None]
) -> None:
    """Put one mail into the spool, as it is on the wire.

    The reader must be at the CRLF that ended the DATA command, so that the first line is like any other. Only
    CRLF.CRLF ends the mail (RFC 5321 section 4.1.1.4). A mail that is refused is still read to its end.
    """
    ended = is_too_large = False
    while not ended:
        try:
            piece, ended = (await reader.readuntil(_END))[:-3], True
        except asyncio.LimitOverrunError as overrun:
            piece = await reader.readexactly(overrun.consumed)
            on_progress()
        # Doubled dots do not count, and the exact limit is applied later.
        if is_too_large := is_too_large or spool.size + len(piece) > limit + limit // 4:
            spool.close()
        else:
            spool.add(piece)
        del piece  # hundreds of clients may be waiting for their next
    if is_too_large:
        raise raw.too_large(limit)
    spool.finish()


async def read(spool: Spool) -> bytes:
    """Give the mail that was received, without the dots that SMTP doubled."""
    return _unstuffed(await spool.read())[2:]


def _unstuffed(data: bytes) -> bytes:
    """Remove the leading dot of each line. A dot that is alone on its line was never doubled, so it stays."""
    plain, count = _STUFFED.subn(b"\n", data, _FEW_DOTS)
    if count < _FEW_DOTS:
        return plain
    # Millions of matches would stall the loop for seconds. So double the lone dots, and then take one dot
    # from every line. Lone dots before LF need two passes, because neighbours share a line end.
    for end in (b"\r", b"\n", b"\n"):
        data = data.replace(b"\n." + end, b"\n.." + end)
    return data.replace(b"\n.", b"\n")
