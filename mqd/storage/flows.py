"""Reads the next deliveries of a flow for the scheduler, and turns a list's chunks into rows on the way.

A list's recipients stay in chunks until they are about to be sent, because a million rows take far longer
to write than 2,000 chunks. These reads therefore write too, and run in the writer's transaction.
"""

import sqlite3
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from mqd.model.ids import (
    PARKED,
    is_list_flow,
    list_of,
    main_flow,
    message_of,
    sql_deliveries_of,
    sql_list_flow,
    sql_message_of,
)
from mqd.model.records import LONGEST_VARS_IN_MEMORY, VARS_ON_DISK, Delivery
from mqd.storage import rows

Position = tuple[int, int]  # in a flow: a ready time, then an id

_STORED = [field for field in msgspec.structs.fields(Delivery) if field.name != "lockstep"]
_IS_STOPPED = f"d.stop_flags OR (SELECT stop_flags FROM messages WHERE id = {sql_message_of('d.id')})"
_VARS = f"iif(length(d.vars) > {LONGEST_VARS_IN_MEMORY}, '{VARS_ON_DISK}', d.vars)"
_DUE = "deliveries INDEXED BY deliveries_due WHERE state = 'queued'"

# A row's values are checked against their types, so that a damaged one is found here and not while sending.
_Row: Any = tuple[int | None, *(field.type for field in _STORED)]  # type: ignore[misc]
_decode_rows = msgspec.json.Decoder(list[_Row]).decode


class _Move(Struct, gc=False):
    id: int
    flow: int


def read_window(
    db: sqlite3.Connection, flow: int, after: Position, count: int
) -> tuple[list[Delivery], Position | None]:
    """A flow's next deliveries, and the position that they reach, or None if they are its last.

    Deliveries with a stop flag are left out, whether or not they have been parked yet.
    """
    chunk = next_chunk(db, flow)
    found = _read_after(db, flow, after, count, chunk)
    has_more = len(found) == count
    if chunk and not has_more:
        expand_chunk(db, chunk)
        found, has_more = _read_after(db, flow, after, count, next_chunk(db, flow)), True
    reached = (found[-1][0].ready_at, found[-1][0].id) if found else after
    return [delivery for delivery, is_stopped in found if not is_stopped], reached if has_more else None


def read_deliveries(db: sqlite3.Connection, query: str, values: Any) -> list[tuple[Delivery, bool]]:
    """Give the rows of a query of `deliveries`, each with whether it or its message has a stop flag."""
    columns = ", ".join(_VARS if field.name == "vars" else f"d.{field.name}" for field in _STORED)
    # They come as one JSON value, because the thread gives up the GIL for each row that it fetches.
    as_json = f"SELECT json_group_array(json_array({_IS_STOPPED}, {columns})) FROM ({query}) d"
    found = _decode_rows(db.execute(as_json, values).fetchone()[0])
    return [(Delivery(*row[1:]), bool(row[0])) for row in found]


def next_chunk(db: sqlite3.Connection, flow: int) -> int | None:
    """Only the main flow of a list has chunks, and none are given while the list is stopped."""
    if not is_list_flow(flow) or flow != main_flow(flow):
        return None
    query = f"""SELECT (SELECT min(id) FROM chunks WHERE id {sql_deliveries_of("l.id")}) FROM lists l
        CROSS JOIN messages m ON m.id = l.id WHERE l.id = ? AND l.state = 'queued' AND m.stop_flags = 0"""
    found = db.execute(query, (list_of(flow),)).fetchone()
    return found[0] if found else None


def expand_chunk(db: sqlite3.Connection, chunk: int) -> None:
    """Turn a chunk's recipients into rows. Each is "address", or ["address", name, perhaps values]."""
    message = message_of(chunk)
    added = db.execute(
        f"""INSERT INTO deliveries (id, address, name, vars, flow, ready_at)
        SELECT k.id + r.key, coalesce(r.atom, json_extract(r.value, '$[0]')),
            iif(r.atom IS NULL, json_extract(r.value, '$[1]'), NULL),
            iif(r.atom IS NULL, json_extract(r.value, '$[2]'), NULL),
            iif(m.stop_flags, {PARKED}, {sql_list_flow("m.id", "m.lane")}), m.ready_at
        FROM messages m CROSS JOIN chunks k CROSS JOIN json_each(k.recipients) r
        WHERE m.id = ? AND k.id = ?""",
        (message, chunk),
    ).rowcount
    db.execute("INSERT INTO unindexed (id, last) VALUES (?, ?)", (chunk, chunk + added - 1))
    db.execute("DELETE FROM chunks WHERE id = ?", (chunk,))
    db.execute("UPDATE lists SET waiting = waiting - ? WHERE id = ?", (added, message))
    db.execute("DELETE FROM lists WHERE id = ? AND waiting = 0", (message,))


def move(db: sqlite3.Connection, batch: list[Delivery]) -> None:
    """Put each delivery in the flow that it now names."""
    update = """UPDATE deliveries SET flow = r.flow FROM {rows} r
        WHERE deliveries.id = r.id AND +deliveries.state = 'queued'"""
    rows.execute(db, update, [_Move(delivery.id, delivery.flow) for delivery in batch])


def _read_after(
    db: sqlite3.Connection, flow: int, after: Position, count: int, chunk: int | None
) -> list[tuple[Delivery, bool]]:
    """Stops at `chunk`: an operator may have made rows of a later one, and the window must not pass it."""
    # There are two ranges, because SQLite would seek on ready_at alone for a row-value comparison, and a
    # whole list shares one ready_at.
    query = f"""SELECT * FROM {_DUE} AND flow = :flow AND ready_at = :at AND id > :id
        UNION ALL
        SELECT * FROM {_DUE} AND flow = :flow AND ready_at > :at
        ORDER BY ready_at, id LIMIT :count"""
    found = read_deliveries(db, query, {"flow": flow, "at": after[0], "id": after[1], "count": count})
    return sorted([row for row in found if chunk is None or row[0].id < chunk], key=itemgetter(0))
