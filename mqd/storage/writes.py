"""The changes on a mail's way from acceptance to its outcome. All run inside the writer's transaction."""

import sqlite3
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from mqd.model.ids import PARKED, POSITION_BITS, POSITION_MASK, main_flow
from mqd.model.records import Content, Delivery, Message, Recipient
from mqd.model.states import Outcome, State
from mqd.storage.triggers import INTAKE_WIDTH, RECIPIENT

# Each count of rows is a statement of its own to prepare and keep.
_ROWS_PER_STATEMENT = 32

STAGED_UP_TO = 16 << 10

DELIVERY_COLUMNS = "ready_at, id, flow, address, name, vars, tries, waited, held_since, doubted_at"

_DUE = "deliveries INDEXED BY deliveries_due WHERE state = 'queued'"

_encode = msgspec.json.Encoder().encode
_DeliveryRow = tuple[int, int, int, str, str | None, str | None, int, int, int | None, int | None]
_decode_rows = msgspec.json.Decoder(list[_DeliveryRow]).decode


class Receipt(NamedTuple):
    """What a repeat of a request with an Idempotency-Key is compared with, and answered."""

    idempotency_key: str
    digest: bytes
    reply: bytes


class NewMessage(Struct, gc=False):
    message: Message
    content: Content
    recipients: list[Recipient] | None  # None: they were stored with `add_chunks`
    flow: int
    ready_at: int
    receipt: Receipt | None
    tags: list[str] | None = None


class Sent(Struct, gc=False):
    delivery: Delivery
    at: int
    relay: str
    outcome: Outcome
    on_commit: Callable[[], None]


class FailedAttempt(Sent, gc=False):
    state: State
    charged: bool
    key: int


@lru_cache(maxsize=256)
def _with_rows(statement: str, width: int, count: int) -> str:
    return statement.format(rows=", ".join([f"({', '.join('?' * width)})"] * count))


def in_slices(statement: str, width: int, values: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    step = width * _ROWS_PER_STATEMENT
    for start in range(0, len(values), step):
        part = values[start : start + step]
        yield _with_rows(statement, width, len(part) // width), part


def _intake_values(batch: list[NewMessage]) -> list[Any]:
    values: list[Any] = []
    for new in batch:
        recipients = new.recipients and _encode(new.recipients).decode()
        values += astuple(new.message)
        values += astuple(new.content)
        values[-1] = values[-1] and msgspec.msgpack.encode(values[-1])
        values.append(new.tags and _encode(new.tags).decode())
        values += (PARKED if new.message.send_at else new.flow, new.ready_at, recipients)
        values += new.receipt or (None, None, None)
    return values


def stage_messages(db: sqlite3.Connection, batch: list[NewMessage]) -> None:
    """For those with no receipt, and of at most `STAGED_UP_TO`: staging copies them once more."""
    for statement in in_slices(
        "INSERT INTO staged_intake VALUES {rows}", INTAKE_WIDTH, _intake_values(batch)
    ):
        db.execute(*statement)


def add_messages(db: sqlite3.Connection, batch: list[NewMessage]) -> list[Receipt | None] | None:
    """A message whose Idempotency-Key is taken is not added; its result is the earlier receipt."""
    for statement in in_slices("INSERT INTO intake VALUES {rows}", INTAKE_WIDTH, _intake_values(batch)):
        db.execute(*statement)
    keyed: list[Any] = []
    for new in batch:
        if new.receipt:
            keyed += (new.message.id, new.message.key, new.receipt.idempotency_key)
    if not keyed:
        return None
    repeats = """
        SELECT v.column1, r.idempotency_key, r.digest, r.reply FROM (VALUES {rows}) v
        CROSS JOIN receipts r ON r.key = v.column2 AND r.idempotency_key = v.column3
        WHERE r.message != v.column1"""
    earlier = {
        row[0]: Receipt(*row[1:])
        for statement in in_slices(repeats, 3, keyed)
        for row in db.execute(*statement)
    }
    return [earlier.get(new.message.id) for new in batch]


def add_batches(db: sqlite3.Connection, batches: list[list[NewMessage]]) -> list[Receipt | None]:
    """A batch's receipt is on its first message, and stands for them all."""
    if not any(batch[0].receipt for batch in batches):
        add_messages(db, [new for batch in batches for new in batch])
        return [None] * len(batches)
    firsts = add_messages(db, [batch[0] for batch in batches]) or []
    add_messages(
        db, [new for batch, earlier in zip(batches, firsts, strict=True) if not earlier for new in batch[1:]]
    )
    return firsts


def add_chunks(db: sqlite3.Connection, message: int, chunks: list[tuple[int, bytes]]) -> None:
    """Store recipients by first position. They are debris until the message is added."""
    if chunks[0][0] == 0:
        db.execute("INSERT INTO debris VALUES (?)", (message,))
        db.execute("UPDATE totals SET last_message = max(last_message, ?)", (message,))
    values = [value for position, data in chunks for value in (message << POSITION_BITS | position, data)]
    insert = "INSERT INTO chunks SELECT column1, CAST(column2 AS TEXT) FROM (VALUES {rows})"
    for statement in in_slices(insert, 2, values):
        db.execute(*statement)


def stage_sent(db: sqlite3.Connection, batch: list[Sent]) -> None:
    values: list[Any] = []
    for sent in batch:
        values += (sent.delivery.id, sent.at, sent.relay, sent.outcome.reply)
    for statement in in_slices("INSERT INTO staged_sent VALUES {rows}", 4, values):
        db.execute(*statement)


# These only fill tables in memory, and the writer then applies them.
STAGING = frozenset({stage_messages, stage_sent})


def record_failed_attempts(db: sqlite3.Connection, batch: list[FailedAttempt]) -> None:
    values: list[Any] = []
    for attempt in batch:
        delivery, outcome = attempt.delivery, attempt.outcome
        values += (delivery.id, attempt.state.value, attempt.at, attempt.relay, outcome.blame.value)
        values += (
            attempt.charged,
            outcome.reply,
            delivery.flow,
            delivery.ready_at,
            delivery.tries,
            delivery.waited,
        )
        values += (delivery.held_since, delivery.doubted_at)
    for statement in in_slices("INSERT INTO setback VALUES {rows}", 13, values):
        db.execute(*statement)


def move_to_flows(db: sqlite3.Connection, batch: list[tuple[Delivery, int]]) -> None:
    """Put each delivery in the flow that it now names. It comes with its key."""
    update = (
        "UPDATE deliveries SET flow = v.column2 FROM (VALUES {rows}) "
        "v WHERE id = v.column1 AND state = 'queued' AND NOT paused"
    )
    for statement in in_slices(
        update, 2, [value for delivery, _ in batch for value in (delivery.id, delivery.flow)]
    ):
        db.execute(*statement)


def read_window(
    db: sqlite3.Connection, flow: int, after: tuple[int, int], count: int
) -> tuple[list[Delivery], tuple[int, int] | None]:
    """A flow's next deliveries, and the position that they reach, or None if they are its last."""
    chunk = next_chunk(db, flow)
    deliveries = _deliveries_after(db, flow, after, count, chunk)
    more = len(deliveries) == count
    if chunk and not more:
        expand_chunk(db, chunk, flow)
        deliveries, more = _deliveries_after(db, flow, after, count, next_chunk(db, flow)), True
    if not more:
        return deliveries, None
    return deliveries, (deliveries[-1].ready_at, deliveries[-1].id) if deliveries else after


def _deliveries_after(
    db: sqlite3.Connection, flow: int, after: tuple[int, int], count: int, chunk: int | None
) -> list[Delivery]:
    """Stops at `chunk`: an operator may have made rows of a later one, and the window must not pass it."""
    # Two ranges, because SQLite seeks on ready_at alone for a row-value comparison, and a whole list
    # shares one ready_at.
    rows = f"""SELECT * FROM {_DUE} AND flow = :flow AND ready_at = :at AND id > :id
        UNION ALL
        SELECT * FROM {_DUE} AND flow = :flow AND ready_at > :at
        ORDER BY ready_at, id LIMIT :count"""
    deliveries = read_deliveries(db, rows, {"flow": flow, "at": after[0], "id": after[1], "count": count})
    return sorted(delivery for delivery in deliveries if chunk is None or delivery.id < chunk)


def read_deliveries(db: sqlite3.Connection, rows: str, values: dict[str, int]) -> list[Delivery]:
    """`rows` is a query of deliveries. They come as one JSON value, as each row fetched gives up the GIL."""
    (found,) = db.execute(
        f"SELECT json_group_array(json_array({DELIVERY_COLUMNS})) FROM ({rows})", values
    ).fetchone()
    return [Delivery(*row) for row in _decode_rows(found)]


def next_chunk(db: sqlite3.Connection, flow: int) -> int | None:
    """Only the main flow of a list has chunks."""
    if not 0 < flow == main_flow(flow):
        return None
    message = flow >> 1
    first = message << POSITION_BITS
    query = """SELECT (SELECT min(id) FROM chunks WHERE id BETWEEN ? AND ?) FROM lists l
        CROSS JOIN messages m ON m.id = l.id WHERE l.id = ? AND l.state = 'queued' AND m.halts = 0"""
    found = db.execute(query, (first, first | POSITION_MASK, message)).fetchone()
    return found[0] if found else None


def expand_chunk(db: sqlite3.Connection, chunk: int, flow: int) -> None:
    """Turn its recipients into rows."""
    message = chunk >> POSITION_BITS
    added = db.execute(
        f"""INSERT INTO deliveries (id, address, name, vars, flow, ready_at)
        SELECT k.id + r.key, {RECIPIENT}, ?, (SELECT ready_at FROM messages WHERE id = ?)
        FROM chunks k, json_each(k.recipients) r WHERE k.id = ?""",
        (flow, message, chunk),
    ).rowcount
    db.execute("INSERT INTO unindexed VALUES (?, ?)", (chunk, chunk + added - 1))
    db.execute("DELETE FROM chunks WHERE id = ?", (chunk,))
    db.execute("UPDATE lists SET waiting = waiting - ? WHERE id = ?", (added, message))
    db.execute("DELETE FROM lists WHERE id = ? AND waiting = 0", (message,))
