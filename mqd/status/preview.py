"""One recipient's copy of a message, for people to look at."""

import asyncio
import base64
from itertools import islice
from typing import Any

from mqd.mail import plaintext
from mqd.mail.attachments import is_inline
from mqd.mail.compose import ComposedMail, as_received
from mqd.mail.raw import entity
from mqd.mail.raw.entity import Entity
from mqd.model.records import (
    Abilities,
    Attachment,
    Content,
    Delivery,
    Extras,
    Mailbox,
    Message,
    address_of,
    name_of,
)
from mqd.sending.composer import Composer

_RAW_UP_TO = 1 << 20
_IMAGES_UP_TO = 5 << 20


async def show(
    message: Message, content: Content, delivery: Delivery, composer: Composer, *, signed: bool
) -> dict[str, Any]:
    """With `signed`, `raw` has its DKIM signatures."""
    mail = await asyncio.to_thread(composer.compose_preview, message, content)
    pieces = mail.copy(delivery, Abilities())
    if signed and (signing := composer.sign(mail.sender, pieces)):
        await signing
    if content.extras and content.extras.raw:
        shown, files = await asyncio.to_thread(_of_raw_mail, content.extras.raw.data, content)
    else:
        shown, files = _of_composed_mail(mail, delivery, content, composer)
    size, allowance, attachments = sum(map(len, pieces)), _IMAGES_UP_TO, []
    for each in files:
        inline = is_inline(each, shown["html"])
        attachments.append(
            {
                "filename": each.filename,
                "content_type": each.content_type,
                "size": len(each.content),
                "inline": inline,
            }
        )
        if inline and (allowance := allowance - len(each.content)) >= 0:
            attachments[-1] |= {
                "content_id": each.content_id,
                "content": base64.b64encode(each.content).decode(),
            }
    raw = as_received(pieces).decode(errors="replace") if size <= _RAW_UP_TO else None
    return {"recipient": delivery.address} | shown | {"attachments": attachments, "size": size, "raw": raw}


def written(mailboxes: list[Mailbox]) -> list[str]:
    return [
        f"{name_of(each)} <{address_of(each)}>" if name_of(each) else address_of(each) for each in mailboxes
    ]


def _of_composed_mail(
    mail: ComposedMail, delivery: Delivery, content: Content, composer: Composer
) -> tuple[dict[str, Any], list[Attachment]]:
    extras = content.extras or Extras()
    name = content.sender_name if content.sender else composer.default_sender[1]
    addressing: dict[str, list[Mailbox]] = {
        "from": [(mail.sender, name or "")],
        "to": extras.to if extras.together else [(delivery.address, delivery.name or "")],
        "cc": extras.cc,
    }
    texts = dict(zip(("subject", "body", "html"), mail.texts(delivery, content), strict=True))
    return {field: ", ".join(written(each)) for field, each in addressing.items()} | texts, extras.attachments


def _of_raw_mail(data: bytes, content: Content) -> tuple[dict[str, Any], list[Attachment]]:
    mail, files = Entity(data), []
    texts: dict[bytes, str] = {}
    for part in islice(mail.leaves(), 200):
        kind, filename = part.content_type, part.filename
        if kind in (b"text/plain", b"text/html") and not filename and kind not in texts:
            texts[kind] = part.as_text(part.decoded()).replace("\r\n", "\n")
        else:
            content_id = part.header_text(part.get(b"content-id")).strip("<>") or None
            files.append(
                Attachment(filename or "unnamed", part.decoded(), part.header_text(kind), content_id)
            )
    html = texts.get(b"text/html")
    shown = {
        field: entity.words(mail.header_text(mail.get(field.encode())[:8000]))
        for field in ("from", "to", "cc")
    }
    body = texts.get(b"text/plain") or plaintext.from_html(html or "")
    return shown | {"subject": content.subject, "body": body, "html": html}, files
