"""The bookkeeping that rides on each write. It is temporary, so it is no part of the stored format.

Python gives up and regains the GIL several times for each statement, and each time waits for the busy
event loop. So a batch is one statement, and these triggers do the rest inside SQLite.
"""

from mqd.model.ids import PARKED, POSITION_BITS
from mqd.model.jobs import BURIED, DELAYED, URGENT
from mqd.model.states import MOVES, STORED_STATES, StopFlag

KEPT_SETBACKS = 50

# Of `r`, a row of json_each over journalled recipients.
RECIPIENT = """coalesce(r.atom, json_extract(r.value, '$[0]')),
    iif(r.atom IS NULL, json_extract(r.value, '$[1]'), NULL),
    iif(r.atom IS NULL, json_extract(r.value, '$[2]'), NULL)"""

INTAKE_WIDTH = 22


def _each_count(change: str) -> str:
    return ", ".join(f"{state} = {state} + {change.format(state=state)}" for state in STORED_STATES)


def _count_job(row: str, change: int) -> str:
    at = f"{row}.ready_at"
    return f"""INSERT INTO tubes VALUES ({row}.tube, {change} * ({at} < {URGENT}),
            {change} * ({at} < {DELAYED}), {change} * ({at} BETWEEN {DELAYED} AND {BURIED - 1}),
            {change} * ({at} >= {BURIED}))
        ON CONFLICT (name) DO UPDATE SET urgent = urgent + excluded.urgent, ready = ready + excluded.ready,
            delayed = delayed + excluded.delayed, buried = buried + excluded.buried"""


_NOW = "(SELECT wall FROM commit_time)"
_LEGAL = " OR ".join(f"(old.state = '{old}' AND new.state = '{new}')" for old in MOVES for new in MOVES[old])
_ONE_MOVES = _each_count("(new.state = '{state}') - (old.state = '{state}')")
_WAITING_MOVE = _each_count("new.waiting * ((new.state = '{state}') - (old.state = '{state}'))")

SCRIPT = f"""
CREATE TEMP TABLE commit_time AS SELECT 0 AS wall;
CREATE TEMP TABLE wanted_events (type TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TEMP VIEW intake (
    id, token, key, lane, accepted, created_at, expires_at, send_at, message_id,
    sender, sender_name, id_domain, subject, body, extras,
    tags, flow, ready_at, recipients, idempotency_key, digest, reply
) AS SELECT {", ".join(["NULL"] * INTAKE_WIDTH)};

CREATE TEMP TRIGGER accept INSTEAD OF INSERT ON intake
WHEN new.idempotency_key IS NULL
    OR NOT EXISTS (SELECT 1 FROM receipts WHERE key = new.key AND idempotency_key = new.idempotency_key)
BEGIN
    INSERT INTO messages (id, token, key, lane, accepted, created_at, expires_at, ready_at, queued,
            send_at, message_id, tags, halts)
        VALUES (new.id, new.token, new.key, new.lane, new.accepted, new.created_at, new.expires_at,
            new.ready_at, new.accepted, new.send_at, new.message_id, new.tags,
            iif(new.send_at, {StopFlag.SCHEDULED:d}, 0));
    INSERT INTO contents (id, sender, sender_name, id_domain, subject, body, extras)
        VALUES (new.id, new.sender, new.sender_name, new.id_domain, new.subject, new.body, new.extras);
    INSERT INTO deliveries (id, address, name, vars, flow, ready_at)
        SELECT (new.id << {POSITION_BITS}) + r.key, {RECIPIENT}, new.flow, new.ready_at
        FROM json_each(new.recipients) r;
    INSERT INTO unindexed SELECT new.id << {POSITION_BITS}, (new.id << {POSITION_BITS}) + new.accepted - 1
        WHERE new.recipients IS NOT NULL;
    INSERT INTO lists (id, waiting) SELECT new.id, new.accepted WHERE new.recipients IS NULL;
    INSERT INTO receipts SELECT new.id, new.key, new.idempotency_key, new.digest, new.reply, NULL
        WHERE new.idempotency_key IS NOT NULL;
    UPDATE totals SET queued = queued + new.accepted, last_message = max(last_message, new.id),
        last_ready_at = max(last_ready_at, new.ready_at), latest_at = max(latest_at, new.created_at),
        disorder = max(disorder, latest_at - new.created_at);
END;

-- What `writes.STAGING` steps leave. One insert into `staged` applies it all.
CREATE TEMP TABLE staged_intake AS SELECT * FROM intake WHERE 0;
CREATE TEMP TABLE staged_sent (delivery, at, relay_name, words);
CREATE TEMP VIEW staged (wall) AS SELECT NULL;

CREATE TEMP TRIGGER apply INSTEAD OF INSERT ON staged BEGIN
    UPDATE commit_time SET wall = new.wall;
    INSERT INTO intake SELECT * FROM staged_intake;
    UPDATE deliveries SET state = 'sent', sent_at = at, relay = relay_name, reply = words,
            flow = NULL, ready_at = NULL
        FROM staged_sent WHERE id = delivery AND +state = 'queued';
    DELETE FROM staged_intake;
    DELETE FROM staged_sent;
END;

CREATE TEMP TRIGGER tag AFTER INSERT ON messages WHEN new.tags IS NOT NULL BEGIN
    INSERT INTO tags SELECT value, new.id FROM json_each(new.tags);
END;

CREATE TEMP TRIGGER untag AFTER DELETE ON messages WHEN old.tags IS NOT NULL BEGIN
    DELETE FROM tags WHERE tag IN (SELECT value FROM json_each(old.tags)) AND message = old.id;
END;

CREATE TEMP TRIGGER list_is_whole AFTER INSERT ON lists BEGIN
    DELETE FROM debris WHERE id = new.id;
END;

CREATE TEMP VIEW setback (
    id, state, at, relay, blame, charged, reply, flow, ready_at, tries, waited, held_since, doubted_at
) AS SELECT {", ".join(["NULL"] * 13)};

CREATE TEMP TRIGGER record_setback INSTEAD OF INSERT ON setback BEGIN
    INSERT INTO setbacks SELECT id, setbacks + 1, new.at, new.relay, new.blame, new.charged, new.reply
        FROM deliveries WHERE id = new.id AND state = 'queued';
    UPDATE deliveries SET
        state = new.state, flow = iif(paused, {PARKED}, new.flow), ready_at = new.ready_at,
        tries = new.tries, waited = new.waited,
        held_since = new.held_since, doubted_at = new.doubted_at, relay = new.relay, reply = new.reply,
        setbacks = setbacks + 1,
        failed_times = failed_times + new.charged,
        failed_at = iif(new.charged, new.at, failed_at),
        possible_repeat = possible_repeat OR new.blame = 'unconfirmed'
        WHERE id = new.id AND state = 'queued';
    DELETE FROM setbacks WHERE delivery = new.id
        AND number <= (SELECT setbacks - {KEPT_SETBACKS} FROM deliveries WHERE id = new.id);
END;

CREATE TEMP TRIGGER count_delivery AFTER UPDATE OF state ON deliveries WHEN new.state != old.state BEGIN
    SELECT RAISE(ABORT, 'illegal change of state') WHERE NOT ({_LEGAL});
    UPDATE messages SET {_ONE_MOVES} WHERE id = new.id >> {POSITION_BITS};
    UPDATE totals SET {_ONE_MOVES};
END;

CREATE TEMP TRIGGER count_chunks AFTER UPDATE OF state ON lists BEGIN
    UPDATE messages SET {_WAITING_MOVE} WHERE id = new.id;
    UPDATE totals SET {_WAITING_MOVE};
END;

CREATE TEMP TRIGGER finish AFTER UPDATE OF queued ON messages WHEN (new.queued = 0) != (old.queued = 0) BEGIN
    UPDATE messages SET finished_at = iif(new.queued, NULL, {_NOW}) WHERE id = new.id;
    UPDATE receipts SET finished_at = iif(new.queued, NULL, {_NOW}) WHERE message = new.id;
    -- If the clock was set back, this message has finished behind the cursor, and would never be examined.
    UPDATE reclaimed SET cursor_finished_at = {_NOW}, cursor_message = 0 WHERE cursor_finished_at >= {_NOW};
END;

-- A list that is resumed after pausing itself is judged afresh.
CREATE TEMP TRIGGER pardon AFTER UPDATE OF halts ON messages WHEN new.halts = 0 BEGIN
    UPDATE standings SET cause = NULL, complained = 0, left_before = new.sent + new.bounced,
        bounced_before = new.bounced - unproven_bounces WHERE id = new.id AND cause IS NOT NULL;
END;

CREATE TEMP TRIGGER forget AFTER DELETE ON messages BEGIN
    DELETE FROM contents WHERE id = old.id;
    DELETE FROM lists WHERE id = old.id;
    DELETE FROM halting WHERE id = old.id;
    DELETE FROM standings WHERE id = old.id;
    INSERT INTO debris VALUES (old.id);
    UPDATE totals SET {_each_count("-old.{state}")};
END;

CREATE TEMP TRIGGER job_added AFTER INSERT ON jobs BEGIN
    {_count_job("new", 1)};
END;

CREATE TEMP TRIGGER job_moved AFTER UPDATE OF ready_at ON jobs WHEN new.ready_at != old.ready_at BEGIN
    {_count_job("new", 1)};
    {_count_job("old", -1)};
END;

CREATE TEMP TRIGGER job_deleted AFTER DELETE ON jobs BEGIN
    {_count_job("old", -1)};
    DELETE FROM tubes WHERE name = old.tube AND ready + delayed + buried = 0;
    DELETE FROM packs WHERE id = old.pack
        AND id IS NOT (SELECT pack FROM jobs WHERE id >= old.pack ORDER BY id LIMIT 1);
END;
"""
