"""What outlives a restart about relays and workers: usage of limits, pauses, and remote leases."""

import json
import sqlite3
from collections import Counter
from typing import NamedTuple

from mqd.model.ids import POSITION_BITS
from mqd.model.records import Delivery, Message
from mqd.storage.reads import MESSAGE_COLUMNS
from mqd.storage.writes import DELIVERY_COLUMNS


class Used(NamedTuple):
    relay: str
    in_flight: int  # now, in all
    buckets: list[tuple[int, int]]  # a window's span, and the wall time at which its bucket ends
    recipients: int  # counted in each


class StoredLease(NamedTuple):
    token: str
    key: int
    relay: str
    delivery_ids: list[int]


def record_usage(db: sqlite3.Connection, batch: list[Used]) -> None:
    added: Counter[tuple[str, int, int]] = Counter()
    for used in batch:
        for span, moment in used.buckets:
            added[used.relay, span, moment] += used.recipients
    db.executemany(
        """INSERT INTO usage VALUES (?, ?, ?, ?)
        ON CONFLICT (relay, span, at) DO UPDATE SET recipients = recipients + excluded.recipients""",
        [(*bucket, count) for bucket, count in added.items()],
    )
    newest = {(relay, span): moment for relay, span, moment in added}
    db.executemany(
        "DELETE FROM usage WHERE relay = ? AND span = ? AND at < ?",
        [(relay, span, moment - 2 * span) for (relay, span), moment in newest.items()],
    )
    db.executemany(
        """INSERT INTO relays (name, in_flight) VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET in_flight = excluded.in_flight""",
        {used.relay: used.in_flight for used in batch}.items(),
    )


def replace_usage(
    db: sqlite3.Connection, relay: str, in_flight: int, usage: list[tuple[int, int, int]]
) -> None:
    db.execute("DELETE FROM usage WHERE relay = ?", (relay,))
    counted = [Used(relay, in_flight, [(span, moment)], count) for span, moment, count in usage]
    record_usage(db, [*counted, Used(relay, in_flight, [], 0)])


class Remembered(NamedTuple):
    name: str
    in_flight: int
    paused_at: int | None
    special: int
    usage: list[tuple[int, int, int]]


def remembered(db: sqlite3.Connection) -> list[Remembered]:
    usage = "SELECT span, at, recipients FROM usage WHERE relay = ?"
    rows = db.execute("SELECT name, in_flight, paused_at, special FROM relays").fetchall()
    return [Remembered._make((*row, db.execute(usage, row[:1]).fetchall())) for row in rows]


def mark_configured(db: sqlite3.Connection, name: str) -> None:
    db.execute(
        "INSERT INTO relays (name, special) VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET special = 1",
        (name,),
    )


def set_paused(db: sqlite3.Connection, name: str, paused_at: int | None) -> None:
    db.execute(
        """INSERT INTO relays (name, paused_at) VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET paused_at = excluded.paused_at""",
        (name, paused_at),
    )


def add_leases(db: sqlite3.Connection, batch: list[list[StoredLease]]) -> None:
    db.execute(
        """INSERT INTO leases (token, key, relay, deliveries)
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
            json_extract(value, '$[3]')
        FROM json_each(?)""",
        (json.dumps([held for some in batch for held in some]),),
    )


def drop_leases(db: sqlite3.Connection, tokens: list[str]) -> None:
    db.execute("DELETE FROM leases WHERE token IN (SELECT value FROM json_each(?))", (json.dumps(tokens),))


def leases(db: sqlite3.Connection) -> list[tuple[StoredLease, Message | None, list[Delivery]]]:
    """The newest first, each with those of its recipients that are still queued."""
    found = []
    for token, key, relay, ids in db.execute(
        "SELECT token, key, relay, deliveries FROM leases ORDER BY id DESC"
    ).fetchall():
        held = StoredLease(token, key, relay, json.loads(ids))
        query = f"SELECT {MESSAGE_COLUMNS} FROM messages m WHERE id = ?"
        message = db.execute(query, (held.delivery_ids[0] >> POSITION_BITS,)).fetchone()
        query = (
            f"SELECT {DELIVERY_COLUMNS} FROM deliveries WHERE id IN (SELECT "
            "value FROM json_each(?)) AND +state = 'queued'"
        )
        found.append(
            (held, message and Message(*message), [Delivery(*row) for row in db.execute(query, (ids,))])
        )
    return found
