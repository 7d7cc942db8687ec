"""Changes to many rows, each a small step that the caller repeats: expiry and retention."""

import json
import sqlite3

from mqd.model.ids import POSITION_BITS, POSITION_MASK, Flows
from mqd.model.records import Message
from mqd.storage import lookup
from mqd.storage.reads import MESSAGE_COLUMNS

STEP = 500
_CHUNK_STEP = 16
_VACUUM_STEP = 256 << 10  # bytes

EXPIRY_REPLY = "expires_at passed before the mail could be sent"


def next_expiry(db: sqlite3.Connection) -> int | None:
    query = """SELECT min(expires_at) FROM messages INDEXED BY messages_by_expiry
        WHERE expires_at IS NOT NULL AND finished_at IS NULL"""
    moment: int | None = db.execute(query).fetchone()[0]
    return moment


def expire(
    db: sqlite3.Connection, now: int, leased: list[int], cursor: tuple[int, int]
) -> tuple[Flows, tuple[int, int] | None]:
    """End some queued recipients of overdue messages, but none that is on the wire.

    Returns the flows changed, and the deadline and delivery id to go on from, or None when done.
    """
    overdue = db.execute(
        f"""SELECT {MESSAGE_COLUMNS} FROM messages m INDEXED BY messages_by_expiry
        WHERE expires_at BETWEEN :deadline AND :now AND finished_at IS NULL
            AND (expires_at > :deadline OR id >= :message)
        ORDER BY expires_at, id LIMIT :count""",
        {"deadline": cursor[0], "now": now, "message": cursor[1] >> POSITION_BITS, "count": STEP // 10},
    ).fetchall()
    changed = 0
    flows: Flows = {}
    for message in (Message(*row) for row in overdue):
        first = message.id << POSITION_BITS
        start = cursor[1] if cursor[1] >> POSITION_BITS == message.id else first
        end = min(start + 4 * STEP, first + message.accepted)
        before = db.total_changes
        db.execute("UPDATE lists SET state = 'expired' WHERE id = ? AND state = 'queued'", (message.id,))
        changed += db.execute(
            """UPDATE deliveries SET state = 'expired', reply = ?
            WHERE id >= ? AND id < ? AND +state = 'queued' AND id NOT IN (SELECT value FROM json_each(?))""",
            (EXPIRY_REPLY, start, end, json.dumps(leased)),
        ).rowcount
        if db.total_changes != before:
            flows |= message.flows
        unfinished = end < first + message.accepted
        cursor = (message.expires_at or 0, end if unfinished else first + POSITION_MASK + 1)
        if unfinished or changed >= STEP:
            break
    return flows, cursor if overdue else None


def forget(db: sqlite3.Connection, before: int, receipts_before: int) -> bool:
    """Take finished messages off the record, leaving their rows as debris. Says whether any were found."""
    messages = db.execute(
        "DELETE FROM messages WHERE id IN (SELECT id FROM messages WHERE finished_at <= ? LIMIT ?)",
        (before, STEP // 5),
    ).rowcount
    receipts = db.execute(
        "DELETE FROM receipts WHERE message IN (SELECT message FROM receipts WHERE finished_at <= ? LIMIT ?)",
        (receipts_before, STEP),
    ).rowcount
    return messages + receipts > 0


def delete_orphan_rows(db: sqlite3.Connection, being_written: set[int]) -> bool:
    """Delete some rows that belong to no message. Says whether any were found.

    `being_written` is the live set: a list may start after this step was submitted.
    """
    chosen = db.execute(
        "SELECT json_group_array(id) FROM (SELECT id FROM debris "
        "WHERE id NOT IN (SELECT value FROM json_each(?)) LIMIT ?)",
        (json.dumps(list(being_written)), STEP // 5),
    ).fetchone()[0]
    if chosen == "[]":
        return False
    for table, column, limit in (
        ("chunks", "id", _CHUNK_STEP),
        ("setbacks", "delivery", STEP),
        ("deliveries", "id", STEP),
    ):
        some, count = db.execute(
            f"""SELECT json_group_array(id), count(*) FROM (
                SELECT t.{column} AS id FROM json_each(?) m CROSS JOIN {table} t
                ON t.{column} BETWEEN m.value << {POSITION_BITS}
                    AND (m.value << {POSITION_BITS}) + {POSITION_MASK}
                LIMIT ?)""",
            (chosen, limit),
        ).fetchone()
        if table == "deliveries":
            lookup.remove(db, some)
        db.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))", (some,))
        if count >= limit:
            return True
    db.execute("DELETE FROM debris WHERE id IN (SELECT value FROM json_each(?))", (chosen,))
    return True


def unused_space(db: sqlite3.Connection) -> int:
    """Give the bytes in the file's free pages."""
    query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    return int(db.execute(query).fetchone()[0])


def give_back_space(db: sqlite3.Connection, size: int = _VACUUM_STEP) -> bool:
    """Have the next checkpoint return up to `size` bytes of free pages. Says whether any were found."""
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    (page_size,) = db.execute("PRAGMA page_size").fetchone()
    # Python steps a statement that has no columns only once, and each step frees one page.
    for _ in range(min(free, max(1, size // page_size))):
        db.execute("PRAGMA incremental_vacuum(1)").close()
    return bool(free)


def checkpoint_is_blocked(db: sqlite3.Connection) -> bool:
    """Make a checkpoint, and say whether a reader kept it from ending. Only a whole one shrinks the file."""
    try:
        is_busy, logged, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0]
    except sqlite3.OperationalError:  # the file has no room to grow, which a further vacuum can mend
        return False
    return bool(is_busy or copied < logged)
