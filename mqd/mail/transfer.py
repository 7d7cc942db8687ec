"""Encodes content as 7-bit SMTP data, choosing between 7bit, quoted-printable and base64.

SMTP data is whole short lines, with CRLF ends and leading dots doubled, so it can go to a relay unchanged.
"""

import binascii
import io
import re
from functools import partial

from mqd.mail.headers import LONGEST_LINE

SEVEN_BIT = b"Content-Transfer-Encoding: 7bit\r\n\r\n"
QUOTED_PRINTABLE = b"Content-Transfer-Encoding: quoted-printable\r\n\r\n"
BASE64 = b"Content-Transfer-Encoding: base64\r\n\r\n"

_LEADING_DOT = re.compile(rb"\n\.")  # faster than `replace`, which skips badly on so short a text
_FEW_DOTS = 10_000  # with more, `replace` is faster: millions of matches would hold the GIL for seconds
_BASE64_LINE = 76
_BASE64_SLICE = _BASE64_LINE // 4 * 3 * 4096


def encode_text(text: str) -> tuple[bytes, bytes]:
    """Give the header that names the best encoding, with the empty line after it, and the encoded text."""
    data = _with_newlines(text)
    if is_7bit(data):
        return SEVEN_BIT, as_smtp(data)
    if is_dense(text, len(data)):
        return BASE64, base64_text(text)
    return QUOTED_PRINTABLE, _quoted(data)


def quoted(text: str) -> bytes:
    """Encode text as quoted-printable. Pieces that are encoded separately decode as one text when joined."""
    if len(text) < 25 and text.isalnum():  # as most template values are
        data = binascii.b2a_qp(text.encode())
        if len(data) < 70:
            return data + b"=\r\n"
    return _quoted(_with_newlines(text))


def base64_text(text: str) -> bytes:
    return encode_base64(_with_newlines(text).replace(b"\n", b"\r\n"))


def is_dense(text: str, size: int) -> bool:
    """Whether the text, of `size` bytes, has so little ASCII that base64 is the shorter."""
    return size - len(text) > size // 5


def is_7bit(data: bytes) -> bool:
    """Whether SMTP carries these lines unchanged."""
    if not (data.endswith(b"\n") and data.isascii()):
        return False
    start = 0
    while len(data) - start > LONGEST_LINE:  # by the last line end within reach, not line by line
        if not (start := data.rfind(b"\n", start, start + LONGEST_LINE) + 1):
            return False
    return True


def as_smtp(lines: bytes) -> bytes:
    return stuffed(lines.replace(b"\n", b"\r\n"))


def stuffed(data: bytes) -> bytes:
    doubled, count = _LEADING_DOT.subn(b"\n..", data, _FEW_DOTS)
    data = doubled if count < _FEW_DOTS else data.replace(b"\n.", b"\n..")
    return b"." + data if data.startswith(b".") else data


def encode_base64(data: bytes) -> bytes:
    # Three times as fast as `base64.encodebytes`, which takes several Python steps for each line.
    slices = []
    for start in range(0, len(data), _BASE64_SLICE):
        read = io.BytesIO(binascii.b2a_base64(data[start : start + _BASE64_SLICE], newline=False)).read
        slices += [b"\r\n".join(iter(partial(read, _BASE64_LINE), b"")), b"\r\n"]
    return b"".join(slices)


def _with_newlines(text: str) -> bytes:
    data = text.encode()
    if b"\0" in data:  # only a template value can have one
        data = data.replace(b"\0", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _quoted(data: bytes) -> bytes:
    return as_smtp(quoted_lines(data))


def quoted_lines(data: bytes) -> bytes:
    """Encode bytes as quoted-printable. Both the input and the result have LF line ends."""
    if not data or data.endswith(b"\n"):
        return binascii.b2a_qp(data)
    # A soft break ends the last line without adding one to the text. The x keeps its place.
    return binascii.b2a_qp(data + b"x")[:-1] + b"=\n"
