"""Serves the sending part of Resend's API, so that its SDKs work with only another base URL.

The mail goes through the same intake as any other. Replies and errors have Resend's shapes. A field that mqd
cannot honour, such as `template`, is refused and not ignored.
"""

import asyncio
import hashlib
import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from mqd.clock import Clock
from mqd.intake.accept import Intake, Prepared
from mqd.intake.submission import Features, Submission
from mqd.model import times
from mqd.model.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, TooLarge, Unauthorized
from mqd.model.ids import as_uuid
from mqd.model.keys import Key, Scope
from mqd.model.records import Attachment, Extras, address_of
from mqd.model.states import State, StopFlag
from mqd.model.times import DAY, HOUR, MINUTE, SECOND
from mqd.sending.stops import Stops
from mqd.servers.http import requests
from mqd.servers.http.body import Upload, memory_for_text
from mqd.servers.http.json_size import JsonSize
from mqd.servers.http.routes import Reply, Route
from mqd.servers.http.send_fields import from_base64
from mqd.services import slow_work
from mqd.services.memory_budget import SMALL
from mqd.status.preview import written
from mqd.status.records import Records

MOST_IN_A_BATCH = 100

Addresses = str | Annotated[list[str], Meta(max_length=50)] | None

_MOST_OBJECTS = 200_000  # a full batch has fewer, with all the addresses, tags and files that it may have
_OBJECT_SIZE = 100  # bytes of memory
_SORTED_UP_TO = 1_000_000  # values of a request that has an Idempotency-Key
_NUMBERS_SLICE = 256 << 10
_COMMA = re.compile(b",")

_PATH = re.compile(r"/emails/([^/]+)(/cancel)?/?")
_DELAY = re.compile(
    r"in (\d{1,6}|an?) ?(s|m|h|d|w)(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r|ay|eek)?s?", re.IGNORECASE | re.ASCII
)
_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_THEIR_FIELDS = {"body": "text", "send_at": "scheduled_at", "recipient": "to"}
_NOT_HONOURED = {
    "template": "mqd keeps no templates; send html or text",
    "topic_id": "mqd has no topics",
    "path": "mqd fetches nothing from the web; send the file as content",
}


class _Buffer(Struct):
    """A Node Buffer, as older SDKs write it."""

    data: Raw


class _Attachment(requests.Request):
    filename: str = ""
    content: Raw = Raw()  # base64, an array of bytes, or a `_Buffer`
    content_type: str | None = None
    content_id: str | None = None
    inline_content_id: str | None = None
    path: Raw = Raw()


class _Tag(requests.Request):
    name: str
    value: str = ""


class _Email(requests.Request):
    to: Addresses = None
    subject: str | None = None
    sender: str | None = field(default=None, name="from")
    cc: Addresses = None
    bcc: Addresses = None
    reply_to: Addresses = None
    html: str | None = None
    text: str | None = None
    headers: dict[str, str] | Annotated[list[str], Meta(max_length=0)] | None = None  # PHP writes {} as []
    attachments: list[_Attachment] | None = None
    tags: list[_Tag] | None = None
    scheduled_at: str | None = None
    template: Raw = Raw()
    topic_id: Raw = Raw()


class _Update(requests.Request):
    scheduled_at: str
    id: str | None = None


class _Error(Struct, rename="camel"):
    status_code: int
    name: str
    message: str


class _Queued(Struct):
    id: str


class _BatchError(Struct):
    index: int
    message: str


class _Batch(Struct):
    data: list[_Queued]
    errors: list[_BatchError] | UnsetType


class _Changed(Struct):
    object: str
    id: str


class _EmailDetails(Struct):
    object: str
    id: str
    message_id: str | None
    sender: str = field(name="from")
    to: list[str]
    cc: list[str] | None
    bcc: list[str] | None
    reply_to: list[str] | None
    subject: str
    html: str | None
    text: str | None
    tags: list[_Tag]
    created_at: str | None
    scheduled_at: str | None
    last_event: str


class Missing(Invalid):
    pass


def is_resend(path: str) -> bool:
    return path == "/emails" or path.startswith("/emails/")


def error(status: int, refusal: Refusal, words: str) -> tuple[int, _Error]:
    where = refusal.field or ""
    name = {404: "not_found", 405: "method_not_allowed", 409: "invalid_idempotent_request"}.get(
        status, "validation_error"
    )
    if status >= 500:
        name = "application_error"
    elif isinstance(refusal, Unauthorized) and where == "Authorization":
        name = "missing_api_key"
    elif isinstance(refusal, Forbidden):
        status, name = 401, "restricted_api_key"
    elif isinstance(refusal, Missing):
        name = "missing_required_field"
    elif where == "Idempotency-Key" and not isinstance(refusal, Conflict):
        status, name = 400, "invalid_idempotency_key"
    elif where.startswith("attachments") and status == 422:
        name = "invalid_attachment"
    for ours, theirs in _THEIR_FIELDS.items():
        words = re.sub(rf"^{ours}\b", theirs, words)
    return status, _Error(status_code=status, name=name, message=words)


class Resend:
    def __init__(self, intake: Intake, records: Records, stops: Stops, clock: Clock) -> None:
        self._intake = intake
        self._records = records
        self._stops = stops
        self._clock = clock

    def find(self, method: str, path: str) -> Route:
        if path.rstrip("/") == "/emails" and method != "GET":
            return Route("POST", Scope.SEND, self._send)
        if path.rstrip("/") == "/emails/batch":
            return Route("POST", Scope.SEND, self._send_batch)
        if not (found := _PATH.fullmatch(path)):
            raise NotFound(
                "of Resend's API, mqd has sending, batches, and getting, updating and cancelling an email"
            )
        if found[2]:
            return Route("POST", Scope.SEND, self._cancel)
        return (
            Route("PATCH", Scope.SEND, self._update)
            if method == "PATCH"
            else Route("GET", Scope.SEND, self._get)
        )

    async def _send(self, key: Key, upload: Upload) -> Reply:
        data = await _read(upload)
        ids = await self._accept(
            upload, data, [await self._intake.prepare_for_batch(key, await self._submission(data))]
        )
        return 200, _Queued(ids[0])

    async def _send_batch(self, key: Key, upload: Upload) -> Reply:
        data = await _read(upload)
        if not (emails := requests.entries_in(data, "the batch", MOST_IN_A_BATCH)):
            raise Invalid(f"a batch must have 1 to {MOST_IN_A_BATCH} emails")
        permissive = upload.request.headers.get("X-Batch-Validation", "").lower() == "permissive"
        checked, errors = [], []
        for index, email in enumerate(emails):
            try:
                checked.append(await self._intake.prepare_for_batch(key, await self._submission(email)))
            except Refusal as refusal:
                if not permissive:
                    raise type(refusal)(f"emails[{index}]: {refusal}", refusal.field) from None
                errors.append(_BatchError(index, error(422, refusal, str(refusal))[1].message))
        ids = await self._accept(upload, data, checked) if checked else []
        return 200, _Batch(list(map(_Queued, ids)), errors if permissive else UNSET)

    async def _accept(self, upload: Upload, data: bytes, checked: list[Prepared]) -> list[str]:
        idempotency_key, digest = requests.idempotency_key(upload), b""
        if idempotency_key:
            digest = (
                await slow_work.run(len(data), upload.owner, _digest, data)
                if len(data) > SMALL
                else _digest(data)
            )
        return list(map(as_uuid, await self._intake.accept_batch(checked, idempotency_key, digest)))

    async def _get(self, key: Key, upload: Upload) -> Reply:
        await upload.claim(await self._records.memory_to_show(key, _id(upload)))
        summary = await self._records.find(key, _id(upload))
        message, counts = summary.message, summary.counts
        content, is_dropped, first_page = await self._records.details(message)
        extras = content.extras or Extras()
        shown = set(map(address_of, extras.to + extras.cc))
        others = [item.recipient for item in first_page if item.recipient not in shown]
        events = {
            "canceled": counts[State.CANCELLED] and not counts[State.SENT],
            "scheduled": StopFlag.SCHEDULED in summary.stop_flags and counts[State.QUEUED],
            "bounced": counts[State.BOUNCED],
            "delivery_delayed": any(item.retry_at for item in first_page),
            "queued": counts[State.QUEUED],
            "failed": counts[State.FAILED] + counts[State.EXPIRED],
            "sent": counts[State.SENT],
        }
        return 200, _EmailDetails(
            object="email",
            id=as_uuid(message.public_id),
            message_id=first_page[0].message_id if first_page else None,
            sender=written([(content.sender or "", content.sender_name or "")])[0],
            to=written(extras.to) or others,
            cc=written(extras.cc) or None,
            bcc=(others if extras.to else None) or None,
            reply_to=written(extras.reply_to) or None,
            subject=content.subject,
            html=extras.html,
            text=None if is_dropped else content.body,
            tags=[
                _Tag(name=name, value=value)
                for name, _, value in (tag.partition("=") for tag in summary.tags)
            ],
            created_at=times.iso(message.created_at),
            scheduled_at=times.iso(message.send_at),
            last_event=next((event for event, applies in events.items() if applies), "suppressed"),
        )

    async def _update(self, key: Key, upload: Upload) -> Reply:
        asked: _Update = requests.from_json(await _read(upload), None, _Update)
        message = (await self._records.find(key, _id(upload))).message
        await self._stops.reschedule(message, times.parse(self._moment(asked.scheduled_at), "scheduled_at"))
        return 200, _Changed("email", as_uuid(message.public_id))

    async def _cancel(self, key: Key, upload: Upload) -> Reply:
        summary = await self._records.find(key, _id(upload))
        if not summary.counts[State.QUEUED] and StopFlag.CANCELLED not in summary.stop_flags:
            raise Invalid("this email has left already, so it cannot be cancelled", "id")
        await self._stops.cancel(summary.message)
        return 200, _Changed("email", as_uuid(summary.message.public_id))

    async def _submission(self, data: bytes | Raw) -> Submission:
        email: _Email = requests.from_json(memoryview(data), None, _Email)
        _refuse_unhonoured(email, "")
        for name, given in (
            ("to", email.to),
            ("subject", email.subject is not None),
            ("html or text", email.html or email.text is not None),
        ):
            if not given:
                raise Missing(f"{name} is missing", name)
        headers = dict(email.headers) if isinstance(email.headers, dict) else {}
        in_headers = [headers.pop(name) for name in list(headers) if name.lower() == "reply-to"]
        features = Features(
            html=email.html,
            to=_pieces(email.to),
            cc=_pieces(email.cc),
            bcc=_pieces(email.bcc),
            reply_to=_pieces(email.reply_to or in_headers),
            headers=headers,
            tags=[f"{tag.name}={tag.value}" if tag.value else tag.name for tag in email.tags or ()],
            attachments=[
                await _attachment(attachment, f"attachments[{number}]")
                for number, attachment in enumerate(email.attachments or ())
            ],
            send_at=self._moment(email.scheduled_at) if email.scheduled_at else None,
        )
        return Submission(email.subject or "", email.text, None, email.sender, features=features)

    def _moment(self, text: str) -> str | float:
        if delay := _DELAY.fullmatch(text.strip()):
            count = int(delay[1]) if delay[1].isdigit() else 1
            return (self._clock.wall() + count * _UNITS[delay[2].lower()]) / SECOND
        if not text.lstrip()[:1].isdigit():
            raise Invalid('scheduled_at must be like 2030-01-02T09:00:00Z or "in 5 min"', "scheduled_at")
        return text


async def _read(upload: Upload) -> bytes:
    # The Python SDK writes each byte of a file as a number.
    upload.limit_to(5 * upload.limits.message_size, "limits.message_size")
    return await upload.read_json(_memory_for)


def _memory_for(upload: Upload, measured: JsonSize) -> int:
    """Numbers can only be the bytes of files, which are decoded in slices."""
    if measured.objects > _MOST_OBJECTS:
        raise TooLarge(f"a request may have {_MOST_OBJECTS:,} texts, lists and objects")
    numbers = max(0, measured.values - measured.objects)
    text = max(measured.long_text, upload.size - 4 * numbers)
    needed = upload.size + memory_for_text(text, measured) + _OBJECT_SIZE * measured.objects
    upload.check_memory(upload.size + memory_for_text(measured.long_text, measured))
    return needed + 5 * numbers + upload.size * ("Idempotency-Key" in upload.request.headers)


def _digest(data: bytes) -> bytes:
    """The order of keys does not count, unless the request has too many values to be decoded whole."""
    if data.count(b",") <= _SORTED_UP_TO:
        with suppress(ValueError):  # a permissive batch may hold an email that cannot be read
            data = msgspec.json.encode(msgspec.json.decode(data), order="sorted")
    return hashlib.sha256(data).digest()


def _id(upload: Upload) -> str:
    return upload.request.path.split("/")[2]


def _refuse_unhonoured(given: Struct, place: str) -> None:
    for name, why in _NOT_HONOURED.items():
        if bytes(getattr(given, name, b"")) not in (b"", b"null"):
            raise Invalid(f"{place}{name} is not supported: {why}", place + name)


def _pieces(addresses: str | list[str] | None) -> list[Any] | None:
    return (
        [[addresses] if isinstance(addresses, str) and addresses.count("@") < 2 else addresses]
        if addresses
        else None
    )


async def _attachment(given: _Attachment, place: str) -> Attachment:
    _refuse_unhonoured(given, f"{place}.")
    content = await _file_content(given.content, f"{place}.content")
    return Attachment(
        given.filename, content, given.content_type, given.content_id or given.inline_content_id
    )


def _first_byte(given: Raw) -> bytes:
    return bytes(memoryview(given)[:1])


async def _file_content(given: Raw, name: str) -> bytes:
    if _first_byte(given) == b"{":
        given = requests.from_json_field(given, name, _Buffer).data
    elif _first_byte(given) != b"[":
        if not len(given) or (text := requests.from_json_field(given, name, str | None)) is None:
            raise Invalid(f"{name} is missing", name)
        return from_base64(text, name)
    array, content, start = memoryview(given), bytearray(), 1
    try:
        if _first_byte(given) != b"[":
            raise ValueError
        while start < len(array):
            comma = _COMMA.search(array, start + _NUMBERS_SLICE)
            end = comma.start() if comma else len(array) - 1
            content += bytes(msgspec.json.decode(b"[%b]" % bytes(array[start:end]), type=list[int]))
            start = end + 1
            await asyncio.sleep(0)
    except (ValueError, msgspec.MsgspecError):
        raise Invalid(f"{name} must be base64, or a list of numbers from 0 to 255", name) from None
    return bytes(content)
