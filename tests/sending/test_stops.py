"""send_at, pause, resume and cancel."""

import signal

from tests.support.daemon import people, smtp, until
from tests.support.relay import STALL


async def settled(mqd):
    """Any mail that could go has gone, once a later one of the same key and lane has."""
    await mqd.send("last@example.com", lane="bulk", wait=20)


async def test_scheduled_mail_waits_through_a_restart_and_then_goes(mqd, relay):
    at = mqd.clock.wall() // 1000 + 7200
    single = await mqd.send(send_at=at, wait=20)
    await mqd.send(people(700), send_at=at + 60)
    await mqd.stop()
    await mqd.start()
    mqd.clock.skip(7100)
    await settled(mqd)
    assert relay.recipients == ["last@example.com"]
    assert (await mqd.get("stats"))["oldest_waiting"] is None
    mqd.clock.skip(101)
    await mqd.reaches(single["id"], sent=1)
    assert len(relay.mails) == 2
    assert relay.mails[1].parsed["Date"].datetime.timestamp() == at
    mqd.clock.skip(60)
    await mqd.reaches(sent=702)


async def test_send_at_follows_the_wall_clock(mqd, relay):
    await mqd.send(send_at=mqd.clock.wall() / 1000 + 3600)
    mqd.clock.wall_error = -3600_000
    mqd.clock.skip(3700)
    await settled(mqd)
    assert relay.recipients == ["last@example.com"]
    mqd.clock.wall_error = 0
    mqd.clock.skip(61)
    await mqd.reaches(sent=2)


async def test_how_send_at_is_read(holding):
    answer = await holding.send(send_at="2130-01-02T09:00+10:00")
    assert (await holding.get("msg.get", id=answer["id"]))["send_at"] == "2130-01-01T23:00:00.000Z"
    for value in ("2130-01-02T09:00", 1893538800000, 3600, "20300102", "soon"):
        status, error = await holding.refusal(send_at=value)
        assert (status, error["field"]) == (422, "send_at")
    assert (await holding.refusal(send_at=5e9, expires_at=4e9))[1]["field"] == "expires_at"
    assert (await holding.get("msg.get", id=(await holding.send(send_at=1.7e9))["id"]))["send_at"] is None


async def test_a_pause_holds_at_once_survives_a_kill_and_skips_nobody(spawn, relay):
    mqd = await spawn(smtp(relay.port, connections=2))
    relay.refuse("DOT", STALL, when=lambda session: len(relay.mails) >= 700)
    message = (await mqd.send(people(3000)))["id"]
    await until(lambda: len(relay.mails) >= 700)
    assert (await mqd.post("msg.pause", id=message))["paused"]
    relay.behave()
    relay.resume()
    await settled(mqd)
    await mqd.stop(signal.SIGKILL)
    await mqd.start()
    await settled(mqd)
    assert len(relay.mails) <= 700 + 2 + 2 + 2
    assert (await mqd.get("stats"))["paused"][0]["id"] == message
    status, out, _ = await mqd.ctl("resume", message)
    assert status == 0
    assert out.startswith("Resumed 2,")
    await mqd.reaches(message, sent=3000)
    assert set(relay.recipients) == {*people(3000), "last@example.com"}


async def test_cancel_ends_rows_chunks_and_retries_but_not_what_is_on_the_wire(start, relay):
    mqd = await start(smtp(relay.port, connections=1))

    def script(stage, session):
        if stage == "RCPT" and relay.stages.count("RCPT") <= 1500:
            return "450 4.2.0 greylisted"
        return STALL if stage == "DOT" else None

    relay.script = script
    message = (await mqd.send(people(100_000)))["id"]
    await until(lambda: "DOT" in relay.stages)
    counts = (await mqd.post("msg.cancel", id=message))["counts"]
    assert counts["queued"] == 0
    assert counts["cancelled"] + counts["sending"] == 100_000
    relay.behave()
    relay.resume()
    await mqd.reaches(sent=1, cancelled=99_999)
    await mqd.stop()
    await mqd.start()
    mqd.clock.skip(3600)
    await settled(mqd)
    assert len(relay.mails) == 2
    assert (await mqd.item("user99999@example.com"))["state"] == "cancelled"
    assert (await mqd.request("POST", "msg.resume", json={"id": message}))[0] == 409
    assert (await mqd.post("msg.cancel", id=message))["finished_at"]


async def test_pause_and_send_at_hold_a_message_each_on_their_own(mqd, relay):
    first, second = [
        (await mqd.send(each, send_at=mqd.clock.wall() / 1000 + 600))["id"] for each in people(2)
    ]
    for verb, message in (("pause", first), ("pause", second), ("resume", second)):
        await mqd.post(f"msg.{verb}", id=message)
    await settled(mqd)
    assert len(relay.mails) == 1
    mqd.clock.skip(601)
    await mqd.reaches(sent=2, queued=1)
    await mqd.post("msg.resume", id=first)
    await mqd.reaches(sent=3)


async def test_a_key_stops_only_its_own_mail(holding):
    other = (await holding.post("key.create", name="other"))["key"]
    message = (await holding.send())["id"]
    for verb in ("pause", "resume", "cancel"):
        assert (await holding.request("POST", f"msg.{verb}", other, json={"id": message}))[0] == 404
    assert await holding.counts() == {"queued": 1}
