"""Reads a `msg.send` request, in JSON or as a form, into a submission.

This module only decodes. The addresses and the content are checked later, in `mqd/intake/`.
"""

from collections.abc import Callable

from mqd.intake.submission import Features
from mqd.model.errors import Invalid
from mqd.servers.http import requests
from mqd.servers.http.body import Upload
from mqd.servers.http.send_fields import (
    ADDRESSES,
    Asked,
    Send,
    addresses_in,
    as_asked,
    attachments_in,
    headers_in,
    tags_in,
    values_in,
)
from mqd.servers.http.send_form import Form
from mqd.services.uploads import SMALL


async def read(upload: Upload, check_count: Callable[[int], None]) -> Asked:
    request = upload.request
    if request.query_string:
        name = next(iter(request.query), None)
        raise Invalid("msg.send takes its fields in the request's body, not in the URL", name)
    if upload.content_type != "application/json":
        return await Form(upload, check_count).read()
    data = await upload.read()
    send: Send = requests.from_json(data, upload.charset, Send)
    features, size = None, len(send.recipient)
    shared = send.to or send.cc or send.bcc
    requests.refuse_repeats(data, ADDRESSES[:4] if shared else ADDRESSES[:1])
    if (
        shared
        or send.html
        or send.reply_to
        or send.headers
        or send.tags
        or send.attachments
        or send.vars
        or send.list_name
        or send.send_at is not None
    ):
        size += len(send.bcc)
        features = Features(
            html=send.html or None,
            to=addresses_in(send.to, "to"),
            cc=addresses_in(send.cc, "cc"),
            bcc=addresses_in(send.bcc, "bcc"),
            reply_to=addresses_in(send.reply_to, "reply_to"),
            headers=headers_in(send.headers),
            tags=tags_in(send.tags),
            attachments=attachments_in(send.attachments, upload),
            values=values_in(send.vars),
            send_at=send.send_at,
            list_name=send.list_name or None,
        )
    recipients, most = addresses_in(send.recipient, "recipient"), data.count(b"@") if size > SMALL else 0
    return as_asked(send, recipients, features, most, size)
