"""One filter, for finding mail and for changing it."""

import asyncio
import random
import signal
import time

import pytest

from tests.support.daemon import people, smtp, until
from tests.support.relay import STALL


def found(items):
    return [(item["id"], item["recipient"]) for item in items]


async def test_every_filter_finds_what_a_scan_would(mqd, relay):
    """Over sent rows, failed rows, parked rows and lists that are not rows yet, indexed or not."""
    rng = random.Random(8)
    relay.refuse("RCPT", "550 5.1.1 No such user", lambda session: session.recipient.startswith("user3"))
    pool = [f"user{number}@{domain}" for number in range(700) for domain in ("a.example", "b.a.example")]
    tags, moments = {}, []
    for number in range(40):
        later = {"send_at": time.time() + 86400} if number % 3 == 0 else {}
        size = 1200 if number in (9, 20) else rng.choice([1, 1, 3, 150])
        tag = rng.choice(["x", "y"])
        tags[(await mqd.send(rng.sample(pool, size), tags=[tag], **later))["id"]] = tag
        mqd.clock.skip(10)
        moments.append(mqd.clock.wall() / 1000 - 5)

    async def settled():
        waiting = await mqd.items(state="queued", limit=1000)
        return (
            all(each["scheduled"] for each in waiting)
            and (await mqd.counts())["queued"] == len(waiting)
            and not await mqd.items(state="sending")
        )

    await until(settled)
    everything, order = await mqd.items(limit=1000), list(tags)
    assert len(everything) == sum((await mqd.counts()).values())
    assert everything == sorted(everything, key=lambda item: (-order.index(item["id"]), item["position"]))
    tests = {
        "id": (order, lambda item, value: item["id"] == value),
        "recipient": (
            [each["recipient"].replace("u", "U") for each in everything],
            lambda item, value: item["recipient"] == value.lower(),
        ),
        "domain": (
            ["a.example", "B.a.example"],
            lambda item, value: item["recipient"].endswith(f"@{value.lower()}"),
        ),
        "tag": (["x", "y", "z"], lambda item, value: tags[item["id"]] == value),
        "state": (["sent", "failed", "queued", "expired"], lambda item, value: item["state"] == value),
        "since": (moments, lambda item, value: order.index(item["id"]) > moments.index(value)),
        "until": (moments, lambda item, value: order.index(item["id"]) <= moments.index(value)),
    }
    for _ in range(120):
        query = {name: rng.choice(tests[name][0]) for name in rng.sample(list(tests), rng.randint(1, 3))}
        wanted = [
            item for item in everything if all(tests[name][1](item, value) for name, value in query.items())
        ]
        assert found(await mqd.items(**query, limit=rng.choice([90, 400]))) == found(wanted), query


async def test_an_address_is_found_whatever_it_holds(holding):
    odd = [
        "o'neil+tag@example.com",
        '"a b"@example.com',
        "zoë@münchen.example",
        "a%b@example.com",
        "and@or.example",
    ]
    await holding.send([*odd, "o@example.com", "neil+tag@example.com", "b@example.com"])
    for _ in range(2):  # before they are indexed, and after
        assert [len(await holding.items(recipient=each)) for each in odd] == [1] * len(odd)
        assert len(await holding.items(domain="@München.example")) == 1
        await holding.hurry(lambda: not holding.query("SELECT * FROM unindexed"), 1)


@pytest.mark.parametrize("count", [10, 3000])
async def test_part_of_a_message_is_paused_resumed_and_cancelled(start, relay, count):
    mqd = await start()
    await mqd.send([*people(count), "ann@held.example", "bob@held.example", "zoe@gone.example"])
    assert (await mqd.post("msg.cancel", domain="example.com", dry_run=True))["changed"] == count
    assert (await mqd.post("msg.pause", domain="held.example"))["changed"] == 2
    assert (await mqd.post("msg.cancel", recipient="zoe@gone.example"))["changed"] == 1
    await mqd.stop()
    mqd.configure(smtp(relay.port))
    await mqd.start()
    await mqd.reaches(sent=count, queued=2, cancelled=1)
    assert (await mqd.item("ann@held.example"))["paused"]
    assert (await mqd.get("stats"))["paused_recipients"] == 2
    assert (await mqd.post("msg.resume", all=True))["changed"] == 2
    await mqd.reaches(sent=count + 2, cancelled=1)
    assert len(relay.mails) == count + 2


async def test_a_tag_pauses_its_lists_and_single_mails_alike(start, relay):
    mqd = await start(smtp(relay.port))
    await mqd.post("relay.pause", name=(await mqd.relay())["name"])
    for recipients in (people(2000), "ann@example.com"):
        await mqd.send(recipients, tags=["news"])
    await mqd.send("zoe@example.com")
    assert (await mqd.post("msg.pause", tag="news"))["changed"] == 2001
    await mqd.post("relay.resume", name=(await mqd.relay())["name"])
    await mqd.reaches(sent=1, queued=2001)
    assert (await mqd.post("msg.resume", recipient="ann@example.com"))["changed"] == 1
    await mqd.reaches(sent=2, queued=2000)
    assert (await mqd.post("msg.cancel", all=True))["changed"] == 2000
    await mqd.reaches(sent=2, cancelled=2000)


@pytest.mark.parametrize("verb", ["cancel", "pause"])
@pytest.mark.parametrize("ending", ["goes on", "is deferred", "crashes"])
async def test_mail_that_is_stopped_on_the_wire_gets_no_further(spawn, relay, verb, ending):
    mqd = await spawn(smtp(relay.port), retry={"delays": ["1ms"]})
    relay.refuse("MAIL", STALL)
    await mqd.send()
    await until(lambda: "MAIL" in relay.stages)
    answer = await mqd.post(f"msg.{verb}", recipient="ann@example.com")
    assert (answer["changed"], answer["sending"]) == (0, 1)
    if ending == "crashes":
        await mqd.stop(signal.SIGKILL)
    relay.behave()
    if ending == "is deferred":
        relay.refuse("RCPT", "450 4.2.0 Greylisted", lambda session: session.recipient == "ann@example.com")
    relay.resume()
    if ending == "crashes":
        await mqd.start()
    await mqd.reaches(**{"cancelled" if verb == "cancel" else "queued": 1})
    relay.behave()
    await mqd.send("bob@example.com", wait=20)
    assert len(relay.mails) == 1
    assert (await mqd.get("stats"))["oldest_waiting"] is None
    await mqd.post("msg.resume", all=True)
    await mqd.reaches(**({"sent": 1, "cancelled": 1} if verb == "cancel" else {"sent": 2}))


async def test_times_are_found_across_a_step_of_the_clock(holding):
    moment = holding.clock.wall() / 1000 - 1
    for number, address in enumerate(people(9)):
        holding.clock.wall_error = -120_000 * (number >= 3)
        await holding.send(address)
    assert (len(await holding.items(since=moment)), len(await holding.items(until=moment))) == (3, 6)


async def test_a_dry_run_counts_what_would_change(holding):
    message = (await holding.send(people(300), expires_at=time.time() + 60))["id"]
    await holding.post("msg.pause", domain="example.com")
    await holding.post("msg.pause", id=message)
    assert (await holding.post("msg.resume", all=True, dry_run=True))["changed"] == 300
    assert f"mqctl resume {message}" in (await holding.ctl("resume", "user1@example.com"))[1]
    holding.clock.skip(120)
    await holding.reaches(expired=300)
    assert (await holding.post("msg.retry", state="expired", dry_run=True))["changed"] == 0


async def test_a_send_key_changes_and_follows_only_its_own_mail(holding):
    shop = (await holding.post("key.create", name="shop"))["key"]
    others = (await holding.send(people(2000)))["id"]
    await holding.send("user1@example.com")
    await holding.send("user1@example.com", key=shop)
    assert len((await holding.get("msg.tail", shop))["items"]) == 1
    assert (await holding.post("msg.cancel", shop, all=True))["changed"] == 1
    assert (await holding.request("GET", "msg.preview", shop, params={"id": others}))[0] == 404


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"all": True, "tag": None},
        {"recipient": ""},
        {"tag": ""},
        {"domain": ""},
        {"state": "sent"},
        {"since": "soon"},
    ],
)
async def test_a_filter_that_says_nothing_clear_changes_nothing(holding, fields):
    await holding.send()
    status, answer = await holding.request("POST", "msg.cancel", json=fields)
    assert status == 422 or answer["changed"] == 0
    assert await holding.counts() == {"queued": 1}


async def test_tail_waits_for_what_its_filter_chooses(mqd, relay):
    relay.refuse("RCPT", "550 5.1.1 No such user", lambda session: session.recipient == "bob@example.com")
    cursor = (await mqd.get("msg.tail"))["cursor"]
    waiting = asyncio.create_task(mqd.get("msg.tail", cursor=cursor, wait=20, state="failed"))
    await mqd.send(["ann@example.com", "bob@example.com"])
    assert [item["recipient"] for item in (await waiting)["items"]] == ["bob@example.com"]


async def test_a_preview_is_that_recipients_copy(holding):
    recipients = [{"email": each, "vars": {"n": number}} for number, each in enumerate(people(2000))]
    message = (await holding.send(recipients, subject="No. {{ n }}", html="<b>{{ n }}</b>"))["id"]
    shown = await holding.get("msg.preview", id=message, position=1777)
    assert (shown["to"], shown["subject"], shown["html"]) == (
        "user1777@example.com",
        "No. 1777",
        "<b>1777</b>",
    )
    assert (await holding.request("GET", "msg.preview", params={"id": message, "position": 2000}))[0] == 404
