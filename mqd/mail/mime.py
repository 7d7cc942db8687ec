"""Arranges the parts of a mail in its MIME structure.

The fullest structure is mixed[alternative[text, related[html, images]], attachments]. A level that would have
only one part is left out.
"""

from typing import TypeVar

from mqd.mail import attachments
from mqd.model.records import Extras

Slot = TypeVar("Slot")

TEXT = b"Content-Type: text/plain; charset=utf-8\r\n"
HTML = b"Content-Type: text/html; charset=utf-8\r\n"


def arrange(
    extras: Extras, token: str, text: list[bytes | Slot], html: list[bytes | Slot] | None
) -> list[bytes | Slot]:
    """Give the whole mail as one part.

    A part is a list. Its first item is its headers with the empty line, and the rest are the pieces of its
    content. A `Slot` is a placeholder that the caller fills in for each copy.
    """

    def multipart(kind: str, parts: list[list[bytes | Slot]], parameters: str = "") -> list[bytes | Slot]:
        if len(parts) == 1:
            return parts[0]
        # No encoded text has "=_", and the random token was chosen after the content was submitted.
        boundary = f"=_{kind[0]}{token}"
        pieces: list[bytes | Slot] = [
            f'Content-Type: multipart/{kind};{parameters}\r\n boundary="{boundary}"\r\n\r\n'.encode()
        ]
        for number, part in enumerate(parts):
            pieces += [b"%b--%b\r\n" % (b"\r\n" if number else b"", boundary.encode()), *part]
        return [*pieces, f"\r\n--{boundary}--\r\n".encode()]

    shown: list[list[bytes | Slot]] = []
    attached: list[list[bytes | Slot]] = []
    for attachment in extras.attachments:
        inline = attachments.is_inline(attachment, extras.html)
        (shown if inline else attached).append([*attachments.part(attachment, inline)])
    if html:
        text = multipart("alternative", [text, multipart("related", [html, *shown], ' type="text/html";')])
    return multipart("mixed", [text, *attached])
