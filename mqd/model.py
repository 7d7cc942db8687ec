"""The records that every layer shares. All times and durations are whole milliseconds."""

from collections.abc import Awaitable, Sequence
from enum import IntEnum, IntFlag, StrEnum
from typing import IO, Any

from msgspec import Struct, json

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# A message with more recipients is a list: it is stored in chunks and has a flow of its own.
LIST_ABOVE = 100

MAX_SUBJECT = 2000

# A delivery's id is its message's id followed by its position, so a message is a range of ids.
POSITION_BITS = 24
POSITION_MASK = (1 << POSITION_BITS) - 1


# The flow of queued recipients whose message is halted. No scheduler reads it.
PARKED = 0


# A siding is a flow for those jobs of another that take one route. Its number is in the high bits of its id.
SIDINGS = (1 << 20) - 1
_SIDING_BITS = 42


class State(StrEnum):
    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    BOUNCED = "bounced"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    SUPPRESSED = "suppressed"


# `sending` is a lease on a queued recipient. It lives in memory, so a crash voids it.
STORED_STATES = tuple(state for state in State if state is not State.SENDING)

# The journal refuses any other change of state.
MOVES = {
    State.QUEUED: (State.SENT, State.FAILED, State.EXPIRED, State.CANCELLED, State.SUPPRESSED),
    State.SENT: (State.BOUNCED,),
    State.SUPPRESSED: (State.QUEUED,),
    State.FAILED: (State.QUEUED,),
    State.EXPIRED: (State.QUEUED,),
}


class Lane(IntEnum):
    TRANSACTIONAL = 0
    BULK = 1


class Halt(IntFlag):
    """Why a message's queued recipients are not being sent."""

    PAUSED = 1
    SCHEDULED = 2
    CANCELLED = 4


class Scope(StrEnum):
    SEND = "send"
    WORKER = "worker"
    MONITOR = "monitor"
    REPORT = "report"
    JOBS = "jobs"
    ADMIN = "admin"


class Blame(StrEnum):
    """Whose fault an attempt's result is."""

    NOBODY = "nobody"  # the relay took the mail

    RECIPIENT = "recipient"
    MESSAGE = "message"
    UNCONFIRMED = "unconfirmed"  # no reply to the final dot: the relay may have the mail

    SENDER = "sender"
    UNCLEAR = "unclear"  # only comparing with other mail can tell
    DROPPED = "dropped"  # likewise, but the relay hung up instead of refusing

    CONNECTION = "connection"  # this one connection is spent
    BUSY = "busy"
    CROWDED = "crowded"
    THROTTLED = "throttled"
    QUOTA = "quota"
    DENIED = "denied"
    LOGIN = "login"
    TLS = "tls"
    UNREACHABLE = "unreachable"
    SHORTAGE = "shortage"  # mqd itself ran short of memory, file descriptors or threads


class Outcome(Struct, gc=False):
    blame: Blame
    reply: str
    permanent: bool = False


class Key(Struct, frozen=True):
    id: int
    name: str
    scope: Scope
    lane: Lane | None = None

    def may(self, scope: Scope) -> bool:
        return self.scope is scope or self.scope is Scope.ADMIN


class Message(Struct, gc=False):
    id: int
    token: str  # random, so that ids from different daemons never collide
    key: int
    lane: int
    accepted: int
    created_at: int
    expires_at: int | None
    send_at: int | None = None
    message_id: str | None = None  # the Message-ID of every copy; None gives each its own

    @property
    def due_at(self) -> int:
        return self.send_at or self.created_at

    @property
    def public_id(self) -> str:
        return f"{self.id:010x}{self.token}"

    @property
    def first_flow(self) -> int:
        """The flow in which recipients wait for their first attempt."""
        return list_flow(self.id, self.lane) if self.accepted > LIST_ABOVE else self.shared_flow

    @property
    def shared_flow(self) -> int:
        """The flow for a key's small messages in one lane, and for the retries of its lists."""
        return -2 * self.key + self.lane

    @property
    def flows(self) -> "Flows":
        return {self.first_flow: self.key, self.shared_flow: self.key}


Flows = dict[int, int]  # flow ids, each with the key whose mail it holds


# A recipient as journalled: an address, perhaps with a display name, and then perhaps template values.
Mailbox = str | tuple[str, str]
Recipient = Mailbox | tuple[str, str | None, dict[str, Any]]


class RecipientFile(Struct):
    file: IO[bytes]
    charset: str | None = None


# Some of a request's recipients, unchecked: comma-separated text, a list of entries, or a file.
Piece = str | list[Any] | RecipientFile


class Attachment(Struct, omit_defaults=True, gc=False):
    filename: str
    content: bytes
    content_type: str | None = None
    content_id: str | None = None


class Raw(Struct, omit_defaults=True, gc=False):
    """A mail that arrived whole."""

    data: bytes  # with CRLF line ends, and no Bcc
    envelope_sender: str  # empty for the null sender
    via: str
    utf8: bool = False  # its headers may be UTF-8, as the client declared SMTPUTF8


class Extras(Struct, omit_defaults=True, kw_only=True, gc=False):
    """What a mail may have beyond plain text. It is journalled by these names."""

    html: str | None = None
    body_is_derived: bool = False
    values: bytes | None = None  # shared template values, as JSON. None: the texts are final
    together: bool = False  # one mail for all its recipients, under `to` and `cc`
    to: list[Mailbox] = []
    cc: list[Mailbox] = []
    reply_to: list[Mailbox] = []
    headers: list[tuple[str, str]] = []
    attachments: list[Attachment] = []
    raw: Raw | None = None
    mailing: tuple[str, str] | None = None  # the list's name, and the base of its unsubscribe links


class Content(Struct, gc=False):
    sender: str | None  # None: nobody named one, so the one configured at sending time applies
    sender_name: str | None
    id_domain: str
    subject: str
    body: str
    extras: Extras | None = None

    @property
    def html(self) -> str | None:
        return self.extras.html if self.extras else None

    @property
    def size(self) -> int:
        if (extras := self.extras) is None:
            return len(self.body)
        texts = len(self.body) + len(extras.html or "") + len(extras.values or b"")
        texts += len(extras.raw.data) if extras.raw else 0
        return texts + sum(len(attachment.content) for attachment in extras.attachments)


class Ticket(Struct, order=True, gc=False):
    """What the scheduler knows of any job. Ordered by ready time, then acceptance."""

    ready_at: int
    id: int
    flow: int


class Job(Ticket):
    """One recipient of one message."""

    address: str
    name: str | None = None
    values: str | None = None  # its own template values, as JSON
    tries: int = 0  # attempts spent
    waited: int = 0  # retry delays sat out: the age that `max_age` bounds
    held_since: int | None = None  # first of the refusals in a row that spent no attempt
    doubted_at: int | None = None  # the latest of them that may yet prove to be the mail's fault
    lockstep: bool = False  # a connection died under it: send one command at a time, to see where

    @classmethod
    def of(cls, recipient: Recipient, ready_at: int, delivery: int, flow: int) -> "Job":
        if isinstance(recipient, str):
            return cls(ready_at, delivery, flow, recipient)
        values = json.encode(recipient[2]).decode() if len(recipient) == 3 else None
        return cls(ready_at, delivery, flow, recipient[0], recipient[1], values)


class Abilities(Struct, frozen=True, gc=False):
    """What a connection can carry."""

    most_recipients: int = 1  # in one transaction
    eight_bit: bool = False
    utf8: bool = False


class SharedPiece(bytes):
    """A piece that many copies of a mail have, which keeps what has been worked out from it."""

    canonical: bytes | None = None
    body_hash: bytes | None = None
    digest: str | None = None


class Lease(Struct, gc=False):
    """A job in a worker's hands, with its mail."""

    job: Job
    message: Message
    sender: str
    pieces: list[bytes]  # SMTP data: each is whole lines, with CRLF ends and leading dots doubled
    since: int
    others: Sequence[Job] = ()  # further recipients of the same transaction
    refused: dict[int, Outcome] | None = None  # those whose outcome is not the transaction's, by id
    ended_at: int | None = None  # if the word of it came later
    list_name: str | None = None
    author: str = ""  # the From address, which chooses the route
    extensions: Sequence[str] = ()  # what MAIL must declare for its content
    preparations: tuple[Awaitable[None], ...] = ()  # must be done before the data is sent

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.job, *self.others)


def address_of(recipient: Recipient) -> str:
    return recipient if isinstance(recipient, str) else recipient[0]


def name_of(recipient: Recipient) -> str | None:
    return None if isinstance(recipient, str) else recipient[1]


def list_flow(message: int, lane: int) -> int:
    """List flows are positive and shared flows negative. In both, the lowest bit is the lane."""
    return 2 * message + lane


def main_flow(flow: int) -> int:
    size = abs(flow) & ((1 << _SIDING_BITS) - 1)
    return size if flow > 0 else -size


def siding_flow(flow: int, siding: int) -> int:
    return main_flow(flow) + (siding << _SIDING_BITS) * (1 if flow > 0 else -1)


def message_number(public_id: str) -> int:
    return int(public_id[:10], 16)


def as_uuid(public_id: str) -> str:
    """For programs that keep ids in a column of that type. The id's own digits are all there."""
    digits = f"{public_id[:12]}4{public_id[12:15]}8{public_id[15:]}000000"
    return "-".join(digits[start:end] for start, end in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))


def from_uuid(text: str) -> str:
    digits = text.replace("-", "")
    public_id = digits[:12] + digits[13:16] + digits[17:26]
    return public_id if as_uuid(public_id) == text else text


def message_id_header(token: str, delivery: int, domain: str) -> str:
    return f"<{token}.{delivery:x}@{domain}>"


class Trouble(Struct):
    """Something that is wrong now."""

    cause: str
    fix: str
    since: str | None = None


class Fault(Exception):
    """Something that the operator must fix, said in one line."""


class Refusal(Exception):
    """A request that mqd turns down, having changed nothing."""

    code: str

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Unreadable(Refusal):
    code = "unreadable"


class Unauthorized(Refusal):
    code = "unauthorized"


class Forbidden(Refusal):
    code = "forbidden"


class NotFound(Refusal):
    code = "not_found"


class Conflict(Refusal):
    code = "conflict"


class Gone(Refusal):
    code = "gone"


class TooLarge(Refusal):
    code = "too_large"


class Invalid(Refusal):
    code = "invalid"


class Unavailable(Refusal):
    code = "unavailable"
