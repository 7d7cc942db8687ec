"""Trouble with one domain, a newsletter or a slow mail never keeps other mail waiting."""

import asyncio
from collections import Counter

import pytest

from mqd.scheduler import domains
from tests.support.daemon import WorkerProcess, people, smtp, until
from tests.support.relay import DROP, STALL

RESET = "reset@good.example"
TROUBLES = [
    ("RCPT", "450 4.7.1 rate limit exceeded for this domain"),
    ("RCPT", "421 4.7.0 too many concurrent connections to destination"),
    ("RCPT", "451 Bitte nicht so viel auf einmal"),
    ("RCPT", "554 qwfp"),
    ("DOT", "452 4.3.0 Sending rate exceeded"),
]


def at(domain, count):
    return [f"user{number}@{domain}" for number in range(count)]


def is_bad(session):
    return "@bad" in (session.recipient or "")


def mixed(count, every=50):
    return [f"u{n}@{'bad' if n % every == 7 else f'ok{n % 13}'}.example" for n in range(count)]


def stalled(relay):
    return [session.recipient for session in relay.sessions if session._stalled]


async def domains_in_stats(mqd):
    return (await mqd.relay())["domains"]


async def recovers(mqd, relay, count):
    relay.behave()
    relay.resume()
    await mqd.hurry(lambda: len(set(relay.recipients)) == count, 5)
    await mqd.reaches(sent=count)


@pytest.mark.parametrize(("stage", "reply"), TROUBLES)
async def test_single_mails_to_a_refused_domain_hold_up_no_other_mail(mqd, relay, stage, reply):
    relay.refuse(stage, reply, is_bad)
    for address in at("bad.example", 30):
        await mqd.send(address)
    await mqd.relay(state="paused")

    await mqd.send(RESET)
    await relay.mail_for(RESET)
    assert relay.stages.count(stage) < 30
    await mqd.hurry(lambda: domains_in_stats(mqd), 1)
    stats = await mqd.get("stats")
    assert [(each["domain"], each["reply"]) for each in stats["relays"][0]["domains"]] == [
        ("bad.example", reply)
    ]
    assert stats["relays"][0]["reason"] is None
    assert any("bad.example" in problem and reply in problem for problem in stats["problems"])

    await recovers(mqd, relay, 31)
    assert {item["failed_times"] for item in await mqd.items()} == {0}
    mqd.clock.skip(10)
    assert await domains_in_stats(mqd) == []


async def test_a_domain_that_hangs_up_after_the_data_holds_up_no_other_mail(mqd, relay):
    relay.refuse("DOT", DROP, is_bad)
    for address in at("bad.example", 30):
        await mqd.send(address)
    await mqd.relay(state="paused")
    await mqd.send(RESET)
    await relay.mail_for(RESET)
    assert relay.stages.count("DOT") < 30


@pytest.mark.parametrize(("stage", "reply"), TROUBLES)
async def test_a_refused_domain_holds_up_no_other_part_of_its_list(mqd, relay, stage, reply):
    relay.refuse(stage, reply, is_bad)
    await mqd.send(mixed(1500, every=10))
    await until(lambda: len(relay.mails) == 1350)
    assert relay.stages.count(stage) < 1350 + 75
    await recovers(mqd, relay, 1500)
    assert not await mqd.items(domain="bad.example", state="failed")
    assert {item["failed_times"] for item in await mqd.items(domain="bad.example")} == {0}


async def test_new_transactional_mail_probes_a_domain_that_a_newsletter_got_throttled(mqd, relay):
    relay.refuse(
        "RCPT", TROUBLES[0][1], lambda session: session.recipient.startswith("u") and is_bad(session)
    )
    await mqd.send(mixed(1000))
    await until(lambda: len(relay.mails) == 980)
    for _ in range(8):
        mqd.clock.skip(31)
        await asyncio.sleep(0.01)
    await mqd.send("reset@bad.example")
    mqd.clock.skip(0.5)
    await mqd.send(RESET, wait=20)
    await until(lambda: "reset@bad.example" in relay.recipients, timeout=10)


@pytest.mark.parametrize("stage", ["RCPT", "DOT"])
async def test_a_stalled_domain_gets_few_connections_and_its_list_goes_on(mqd, relay, stage):
    relay.refuse(stage, STALL, is_bad)
    await mqd.send(mixed(1500))
    await until(lambda: len(relay.mails) == 1470)
    assert 1 <= len(stalled(relay)) <= 3
    (domain,) = await until(lambda: domains_in_stats(mqd))
    assert (domain["domain"], domain["state"]) == ("bad.example", "slow")
    await recovers(mqd, relay, 1500)


async def test_single_mails_to_a_stalled_domain_leave_a_connection_free(mqd, relay):
    relay.refuse("RCPT", STALL, is_bad)
    for address in at("bad.example", 30):
        await mqd.send(address)
    await until(lambda: len(stalled(relay)) == 7)
    await mqd.send(RESET)
    await relay.mail_for(RESET)
    await recovers(mqd, relay, 31)


async def test_a_probe_that_stalls_does_not_keep_the_relay_paused(mqd, relay):
    replies = {"bad.example": TROUBLES[0][1], "slow.example": STALL}
    relay.script = lambda stage, session: stage == "RCPT" and replies.get(session.recipient.partition("@")[2])
    await mqd.send("ann@bad.example")
    await mqd.relay(state="paused")
    await mqd.send("bob@slow.example")
    await until(lambda: stalled(relay))
    await mqd.send(RESET)
    await relay.mail_for(RESET)
    await recovers(mqd, relay, 3)


@pytest.mark.parametrize("connections", [1, 4])
async def test_a_connection_is_freed_for_a_reset_when_all_have_stalled(start, relay, connections):
    mqd = await start(smtp(relay.port, connections=connections))
    relay.refuse("RCPT", STALL, is_bad)
    await mqd.send("first@bad0.example", lane="bulk")
    for number in range(1, connections):
        await mqd.send(f"user@bad{number}.example")
    await until(lambda: len(stalled(relay)) == connections)
    await mqd.send(RESET)
    await relay.mail_for(RESET)
    await recovers(mqd, relay, connections + 1)
    assert len(relay.mails) == connections + 1


@pytest.mark.parametrize("connections", [2, 8])
async def test_a_run_of_slow_addresses_is_passed_by_the_rest_of_its_list(start, relay, connections):
    mqd = await start(smtp(relay.port, connections=connections))
    relay.refuse("RCPT", STALL, is_bad)
    await mqd.send(people(50) + at("bad.example", 100) + at("ok.example", 200))
    await until(lambda: stalled(relay))

    async def the_rest_has_passed():
        before = len(relay.mails)
        await asyncio.sleep(0.1)
        if len(relay.mails) == before:
            mqd.clock.skip(8)
            relay.resume()
        return sum("@ok" in each for each in relay.recipients) == 200

    await until(the_rest_has_passed)
    assert sum("@bad" in each for each in relay.recipients) < 60
    await recovers(mqd, relay, 350)


async def test_a_domain_with_a_steady_limit_is_not_hammered(mqd, relay):
    allowed, refused = [3], []

    def is_over_its_limit(session):
        if is_bad(session) and not allowed[0]:
            refused.append(session.recipient)
            return True
        allowed[0] -= is_bad(session)
        return False

    def three_more_have_passed():
        allowed[0] = 3
        return len(relay.mails) == 300

    relay.refuse("RCPT", "451 4.7.1 Too many messages for this destination, rate limited", is_over_its_limit)
    await mqd.send(mixed(300, every=10))
    await until(lambda: len(relay.mails) == 273)
    await mqd.hurry(three_more_have_passed, 1)
    assert len(refused) < 150


async def test_one_slow_mail_does_not_hold_up_its_domain(mqd, relay):
    relay.refuse("DOT", STALL, lambda session: session.recipient == "user3@example.com")
    await mqd.send(people(600))
    await until(lambda: len(relay.mails) == 599)
    assert await domains_in_stats(mqd) == []
    await recovers(mqd, relay, 600)


@pytest.mark.parametrize("remote", [False, True])
async def test_bulk_mail_never_holds_every_connection(start, relay, tmp_path, remote):
    settings = smtp(relay.port, connections=4)
    mqd = await start(*([] if remote else [settings]))
    worker = remote and await WorkerProcess.hire(tmp_path / "worker", mqd, settings)
    try:
        relay.refuse("RCPT", STALL, lambda session: session.recipient != RESET)
        await mqd.send([f"user@d{number}.example" for number in range(200)])
        await until(lambda: len(stalled(relay)) == 3)
        await mqd.send(RESET)
        await relay.mail_for(RESET)
        assert len(stalled(relay)) == 3
        relay.behave()
        relay.resume()
        await mqd.reaches(sent=201)
    finally:
        if worker:
            await worker.stop()


async def test_with_one_connection_a_reset_waits_only_for_the_mail_in_progress(start, relay):
    mqd = await start(smtp(relay.port, connections=1))
    relay.refuse("DOT", STALL, lambda session: session.recipient == "user20@example.com")
    await mqd.send(people(200))
    await until(lambda: stalled(relay))
    await mqd.send(RESET)
    await recovers(mqd, relay, 201)
    assert relay.recipients[20:22] == ["user20@example.com", RESET]


async def test_the_domains_that_are_remembered_are_bounded(mqd, relay, monkeypatch):
    monkeypatch.setattr(domains, "MOST_DOMAINS", 10)
    relay.refuse("RCPT", TROUBLES[0][1], is_bad)
    await mqd.send([f"u{n}@{f'bad{n % 100}' if n % 2 else 'ok'}.example" for n in range(600)])
    await until(lambda: len(relay.mails) == 300)
    assert (await mqd.relay())["domains_in_trouble"] <= 10
    await recovers(mqd, relay, 600)


async def test_mail_that_waits_for_its_domain_survives_a_restart_and_can_be_cancelled(mqd, relay):
    relay.refuse("RCPT", TROUBLES[0][1], is_bad)
    first, second = [(await mqd.send(mixed(500)))["id"] for _ in range(2)]
    await until(lambda: len(relay.mails) == 980)
    await mqd.post("msg.cancel", id=first)
    await mqd.stop()
    relay.behave()
    await mqd.start()
    await mqd.hurry(lambda: len(relay.mails) == 990, 5)
    await mqd.reaches(second, sent=500)
    await mqd.reaches(first, sent=490, cancelled=10)


async def test_a_domain_that_is_refused_for_good_fails_in_the_end(mqd, relay):
    relay.refuse("RCPT", "554 qwfp", is_bad)
    await mqd.send(mixed(500, every=25))
    await until(lambda: len(relay.mails) == 480)

    async def all_have_failed():
        await mqd.send(RESET, wait=20)
        return (await mqd.counts()).get("failed") == 20

    mqd.clock.skip(26 * 3600)
    await mqd.hurry(all_have_failed, 3 * 3600)


async def test_large_mail_stays_within_its_memory_and_lets_small_mail_pass(start, relay):
    mqd = await start(smtp(relay.port), limits={"memory": "90MB"})
    relay.refuse("DOT", STALL, lambda session: session.recipient != RESET)
    for address in people(6):
        await mqd.send(address, body="A line of text.\n" * 75_000)
    await mqd.send(RESET)
    await relay.mail_for(RESET)
    assert 1 <= len(stalled(relay)) <= 2
    await recovers(mqd, relay, 7)


async def test_lists_with_large_mail_take_turns_in_memory(start, relay):
    mqd = await start(smtp(relay.port, connections=2), limits={"memory": "75MB"})
    relay.refuse("DOT", STALL)
    body = "A line of text.\n" * 35_000
    lists = [(await mqd.send(people(101, name), body=body))["id"] for name in "ab"]

    while len({recipient[0] for recipient in relay.recipients}) < 2:
        await until(lambda: stalled(relay))
        mqd.clock.skip(0.4)
        await asyncio.sleep(0.01)
        relay.resume()
    assert len(relay.mails) < 101
    for each in lists:
        await mqd.post("msg.cancel", id=each)
    relay.behave()
    relay.resume()


async def test_long_values_stay_on_disk_until_their_turn(holding, relay):
    everyone = [{"email": each, "vars": {"x": f"{each} " * 100}} for each in people(150)]
    for recipients in (everyone, everyone[:3]):
        await holding.send(recipients, body="{{ x }}")
    holding.configure(smtp(relay.port))
    await holding.post("config.reload")
    await holding.reaches(sent=153)
    assert all(mail.text.strip() == (f"{mail.recipient} " * 100).strip() for mail in relay.mails)


async def test_a_limit_that_sounds_like_a_bad_address_and_never_makes_a_run_fails_nothing(mqd, relay):
    seen = Counter()

    def every_third_at_first(session):
        seen[session.recipient] += 1
        return seen[session.recipient] == 1 and len(seen) % 3 == 0

    relay.refuse("RCPT", "550 Requested action not taken: mailbox unavailable", every_third_at_first)
    await mqd.send(people(300))
    await mqd.hurry(lambda: len(relay.mails) == 300, 2)
    await mqd.reaches(sent=300)
