"""Bounces, complaints and providers' events: what they change, and what they must not."""

import asyncio
import smtplib

import pytest

from tests.support import providers
from tests.support.daemon import free_port, people, smtp, until
from tests.support.hooks import bounce, complaint


async def delivered(mqd, relay, recipient="ann@example.com", **fields):
    await mqd.send(recipient, wait=20, **fields)
    return relay.mails[-1]


async def suppressed(mqd):
    return [(each["recipient"], each["scope"]) for each in (await mqd.get("suppression.list"))["items"]]


async def test_a_hard_bounce_is_recorded_once_and_suppresses_that_address_alone(mqd, relay):
    mail = await delivered(mqd, relay, "ann-lee@example.com")
    for _ in range(2):
        assert (await mqd.report(bounce(mail)))[0]["kind"] == "hard"
    assert "No such user" in (await mqd.item("ann-lee@example.com", state="bounced"))["reply"]
    await mqd.stop()
    await mqd.start()
    await mqd.send(["Ann-Lee@example.com", "ann-wu@example.com", "ann@example.com"])
    await mqd.send(None, to=["bob@example.com", "ann-lee@example.com"])
    await mqd.reaches(bounced=1, suppressed=2, sent=3)
    assert "No such user" in (await mqd.ctl("show", "ann-lee@example.com"))[1]

    assert (await mqd.ctl("suppressions", "remove", "ann-lee@example.com"))[1] == "Removed 1.\n"
    await mqd.report(bounce(mail))
    await mqd.post("msg.retry", state="suppressed")
    await mqd.reaches(bounced=1, sent=5)


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"action": "delayed", "reply": "450 4.1.1 No such user"}, "sent"),
        ({"reply": "550 5.7.1 Your IP is on a block list"}, "bounced"),
        ({"reply": "552 5.2.2 Mailbox full"}, "bounced"),
        ({"recipient": "where-ann-forwards@other.example"}, "bounced"),
        ({"action": "delivered", "reply": "250 2.0.0 Ok"}, "sent"),
    ],
)
async def test_other_reports_suppress_nobody(mqd, relay, changes, state):
    await mqd.report(bounce(await delivered(mqd, relay), **changes))
    item = await mqd.item(state=state)
    assert item["report"] or item["delivered_at"]
    assert await suppressed(mqd) == []


async def test_a_report_that_matches_no_mail_changes_nothing_and_is_kept(mqd, relay):
    mail = await delivered(mqd, relay)
    mail.data = mail.data.replace(mail.message_id[1:9].encode(), b"00000000")
    for data in (bounce(mail), bounce(None, "ann@example.com"), b"Subject: Cheap watches\n\nhi\n"):
        assert (await mqd.ctl("bounces", "report", stdin=data))[0] == 0
    assert await mqd.counts() == {"sent": 1}
    assert await suppressed(mqd) == []
    out = (await mqd.ctl("bounces", "unmatched"))[1]
    assert out.count("ann@example.com") == 2
    assert "Cheap watches" in out
    await mqd.stop()
    assert (await mqd.ctl("bounces", "report", stdin=bounce(mail)))[0] == 75


async def test_a_shared_mail_with_its_own_message_id_bounces_for_the_one_named(mqd, relay):
    await mqd.send_raw(b"Message-ID: <1@app.example>\nTo: ann@example.com, bob@example.com\n\nhi\n", wait=20)
    await mqd.report(bounce(await relay.mail_for("bob@example.com")))
    assert [(await mqd.item(each))["state"] for each in ("ann@example.com", "bob@example.com")] == [
        "sent",
        "bounced",
    ]


async def test_one_reader_of_a_list_cannot_report_for_another(mqd, relay):
    await mqd.send(people(3), wait=20)
    mail = await relay.mail_for("user1@example.com")
    mail.data = mail.data.replace(b"1000001@", b"1000002@")
    assert (await mqd.report(complaint(mail)))[0]["id"] is None
    assert await suppressed(mqd) == []


async def test_a_complaint_stops_bulk_mail_and_not_password_resets(mqd, relay):
    await mqd.report(complaint(await delivered(mqd, relay)))
    assert (await mqd.item())["complained_at"]
    assert await suppressed(mqd) == [("ann@example.com", "bulk")]
    states = [
        (await mqd.send(lane=lane, wait=20))["results"][0]["state"] for lane in ("bulk", "transactional")
    ]
    assert states == ["suppressed", "sent"]


async def test_a_send_key_cannot_report_and_a_report_key_can_do_nothing_else(mqd, relay):
    keys = {
        scope: (await mqd.post("key.create", name=scope, scope=scope))["key"] for scope in ("send", "report")
    }
    data = bounce(await delivered(mqd, relay))
    assert (await mqd.request("POST", "bounce.report", keys["send"], data=data))[0] == 403
    assert (await mqd.request("POST", "bounce.report", keys["report"], data=data))[0] == 200
    assert (await mqd.request("GET", "msg.list", keys["report"]))[0] == 403


async def test_the_smtp_port_takes_reports_for_signed_return_paths_and_relays_nothing(start, relay):
    port = free_port()
    mqd = await start(
        smtp(relay.port), smtp={"listen": f"127.0.0.1:{port}"}, bounces={"return_path": "b@back.example"}
    )
    path = (await delivered(mqd, relay)).sender
    forged = path.replace("1000000-", "2000000-")
    assert path.endswith("@back.example")
    assert forged != path

    def hand_in():
        with smtplib.SMTP("127.0.0.1", port) as client:
            return client.sendmail(
                "", [forged, "bob@example.com", path.upper()], bounce(None, "ann@example.com")
            )

    assert [code for code, _ in (await asyncio.to_thread(hand_in)).values()] == [550, 550]
    assert await mqd.counts() == {"bounced": 1}
    assert await suppressed(mqd) == [("ann@example.com", "all")]


@pytest.mark.parametrize("kind", list(providers.BOUNCES))
async def test_a_providers_event_counts_only_with_its_proof(start, relay, kind):
    mqd = await start(smtp(relay.port), provider=[{"kind": kind, "secret": providers.SECRETS[kind]}])
    relay.refuse("DOT", "250 Ok 0100018c-first")
    mail = await delivered(mqd, relay)
    relay.refuse("DOT", "250 Ok 0100018c-first-not")
    await delivered(mqd, relay)
    assert (mail.parsed["X-PM-Metadata-message-id"] == mail.message_id) == (kind == "postmark")
    headers, body = providers.BOUNCES[kind](
        "ann@example.com", "0100018c-first", "<x@ses>" if kind == "ses" else mail.message_id
    )

    async def post(path, data, headers):
        async with mqd.http.post(f"{mqd.url}/public/events/{path}", data=data, headers=headers) as response:
            return response.status

    assert await post(kind, body.replace(b'"token": "', b'"token": "0'), {}) == 401
    assert await post("other", body, headers) == 404
    assert await mqd.counts() == {"sent": 2}
    assert [await post(kind, body, headers) for _ in range(2)] == [200, 200]
    assert [item["state"] for item in await mqd.items()] == ["sent", "bounced"]
    if kind == "mailgun":
        assert await post(kind, body.replace(b"ann@", b"bob@"), headers) == 401
    if kind == "ses":
        assert await post(kind, *reversed(providers.sns_confirmation())) == 200
        assert "ConfirmSubscription" in (await mqd.get("stats"))["problems"][0]


@pytest.mark.parametrize(("make", "count", "words"), [(bounce, 26, "bounced"), (complaint, 2, "complaint")])
async def test_a_list_pauses_itself_and_is_judged_afresh_when_resumed(start, relay, make, count, words):
    mqd = await start(smtp(relay.port, rate=["500/24h"], reserve=0))
    message = (await mqd.send(people(700)))["id"]
    await mqd.reaches(sent=500, queued=200)
    for mail in relay.mails[:count]:
        assert not (await mqd.get("msg.get", id=message))["paused"]
        await mqd.report(make(mail))
    assert (await mqd.get("msg.get", id=message))["paused"]
    assert any(f"{count} of 500" in each and words in each for each in (await mqd.get("stats"))["problems"])
    await mqd.post("msg.resume", id=message)
    await mqd.report(make(relay.mails[count]))
    assert not (await mqd.get("msg.get", id=message))["paused"]


async def test_a_list_that_bounces_early_pauses_once_enough_has_left(start, relay):
    mqd = await start(smtp(relay.port, rate=["300/1h"], reserve=0))
    message = (await mqd.send(people(2000)))["id"]
    await mqd.reaches(sent=300, queued=1700)
    for mail in relay.mails[:40]:
        await mqd.report(bounce(mail))
    assert not (await mqd.get("msg.get", id=message))["paused"]
    mqd.clock.skip(3700)

    async def is_paused():
        return (await mqd.get("msg.get", id=message))["paused"]

    assert await until(is_paused)
    assert 500 <= len(relay.mails) <= 600
