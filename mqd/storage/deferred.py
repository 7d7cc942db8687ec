"""Reads a sample of the mail that waits for another attempt, for stats."""

import json
import sqlite3
from typing import NamedTuple

MOST_COUNTED = 1000


class Deferred(NamedTuple):
    recipients: int  # up to MOST_COUNTED
    commonest_reply: str
    next_attempt_at: int  # by the steady clock, like `held_since`
    held_since: int | None  # of the longest held, among those that spent no attempt
    held_reply: str | None  # of that one


def summary(db: sqlite3.Connection, flows: list[int], now: int) -> Deferred | None:
    """`flows` are those that retries wait in. Mail that is paused is in none of them."""
    rows = db.execute(
        """SELECT d.reply, count(*), min(d.ready_at), min(d.held_since) FROM (
            SELECT reply, ready_at, held_since FROM json_each(?) f
            CROSS JOIN deliveries INDEXED BY deliveries_due
            ON state = 'queued' AND flow = f.value AND ready_at > ? WHERE failed_attempts LIMIT ?
        ) d GROUP BY d.reply ORDER BY 2 DESC""",
        (json.dumps(flows), now, MOST_COUNTED),
    ).fetchall()
    if not rows:
        return None
    held_since, held_reply = min(((row[3], row[0]) for row in rows if row[3]), default=(None, None))
    count, next_attempt_at = sum(row[1] for row in rows), min(row[2] for row in rows)
    return Deferred(count, rows[0][0], next_attempt_at, held_since, held_reply)
