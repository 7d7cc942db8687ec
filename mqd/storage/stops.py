"""Pausing, scheduling and cancelling. A halt is one flag on the message; its rows then follow in steps."""

import json
import sqlite3
from typing import NamedTuple

from mqd.model.ids import PARKED, POSITION_BITS, Flows
from mqd.model.records import Message
from mqd.model.states import StopFlag
from mqd.storage.reads import MESSAGE_COLUMNS

STEP = 1000
_SCANNED = 20 * STEP
_RELEASED = 100

# By value, so that the index on (halts, send_at) can seek.
_SCHEDULED = f"halts IN ({StopFlag.SCHEDULED:d}, {StopFlag.SCHEDULED | StopFlag.PAUSED:d})"
_PAUSED = f"halts IN ({StopFlag.PAUSED:d}, {StopFlag.SCHEDULED | StopFlag.PAUSED:d})"
_HALTED = "messages m INDEXED BY messages_halted WHERE halts != 0 AND finished_at IS NULL"


class Step(NamedTuple):
    halted: bool
    changed: bool
    cursor: int | None  # the delivery id to go on from; None when done


def change(db: sqlite3.Connection, message: int, add: StopFlag, remove: StopFlag) -> StopFlag:
    """Gives the halts as they were. A cancelled message stays so, and a finished one takes no new halt."""
    row = db.execute("SELECT halts, queued FROM messages WHERE id = ?", (message,)).fetchone()
    before = StopFlag(row[0] if row else 0)
    if row and StopFlag.CANCELLED not in before and (row[1] or remove):
        db.execute("UPDATE messages SET halts = ? WHERE id = ?", (int((before | add) & ~remove), message))
        db.execute("INSERT OR IGNORE INTO halting VALUES (?)", (message,))
        if StopFlag.CANCELLED in add:
            db.execute("UPDATE lists SET state = 'cancelled' WHERE id = ? AND state = 'queued'", (message,))
    return before


def reschedule(db: sqlite3.Connection, message: int, send_at: int) -> bool:
    query = f"UPDATE messages SET send_at = ? WHERE id = ? AND finished_at IS NULL AND {_SCHEDULED}"
    return bool(db.execute(query, (send_at, message)).rowcount)


def follow(db: sqlite3.Connection, message: Message, start: int, stop: int, leased: list[int]) -> Step:
    """Bring some queued rows in line with their message's halts, but none that is on the wire."""
    row = db.execute("SELECT halts FROM messages WHERE id = ?", (message.id,)).fetchone()
    if row is None:
        return Step(False, False, None)
    end = min(start + _SCANNED, stop)
    query = """SELECT max(id), count(*) FROM (
        SELECT id FROM deliveries WHERE id >= ? AND id < ? AND +state = 'queued' ORDER BY id LIMIT ?)"""
    last, count = db.execute(query, (start, end, STEP)).fetchone()
    end = last + 1 if count == STEP else end
    if row[0] & StopFlag.CANCELLED:
        update, needed = "state = 'cancelled', flow = NULL, ready_at = NULL", "1"
    elif row[0]:
        update, needed = f"flow = {PARKED}", f"+flow != {PARKED}"
    else:
        update = f"flow = iif(setbacks, {message.shared_flow}, {message.first_flow})"
        needed = f"+flow = {PARKED} AND NOT paused"
    changed = count and (
        db.execute(
            f"""UPDATE deliveries SET {update} WHERE id >= ? AND id < ? AND +state = 'queued' AND {needed}
            AND id NOT IN (SELECT value FROM json_each(?))""",
            (start, end, json.dumps(leased)),
        ).rowcount
    )
    return Step(bool(row[0]), bool(changed), end if end < stop else None)


def followed(db: sqlite3.Connection, message: int) -> None:
    db.execute("DELETE FROM halting WHERE id = ?", (message,))


def unfollowed(db: sqlite3.Connection) -> list[Message]:
    query = f"SELECT {MESSAGE_COLUMNS} FROM halting CROSS JOIN messages m USING (id)"
    return [Message(*row) for row in db.execute(query)]


def release(db: sqlite3.Connection, wall: int, ready_at: int) -> tuple[Flows, bool]:
    """Let some scheduled messages go. Gives the flows that have new deliveries, and whether any was due."""
    query = f"SELECT halts, {MESSAGE_COLUMNS} FROM {_HALTED} AND {_SCHEDULED} AND send_at <= ? LIMIT ?"
    due = [(StopFlag(row[0]), Message(*row[1:])) for row in db.execute(query, (wall, _RELEASED)).fetchall()]
    if not due:
        return {}, False
    moves = json.dumps(
        [(each.id, PARKED if StopFlag.PAUSED in halts else each.first_flow) for halts, each in due]
    )
    message = "json_extract(v.value, '$[0]')"
    db.execute(
        f"""UPDATE messages SET halts = halts & ~{StopFlag.SCHEDULED:d}, ready_at = ?
        WHERE id IN (SELECT {message} FROM json_each(?) v)""",
        (ready_at, moves),
    )
    db.execute(
        f"""UPDATE deliveries SET flow = iif(paused, {PARKED}, moved.flow), ready_at = ? FROM (
            SELECT d.id, json_extract(v.value, '$[1]') AS flow FROM json_each(?) v CROSS JOIN deliveries d
            ON d.id >= {message} << {POSITION_BITS} AND d.id < ({message} + 1) << {POSITION_BITS}
        ) moved WHERE deliveries.id = moved.id AND +state = 'queued'""",
        (ready_at, moves),
    )
    db.execute("UPDATE totals SET last_ready_at = max(last_ready_at, ?)", (ready_at,))
    return {each.first_flow: each.key for halts, each in due if StopFlag.PAUSED not in halts}, True


def next_release(db: sqlite3.Connection) -> int | None:
    query = f"SELECT min(send_at) FROM {_HALTED} AND halts = ?"
    kinds = (StopFlag.SCHEDULED, StopFlag.SCHEDULED | StopFlag.PAUSED)
    moments = [db.execute(query, (int(halts),)).fetchone()[0] for halts in kinds]
    return min(filter(None, moments), default=None)


def paused(db: sqlite3.Connection, count: int) -> list[tuple[Message, int]]:
    """Some paused messages, each with the recipients that it has waiting."""
    query = f"SELECT queued, {MESSAGE_COLUMNS} FROM {_HALTED} AND {_PAUSED} LIMIT ?"
    return [(Message(*row[1:]), row[0]) for row in db.execute(query, (count,)).fetchall()]
