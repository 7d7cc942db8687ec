"""The events that webhooks have yet to be told. Each endpoint has a cursor in the one log."""

import json
import sqlite3
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from mqd.model.ids import POSITION_BITS

STEP = 5000

_NOW = "(SELECT wall FROM commit_time)"
_ISO = "strftime('%Y-%m-%dT%H:%M:%fZ', e.at / 1000.0, 'unixepoch')"

# They exist only while there is a webhook, so that other daemons pay nothing.
_TRIGGERS = {
    "tell_state": f"""AFTER UPDATE OF state ON deliveries
        WHEN new.state != old.state AND new.state != 'bounced' AND 'mail.' || new.state IN wanted_events BEGIN
        INSERT INTO events (type, at, delivery, reply) VALUES ('mail.' || new.state, {_NOW}, new.id,
            iif(new.state = 'sent', NULL, new.reply));
        END""",
    "tell_bounce": f"""AFTER UPDATE OF report_kind ON deliveries
        WHEN new.state = 'bounced' AND 'mail.bounced' IN wanted_events BEGIN
        INSERT INTO events (type, at, delivery, reply, report_kind, is_unproven)
        VALUES ('mail.bounced', {_NOW}, new.id, new.report, new.report_kind, new.report_is_unproven);
        END""",
    "tell_deferral": f"""AFTER UPDATE OF failed_times ON deliveries
        WHEN new.state = 'queued' AND new.failed_times > old.failed_times
            AND 'mail.deferred' IN wanted_events BEGIN
        INSERT INTO events (type, at, delivery, reply) VALUES ('mail.deferred', {_NOW}, new.id, new.reply);
        END""",
    "tell_chunks": f"""AFTER UPDATE OF state ON lists
        WHEN new.state = 'expired' AND 'mail.expired' IN wanted_events BEGIN
        INSERT INTO events (type, at, detail)
        SELECT 'mail.expired', {_NOW},
            json_object('id', printf('%010x', id) || token, 'recipient', NULL, 'count', new.waiting)
        FROM messages WHERE id = new.id;
        END""",
}


class Span(NamedTuple):
    first: int  # ids; `last` is 0 before any event
    last: int
    oldest_at: int | None


class MailEvent(Struct, array_like=True, gc=False):
    """What an event says of one recipient."""

    delivery_id: int
    public_id: str
    token: str
    accepted: int
    message_id: str | None
    id_domain: str
    recipient: str
    tags: Raw
    relay: str | None
    reply: str | None
    report_kind: str | None
    is_unproven: int


class Event(Struct, array_like=True, gc=False):
    id: str
    type: str
    timestamp: str
    detail: str | None  # its data as JSON, unless it is about a recipient on record
    mail: MailEvent | None


class Batch(NamedTuple):
    first: int  # of the ids that it stands for, told or not
    last: int
    events: list[Event]


_decode_events = msgspec.json.Decoder(list[Event]).decode


def subscribe(db: sqlite3.Connection, names: list[str], types: Collection[str]) -> dict[str, int]:
    """Gives each endpoint's cursor.

    One that takes another's place, as a corrected URL does, takes its backlog.
    """
    db.execute("DELETE FROM wanted_events")
    db.executemany("INSERT INTO wanted_events VALUES (?)", [(each,) for each in types])
    for name, text in _TRIGGERS.items():
        db.execute(
            f"CREATE TEMP TRIGGER IF NOT EXISTS {name} {text}" if names else f"DROP TRIGGER IF EXISTS {name}"
        )
    cursors = dict(db.execute("SELECT name, cursor FROM webhooks").fetchall())
    gone = cursors.keys() - set(names)
    start = min((cursors[name] for name in gone), default=span(db).last)
    db.executemany("DELETE FROM webhooks WHERE name = ?", [(name,) for name in gone])
    db.executemany("INSERT OR IGNORE INTO webhooks VALUES (?, ?)", [(name, start) for name in names])
    return {name: cursors.get(name, start) for name in names}


def add(
    db: sqlite3.Connection,
    kind: str,
    delivery_id: int | None = None,
    reply: str | None = None,
    detail: dict[str, Any] | None = None,
    *,
    is_unproven: bool = False,
) -> None:
    db.execute(
        f"""INSERT INTO events (type, at, delivery, reply, detail, is_unproven)
        SELECT ?, {_NOW}, ?, ?, ?, ? WHERE ? IN wanted_events""",
        (kind, delivery_id, reply, detail and json.dumps(detail), is_unproven, kind),
    )


def failing(db: sqlite3.Connection) -> set[str]:
    return {row[0] for row in db.execute("SELECT part FROM failing").fetchall()}


def alert(db: sqlite3.Connection, kind: str, part: str, detail: dict[str, Any]) -> None:
    is_bad = kind.endswith(".failing")
    db.execute(
        "INSERT OR IGNORE INTO failing VALUES (?)" if is_bad else "DELETE FROM failing WHERE part = ?",
        (part,),
    )
    add(db, kind, detail=detail)


def after(db: sqlite3.Connection, cursor: int, count: int, types: Collection[str]) -> Batch | None:
    """An event about a mail that has left the record is left out."""
    query = "SELECT min(id), max(id) FROM (SELECT id FROM events WHERE id > ? ORDER BY id LIMIT ?)"
    first, last = db.execute(query, (cursor, count)).fetchone()
    if first is None:
        return None
    # One JSON value, because each row fetched gives up the GIL.
    (data,) = db.execute(
        f"""SELECT json_group_array(json_array(
            printf('evt_%x_%x', e.id, e.at), e.type, {_ISO}, e.detail,
            json(iif(e.detail IS NOT NULL, NULL, json_array(
                d.id, printf('%010x', m.id) || m.token, m.token, m.accepted, m.message_id, c.id_domain,
                d.address, json(coalesce(m.tags, '[]')), nullif(d.relay, ''), coalesce(e.reply, d.reply),
                e.report_kind, e.is_unproven)))))
        FROM events e LEFT JOIN deliveries d ON d.id = e.delivery
        LEFT JOIN messages m ON m.id = d.id >> {POSITION_BITS} LEFT JOIN contents c ON c.id = m.id
        WHERE e.id BETWEEN :first AND :last AND e.type IN (SELECT value FROM json_each(:types))
            AND (e.detail IS NOT NULL OR m.id IS NOT NULL)""",
        {"first": first, "last": last, "types": json.dumps(list(types))},
    ).fetchone()
    return Batch(first, last, _decode_events(data))


def advance(db: sqlite3.Connection, name: str, cursor: int) -> None:
    db.execute("UPDATE webhooks SET cursor = max(cursor, ?) WHERE name = ?", (cursor, name))


def span(db: sqlite3.Connection) -> Span:
    query = """SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events),
        (SELECT at FROM events ORDER BY id LIMIT 1)"""
    first, last, oldest_at = db.execute(query).fetchone()
    return Span(first or 0, last or 0, oldest_at)


def prune(db: sqlite3.Connection, through: int, before: int) -> bool:
    """Says whether more may go. The last stays, so that its id is not given again."""
    deleted = db.execute(
        """DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT ?)
        AND id < (SELECT max(id) FROM events) AND (id <= ? OR at < ?)""",
        (STEP, through, before),
    ).rowcount
    return deleted == STEP
