"""Inputs that fuzzing showed mqd to get wrong. They stay here, whatever the seeds come to generate."""

import pytest

from tests.e2e.fuzz.client import Client
from tests.support import providers
from tests.support.daemon import free_port, people, smtp
from tests.support.dkim import Keys

RAW = {"Content-Type": "message/rfc822"}
ENVELOPE = [b"MAIL FROM:<app@example.com>", b"RCPT TO:<ann@example.com>"]


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path, "example.com", "ed25519")


@pytest.fixture
async def client(start, relay, keys):
    port, provider = free_port(), {"kind": "sendgrid", "secret": providers.SECRETS["sendgrid"]}
    mqd = await start(
        smtp(relay.port), smtp={"listen": f"127.0.0.1:{port}"}, dkim=keys.settings, provider=[provider]
    )
    return Client(mqd, relay, port)


async def test_long_headers_of_a_whole_mail_leave_well_formed_and_signed(client, keys):
    for head in (
        "N" * 1000 + ": é",
        "Content-Type: text/plain;" + "\r\n name=value;" * 100,
        "\r\n".join([f"List-{'a' * 700}: x"] * 4),
    ):
        data = f"{head}\r\nFrom: app@example.com\r\nSubject: last\r\n\r\nGrüße\r\n".encode()
        mail = (await client.follow(await client.smtp(ENVELOPE, data), is_raw=True))[-1]
        assert mail.parsed["Subject"] == "last"
        assert keys.verify(mail.data) == [True]


async def test_very_many_leading_dots_survive(client):
    body = b".\r\n..\r\n.x\r\n" * 5000
    [mail] = await client.follow(await client.smtp(ENVELOPE, b"Subject: dots\r\n\r\n" + body), is_raw=True)
    assert mail.data.endswith(b"\r\n\r\n" + body)


async def test_an_unknown_command_is_not_quoted_as_it_came(client):
    assert await client.smtp([b"RC\rPT\0", b"x" * 2000], b"") is None


@pytest.mark.parametrize("extensions", [(), ("SMTPUTF8",)])
async def test_a_from_address_in_utf8_needs_smtputf8_behind_a_return_path(start, make_relay, extensions):
    relay = await make_relay(extensions=extensions)
    mqd = await start(
        smtp(relay.port),
        smtp={"listen": f"127.0.0.1:{free_port()}"},
        bounces={"return_path": "bounces@example.com"},
    )
    await mqd.send(**{"from": "zoë@example.com"})
    await mqd.reaches(**{"sent" if extensions else "failed": 1})
    assert [mail.parameters for mail in relay.mails] == list(extensions)


async def test_a_whole_mail_may_have_many_addresses_but_not_many_local_names(holding):
    status, answer = await holding.request("POST", "msg.send_raw", data="To: " + "a," * 1001, headers=RAW)
    assert status == 413
    assert "no domain" in answer["error"]["message"]
    assert (await holding.send_raw("To: nobody-here," + ",".join(people(1500))))["accepted"] == 1500


async def test_a_large_batch_of_events_is_read(client):
    events = [{"event": "bounce", "email": each, "reason": "550 " + "x" * 700} for each in people(100)]
    headers, body = providers.signed("sendgrid", events)
    assert await client.http("POST", b"/public/events/sendgrid", body, headers)
    assert len((await client.mqd.get("bounce.unmatched"))["items"]) == 100


async def test_a_suppressions_reason_is_one_printable_line(holding):
    await holding.post("suppression.add", recipient="ann@example.com", reason="asked\0by\nphone")
    assert (await holding.get("suppression.list"))["items"][0]["reason"] == "asked\ufffdby phone"


async def test_a_large_lone_recipient_is_not_called_invalid_json(holding):
    def person(size):
        return {"email": "ann@example.com", "vars": {"x": "x" * size}}

    assert (await holding.send(person(1_100_000)))["accepted"] == 1
    assert "over 2 MB" in (await holding.refusal(person(2_200_000)))[1]["message"]


async def test_a_unit_of_time_must_be_ascii(client):
    """To a pattern that ignores case, the long s is an s."""
    email = rb'{"to": "ann@example.com", "subject": "Hi", "text": "x", "scheduled_at": "in 5 \u017f"}'
    assert await client.http("POST", b"/emails", email, {"Content-Type": "application/json"}) is None
