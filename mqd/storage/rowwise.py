"""The operator's verbs on chosen recipients. Each takes some delivery ids, and says how many it changed."""

import json
import sqlite3
from typing import NamedTuple

from mqd.model.ids import PARKED, POSITION_BITS, Flows
from mqd.model.records import Message
from mqd.model.states import StopFlag
from mqd.storage.reads import MESSAGE_COLUMNS
from mqd.storage.writes import expand_chunk

_DOOMED = 2


class Changed(NamedTuple):
    recipients: int
    flows: Flows  # whose queued deliveries are not what they were


def cancel(db: sqlite3.Connection, ids: list[int]) -> Changed:
    return _update(db, ids, "state = 'cancelled', flow = NULL, ready_at = NULL", "state = 'queued'")


def doom(db: sqlite3.Connection, ids: list[int]) -> Changed:
    """For recipients on the wire: they get no new attempt, and are to be cancelled if this one fails."""
    return _update(db, ids, f"paused = {_DOOMED}, flow = {PARKED}", "state = 'queued'")


def doomed(db: sqlite3.Connection) -> list[int]:
    query = (
        "SELECT id FROM deliveries INDEXED BY deliveries_paused WHERE "
        f"paused AND state = 'queued' AND paused = {_DOOMED}"
    )
    return [row[0] for row in db.execute(query).fetchall()]


def pause(db: sqlite3.Connection, ids: list[int]) -> Changed:
    return _update(db, ids, f"paused = 1, flow = {PARKED}", "state = 'queued' AND NOT paused")


def resume(db: sqlite3.Connection, ids: list[int]) -> Changed:
    flow = f"iif(m.halts, {PARKED}, iif(setbacks, m.shared_flow, m.first_flow))"
    return _update(db, ids, f"paused = 0, flow = {flow}", "state = 'queued' AND paused = 1")


def retry(db: sqlite3.Connection, ids: list[int], wall: int, ready_at: int) -> Changed:
    """Give finished recipients a fresh set of attempts, unless their message is overdue or cancelled."""
    return _update(
        db,
        ids,
        f"""state = 'queued', flow = iif(m.halts, {PARKED}, m.shared_flow), ready_at = {ready_at:d},
            tries = 0, waited = 0, held_since = NULL, doubted_at = NULL, paused = 0""",
        f"""state IN ('failed', 'expired', 'suppressed') AND coalesce(m.expires_at > {wall:d}, 1)
            AND NOT m.halts & {StopFlag.CANCELLED:d}""",
    )


def _update(db: sqlite3.Connection, ids: list[int], changes: str, condition: str) -> Changed:
    query = f"SELECT m.halts, {MESSAGE_COLUMNS} FROM json_each(?) j CROSS JOIN messages m ON m.id = j.value"
    rows = db.execute(query, (json.dumps(list({each >> POSITION_BITS for each in ids})),)).fetchall()
    messages = {row[1]: (row[0], Message(*row[1:])) for row in rows}
    holding = f"""SELECT DISTINCT (
            SELECT max(id) FROM chunks
            WHERE id BETWEEN j.value >> {POSITION_BITS} << {POSITION_BITS} AND j.value)
        FROM json_each(?) j WHERE j.value NOT IN (SELECT id FROM deliveries)
            AND EXISTS (SELECT 1 FROM lists WHERE id = j.value >> {POSITION_BITS} AND state = 'queued')"""
    for (chunk,) in db.execute(holding, (json.dumps(ids),)).fetchall():
        halts, message = messages[chunk >> POSITION_BITS]
        expand_chunk(db, chunk, PARKED if halts else message.first_flow)
    about = [
        (each, halts, message.expires_at, message.first_flow, message.shared_flow)
        for each in ids
        for halts, message in filter(None, [messages.get(each >> POSITION_BITS)])
    ]
    columns = ("delivery", "halts", "expires_at", "first_flow", "shared_flow")
    unpacked = ", ".join(
        f"json_extract(value, '$[{number}]') AS {name}" for number, name in enumerate(columns)
    )
    changed = db.execute(
        f"""UPDATE deliveries SET {changes} FROM (SELECT {unpacked} FROM json_each(?)) m
        WHERE id = m.delivery AND +{condition}""",
        (json.dumps(about),),
    ).rowcount
    return Changed(
        changed, {flow: key for _, message in messages.values() for flow, key in message.flows.items()}
    )
