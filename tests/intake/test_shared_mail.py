"""One mail for several people: to, cc and bcc."""

from tests.support.daemon import people, smtp


async def test_everybody_gets_one_mail_and_bcc_never_shows(mqd, relay):
    to = ["Ann <ann@example.com>", {"email": "bob@example.com", "name": "Doe, Bob"}, "nope"]
    answer = await mqd.send(
        None, to=to, cc="cy@example.com, ann@example.com", bcc=["secret@example.com"], wait=20
    )
    assert (answer["accepted"], answer["duplicates"], answer["rejected"][0]["field"]) == (4, 1, "to")
    assert relay.transactions == [
        ["ann@example.com", "bob@example.com", "cy@example.com", "secret@example.com"]
    ]
    mail = relay.mails[0]
    assert mail.parsed["To"] == 'Ann <ann@example.com>, "Doe, Bob" <bob@example.com>'
    assert mail.parsed["Cc"] == "cy@example.com"
    assert b"secret" not in mail.data
    assert {(each["state"], each["message_id"]) for each in answer["results"]} == {
        ("sent", mail.parsed["Message-ID"])
    }


async def test_a_long_bcc_goes_in_several_transactions_and_names_nobody(mqd, relay):
    await mqd.send(None, bcc=people(1200), subject="{{ a }}{{ email | default: '' }}", vars={"a": 1})
    await mqd.reaches(sent=1200)
    assert sorted(relay.recipients) == sorted(people(1200))
    assert max(map(len, relay.transactions)) == 50
    assert len(relay.transactions) < 30
    assert len({mail.data for mail in relay.mails}) == 1
    assert b"user" not in relay.mails[0].data
    assert b"To: undisclosed-recipients:;" in relay.mails[0].data


async def test_each_recipient_has_its_own_result_and_the_next_mail_is_unharmed(start, make_relay):
    for extensions in (["PIPELINING"], []):
        relay = await make_relay(extensions=extensions)
        replies = {"grey@example.com": "450 4.2.0 greylisted", "gone@example.com": "550 5.1.1 unknown"}
        relay.script = lambda stage, session, replies=replies: (
            replies.get(session.recipient) if stage == "RCPT" else None
        )
        mqd = await start(smtp(relay.port, connections=1))
        answer = await mqd.send("gone@example.com", cc=["ann@example.com", "grey@example.com"], wait=20)
        assert [each["state"] for each in answer["results"]] == ["failed", "sent", "queued"]
        await mqd.send("gone@example.com", bcc="grey@example.com", wait=20)
        await mqd.send("next@example.com", wait=20)
        assert relay.recipients == ["ann@example.com", "next@example.com"]
        assert relay.stages.count("EHLO") == 1
        relay.behave()
        await mqd.hurry(lambda relay=relay: len(relay.mails) == 4, 30)
        assert relay.mails[0].data in [mail.data for mail in relay.mails[2:]]


async def test_too_many_recipients_go_in_another_transaction_at_no_cost(mqd, relay):
    for reply in ("552 sorry", "451 4.5.3 Too many recipients", "452 4.5.3 Too many recipients"):
        relay.mails.clear()
        relay.refuse("RCPT", reply, when=lambda session: len(session.recipients) == 3)
        answer = await mqd.send(None, to=people(10), wait=20)
        assert [(each["state"], len(each["attempts"])) for each in answer["results"]] == [("sent", 1)] * 10
        assert sorted(relay.recipients) == people(10)


async def test_a_refusal_after_the_data_fails_only_whom_it_is_about(mqd, relay):
    relay.refuse(
        "DOT", "550 5.1.1 no such user", when=lambda session: "user1@example.com" in session.recipients
    )
    await mqd.send(None, to=people(8), wait=20)
    await mqd.hurry(lambda: len(relay.mails) == 7, 10)
    await mqd.hurry(lambda: mqd.query("SELECT queued FROM totals") == [(0,)], 10)
    assert await mqd.counts() == {"sent": 7, "failed": 1}
    relay.refuse("DOT", "552 5.3.4 too big")
    assert (await mqd.send(None, to=people(3), wait=20))["counts"]["failed"] == 3


async def test_a_quota_in_mid_envelope_fails_nobody_and_repeats_nobody(mqd, relay):
    relay.refuse(
        "RCPT",
        "550 5.4.5 Daily user sending limit exceeded",
        when=lambda session: len(session.recipients) == 2,
    )
    await mqd.send(None, to=people(6))
    await mqd.relay(cause="quota")
    relay.behave()
    await mqd.hurry(lambda: len(relay.mails) >= 6, 5)
    await mqd.reaches(sent=6)
    assert sorted(relay.recipients) == people(6)


async def test_an_address_that_needs_smtputf8_costs_the_others_nothing(start, make_relay):
    for extensions, state in ((["SMTPUTF8"], "sent"), ([], "failed")):
        relay = await make_relay(extensions=extensions)
        mqd = await start(smtp(relay.port))
        answer = await mqd.send(
            None, to=["zoë@example.com", "a@bücher.example"], reply_to="zoë@example.com", wait=20
        )
        assert [each["state"] for each in answer["results"]] == [state, "sent"]
        mail = await relay.mail_for("a@xn--bcher-kva.example")
        assert mail.data.isascii()
        assert mail.parsed["To"].groups[0].display_name == "zoë@example.com"
        assert (
            state == "failed"
            or "To: zoë@example.com," in (await relay.mail_for("zoë@example.com")).data.decode()
        )


async def test_a_request_that_could_expose_a_list_is_refused(holding):
    for fields, status, field in [
        ({"to": "bob@example.com"}, 422, "to"),
        ({"recipient": people(2), "cc": "cy@example.com"}, 422, "recipient"),
        ({"recipient": None, "to": people(1001)}, 413, "to"),
        ({"recipient": None, "to": "nope", "cc": "cy@example.com"}, 422, "to"),
        ({"recipient": None, "to": [{"email": "a@example.com", "vars": {"a": 1}}]}, 422, "to"),
    ]:
        found, error = await holding.refusal(**fields)
        assert (found, error["field"]) == (status, field)
    assert (await holding.send(people(2), cc=[], bcc="", to=None))["accepted"] == 2
