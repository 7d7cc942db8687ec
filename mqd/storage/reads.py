"""Questions to the journal. They run on read-only connections, beside the writer."""

import json
import sqlite3
from contextlib import closing

import msgspec
from msgspec import Struct

from mqd.model.ids import PARKED, POSITION_BITS, POSITION_MASK, Flows, list_flow, main_flow
from mqd.model.records import Content, Extras, Message
from mqd.model.states import STORED_STATES, State, StopFlag
from mqd.storage.writes import Receipt

MESSAGE_COLUMNS = (
    "m.id, m.token, m.key, m.lane, m.accepted, m.created_at, m.expires_at, m.send_at, m.message_id"
)
_WIDTH = len(Message.__struct_fields__)
_COUNTS = ", ".join(STORED_STATES)

_decode_extras = msgspec.msgpack.Decoder(Extras).decode


class Summary(Struct):
    message: Message
    sender: str | None
    subject: str
    finished_at: int | None
    halts: StopFlag
    tags: list[str]
    counts: dict[State, int]
    content_dropped_at: int | None


class Waiting(Struct):
    message: Message
    sender: str | None
    subject: str
    queued: int
    halts: StopFlag


def starting_point(db: sqlite3.Connection) -> tuple[int, int, Flows]:
    """The highest message id and ready time ever given out, and the flows that have queued deliveries."""
    last_message, last_ready_at = db.execute("SELECT last_message, last_ready_at FROM totals").fetchone()
    # One index seek for each flow, however many deliveries it has.
    with_rows = db.execute("""
        WITH RECURSIVE found (flow) AS (
            SELECT min(flow) FROM deliveries WHERE state = 'queued'
            UNION ALL
            SELECT (SELECT min(flow) FROM deliveries WHERE state = 'queued' AND flow > found.flow)
            FROM found WHERE flow IS NOT NULL
        ) SELECT flow FROM found WHERE flow IS NOT NULL""")
    flows = {flow for (flow,) in with_rows} - {PARKED}
    with_chunks = db.execute(
        "SELECT id, lane FROM lists CROSS JOIN messages USING (id) WHERE state = 'queued' AND halts = 0"
    )
    flows |= {list_flow(*row) for row in with_chunks}
    return last_message, last_ready_at, {flow: _key_of(db, main_flow(flow)) for flow in flows}


def _key_of(db: sqlite3.Connection, flow: int) -> int:
    if flow < 0:
        return -(flow >> 1)
    return int(db.execute("SELECT total(key) FROM messages WHERE id = ?", (flow >> 1,)).fetchone()[0])


def waiting_lists(db: sqlite3.Connection, with_rows: list[int], count: int) -> list[Waiting]:
    """The oldest lists that have recipients in chunks, or are among `with_rows`."""
    query = f"""SELECT c.sender, c.subject, m.queued, m.halts, {MESSAGE_COLUMNS} FROM (
            SELECT id FROM lists WHERE state = 'queued' UNION SELECT value FROM json_each(?)
            ORDER BY 1 LIMIT ?
        ) l CROSS JOIN messages m ON m.id = l.id CROSS JOIN contents c ON c.id = m.id WHERE m.queued"""
    rows = db.execute(query, (json.dumps(with_rows), count)).fetchall()
    return [Waiting(Message(*row[4:]), row[0], row[1], row[2], StopFlag(row[3])) for row in rows]


def totals(db: sqlite3.Connection) -> tuple[dict[State, int], int | None]:
    """Recipients by state, and since when the oldest one that is not halted has waited."""
    paused = f"""SELECT 1 FROM deliveries INDEXED BY deliveries_paused WHERE paused AND state = 'queued'
        AND id BETWEEN m.id << {POSITION_BITS} AND (m.id << {POSITION_BITS}) + {POSITION_MASK} LIMIT 1000"""
    oldest = f"""SELECT coalesce(send_at, created_at) FROM (
            SELECT * FROM messages INDEXED BY messages_running WHERE halts = 0 AND finished_at IS NULL
            ORDER BY id LIMIT 1000
        ) m WHERE queued > (SELECT count(*) FROM ({paused})) LIMIT 1"""
    *counts, created_at = db.execute(f"SELECT {_COUNTS}, ({oldest}) FROM totals").fetchone()
    return dict(zip(STORED_STATES, counts, strict=True)), created_at


def unexpanded(db: sqlite3.Connection) -> int:
    """Queued recipients that are not rows yet."""
    return int(db.execute("SELECT total(waiting) FROM lists WHERE state = 'queued'").fetchone()[0])


def summary(db: sqlite3.Connection, message: int) -> Summary | None:
    row = db.execute(
        f"""SELECT {MESSAGE_COLUMNS}, c.sender, c.subject, m.finished_at, m.halts, m.tags, c.dropped_at,
            {_COUNTS}
        FROM messages m CROSS JOIN contents c USING (id) WHERE m.id = ?""",
        (message,),
    ).fetchone()
    if row is None:
        return None
    sender, subject, finished_at, halts, tags, dropped_at, *counts = row[_WIDTH:]
    by_state = dict(zip(STORED_STATES, counts, strict=True))
    return Summary(
        Message(*row[:_WIDTH]),
        sender,
        subject,
        finished_at,
        StopFlag(halts),
        json.loads(tags or "[]"),
        by_state,
        dropped_at,
    )


def contents(db: sqlite3.Connection, messages: list[int], budget: int) -> list[tuple[Message, Content]]:
    """As many of the messages, in order, as have about `budget` bytes of content.

    A content that has been dropped comes with an empty body, and with only the addressing of its extras.
    """
    found = []
    query = f"""SELECT {MESSAGE_COLUMNS}, c.sender, c.sender_name, c.id_domain, c.subject, c.body, c.extras
        FROM json_each(?) j CROSS JOIN messages m ON m.id = j.value CROSS JOIN contents c ON c.id = m.id"""
    with closing(db.execute(query, (json.dumps(messages),))) as rows:
        for row in rows:
            content = Content(*row[_WIDTH:])
            content.extras = row[-1] and _decode_extras(row[-1])
            found.append((Message(*row[:_WIDTH]), content))
            budget -= content.size
            if budget <= 0:
                break
    return found


def receipt(db: sqlite3.Connection, key: int, idempotency_key: str) -> Receipt | None:
    query = "SELECT idempotency_key, digest, reply FROM receipts WHERE key = ? AND idempotency_key = ?"
    row = db.execute(query, (key, idempotency_key)).fetchone()
    return Receipt(*row) if row else None


def has_untried(db: sqlite3.Connection, message: Message) -> bool:
    """Whether a recipient still waits for the result of its first attempt."""
    first = message.id << POSITION_BITS
    query = """SELECT EXISTS (SELECT 1 FROM lists WHERE id = ? AND state = 'queued') OR (
        SELECT 1 FROM deliveries INDEXED BY deliveries_unsent
        WHERE state != 'sent' AND state = 'queued' AND id BETWEEN ? AND ? AND setbacks = 0
        ORDER BY id DESC)"""
    return bool(db.execute(query, (message.id, first, first | POSITION_MASK)).fetchone()[0])


def paused_recipients(db: sqlite3.Connection, most: int) -> int:
    query = (
        "SELECT count(*) FROM (SELECT 1 FROM deliveries INDEXED BY "
        "deliveries_paused WHERE paused AND state = 'queued' LIMIT ?)"
    )
    return int(db.execute(query, (most,)).fetchone()[0])
