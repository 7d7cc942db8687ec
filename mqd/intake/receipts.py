"""What tells a repeat of a request with an Idempotency-Key from another request with that key."""

import hashlib
from typing import TypeVar

import msgspec

from mqd.intake.recipient_reader import RecipientReader
from mqd.intake.submission import Draft, Submission
from mqd.model.errors import Conflict
from mqd.model.records import Content, Recipient
from mqd.storage.writes import Receipt

T = TypeVar("T")

_encode = msgspec.json.encode


def asked_for(submission: Submission, draft: Draft, send_at: int | None, expires_at: int | None) -> bytes:
    """The request before any rendering. Stored digests begin with this, so it can only gain fields."""
    if draft.fingerprint:
        return draft.fingerprint
    asked = _encode((submission.subject, submission.body, submission.sender, draft.lane, expires_at))
    if (features := submission.features) and (extras := draft.content.extras):
        files = [
            (each.filename, each.content_type, each.content_id, hashlib.sha256(each.content).digest())
            for each in extras.attachments
        ]
        more = (extras.html, extras.reply_to, features.headers, features.values, draft.tags, files, send_at)
        asked += _encode(more, order="sorted") + (_encode(features.list_name) if features.list_name else b"")
    return asked


def addressed_to(people: RecipientReader, kept: list[Recipient], content: Content) -> bytes:
    """The end of a digest. `kept` are the recipients that it has not had as chunks."""
    recipient_filter = people.recipient_filter
    # Without their lines, which a list has as a file only.
    faults = [msgspec.structs.replace(each, line=None) for each in recipient_filter.rejected]
    found = _encode((kept, recipient_filter.duplicates, recipient_filter.rejected_count, faults))
    if (extras := content.extras) and extras.together:
        found += _encode((extras.to, extras.cc, people.own_values), order="sorted")
    return found


def first_reply(earlier: Receipt, receipt: Receipt, shape: type[T]) -> T:
    if earlier.digest != receipt.digest:
        raise Conflict("this Idempotency-Key was used for a request with other content", "Idempotency-Key")
    return msgspec.json.decode(earlier.reply, type=shape)
