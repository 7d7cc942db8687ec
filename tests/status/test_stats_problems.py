"""When mail or jobs are not getting through, stats, `--check`, the metrics and webhooks all say so."""

import pytest

from tests.support.daemon import people, smtp, until
from tests.support.hooks import Endpoint
from tests.support.relay import STALL

GREYLISTED = "451 4.2.0 Greylisted"


@pytest.fixture
async def app():
    async with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
async def mqd(app, start, relay):
    return await start(smtp(relay.port, connections=1, timeout="1d"), webhook=[app.settings])


async def problems(mqd):
    return (await mqd.get("stats"))["problems"]


async def metrics(mqd):
    async with mqd.http.get(f"{mqd.url}/metrics", headers={"Authorization": f"Bearer {mqd.key}"}) as response:
        return (await response.text()).splitlines()


@pytest.mark.parametrize(("reply", "state"), [("550 5.1.1 Unknown", "failed"), (GREYLISTED, "queued")])
async def test_a_relay_that_blames_every_recipient_is_a_problem(app, mqd, relay, reply, state):
    relay.script = lambda stage, session: (
        stage == "RCPT" and ("550 5.2.1 Rare" if session.recipient.startswith("user19") else reply)
    )
    await mqd.send(people(20), wait=20)
    await mqd.item("user0@example.com", state=state, failed_times=1)

    (problem,) = await problems(mqd)
    assert f"refused 20 of the last 20 mails, most often with: {reply}" in problem
    status, out, _ = await mqd.ctl("stats", "--check")
    assert status == 4
    assert reply in out.splitlines()[0]
    assert "mqd_problems 1.0" in await metrics(mqd)
    assert reply in (await mqd.hurry(lambda: app.of("relay.failing"), 2))[0]["cause"]

    relay.behave()
    await mqd.send(people(25, "good"), wait=20)
    assert await problems(mqd) == []
    await mqd.hurry(lambda: app.of("relay.recovered"), 2)


async def test_some_bad_and_deferred_addresses_among_good_ones_are_no_problem(mqd, relay):
    replies = {"3@": "550 5.1.1 Unknown", "7@": GREYLISTED}
    relay.script = lambda stage, session: stage == "RCPT" and replies.get(session.recipient[-13:-11])
    await mqd.send(people(100), wait=20)

    stats = await mqd.get("stats")
    assert stats["problems"] == []
    assert (stats["deferred"]["count"], stats["deferred"]["reply"]) == (10, GREYLISTED)
    assert not (await mqd.ctl("stats"))[1].startswith("All is well")


async def test_a_relay_is_not_called_up_while_only_deferred_mail_waits(app, mqd, relay):
    relay.refuse("RCPT", GREYLISTED)
    await mqd.send(people(2), wait=20)
    assert await problems(mqd) == []

    relay.stop()
    await mqd.relay(state="unknown")
    assert GREYLISTED in (await problems(mqd))[0]
    assert {'mqd_relay_up{relay="main"} NaN', "mqd_deferred_recipients 2.0"} <= set(await metrics(mqd))
    assert GREYLISTED in (await mqd.hurry(lambda: app.of("queue.failing"), 0.5))[0]["cause"]

    relay.behave()
    await relay.start()
    await mqd.hurry(lambda: app.of("queue.recovered"), 10)
    await mqd.reaches(sent=2)


async def test_deferred_mail_is_still_a_problem_after_a_restart(mqd, relay):
    relay.refuse("RCPT", GREYLISTED)
    await mqd.send(people(8), wait=20)
    await mqd.stop()
    await mqd.start()
    await mqd.relay(state="up")

    assert f"8 will be tried again: {GREYLISTED}" in (await problems(mqd))[0]
    await mqd.post("msg.pause", all=True)
    assert await problems(mqd) == []


@pytest.mark.parametrize("lane", ["transactional", "bulk"])
async def test_mail_that_waits_long_for_a_slow_relay_is_a_problem(mqd, relay, lane):
    relay.refuse("DOT", STALL)
    await mqd.send(people(50), lane=lane)
    for taken in range(1, 9):
        await until(lambda taken=taken: relay.stages.count("DOT") == taken)
        assert await problems(mqd) == [] or taken > 6
        mqd.clock.skip(50)
        relay.resume()
        await until(lambda taken=taken: mqd.query("SELECT count(sent_at) FROM mail_log") == [(taken,)])

    (problem,) = await problems(mqd)
    assert f"{lane} mail has waited 6 minutes" in problem


async def test_mail_that_waits_for_its_rate_is_no_problem(start, relay):
    mqd = await start(smtp(relay.port, rate=["1/m"]))
    await mqd.send(people(50))
    await mqd.hurry(lambda: len(relay.mails) > 7, 20)
    await until(lambda: mqd.query("SELECT count(sent_at) FROM mail_log")[0][0] > 7)

    assert await problems(mqd) == []


async def test_buried_jobs_are_a_problem(app, mqd):
    await mqd.post("job.put", queue="thumbnails", payload="x", max_attempts=1)
    (job,) = (await mqd.post("job.reserve", queue="thumbnails"))["jobs"]
    await mqd.post("job.release", id=job["id"], token=job["token"], error="no luck")

    assert "1 in thumbnails" in (await problems(mqd))[0]
    assert "mqctl jobs kick" in (await mqd.hurry(lambda: app.of("jobs.failing"), 2))[0]["fix"]
    await mqd.post("job.kick", queue="thumbnails")
    assert await problems(mqd) == []
    await mqd.hurry(lambda: app.of("jobs.recovered"), 2)


@pytest.mark.parametrize(
    ("stage", "reply", "advice"),
    [
        ("AUTH", "451 Authentication failed: Maximum credits exceeded", "quota"),
        ("RCPT", "504 5.5.2 <vm>: Helo command rejected: need fully-qualified hostname", "`helo`"),
        ("RCPT", "450 RP:DRC", "`mails_per_connection`"),
    ],
)
async def test_the_advice_names_what_the_reply_is_about(start, make_relay, stage, reply, advice):
    relay = await make_relay(login=("app", "secret"))
    relay.refuse(stage, reply)
    mqd = await start(smtp(relay.port, username="app", password="secret"))
    await mqd.send()

    assert advice in (await mqd.relay(state="paused"))["advice"]
    assert advice in (await mqd.ctl("relay", "test", "--to", "ann@example.com"))[1]
