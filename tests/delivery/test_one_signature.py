"""Amazon SES refuses a mail with several DKIM signatures."""

import asyncio
import re

import pytest

from tests.support.daemon import WorkerProcess, people, smtp
from tests.support.dkim import Keys, rich_mail

REFUSAL = "554 Transaction failed: Duplicate header 'DKIM-Signature'."


def signatures(data):
    head = data.partition(b"\r\n\r\n")[0]
    return re.findall(rb"(?im)^dkim-signature:[^:]*?\bs=(\w+)", head)


@pytest.fixture
def ses(relay):
    relay.refuse("DOT", REFUSAL, when=lambda session: len(signatures(session.data)) > 1)
    return relay


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path, "example.com", "ed25519", "rsa")


async def test_ses_is_known_by_its_host_name(start, ses, keys, monkeypatch):
    loop = asyncio.get_running_loop()
    connect = loop.create_connection

    def connect_on_loopback(factory, host=None, *arguments, **options):
        return connect(factory, host and "127.0.0.1", *arguments, **options)

    monkeypatch.setattr(loop, "create_connection", connect_on_loopback)
    mqd = await start(smtp(ses.port, host="email-smtp.eu-west-1.amazonaws.com"), dkim=keys.settings)
    await mqd.send(wait=60)
    await mqd.stop()
    assert ses.stages.count("DOT") == 1
    assert signatures(ses.mails[0].data) == [b"rsa"]


@pytest.mark.parametrize("remote", [False, True])
async def test_under_another_name_its_reply_costs_no_attempt(start, ses, keys, tmp_path, remote):
    mqd = await start(*([] if remote else [smtp(ses.port)]), dkim=keys.settings)
    worker = remote and await WorkerProcess.hire(tmp_path / "worker", mqd, smtp(ses.port))
    try:
        requests = [{"recipient": people(30)}, *rich_mail()]
        await mqd.reaches(sent=sum([(await mqd.send(**each))["accepted"] for each in requests]))
    finally:
        if worker:
            await worker.stop()
    assert all(signatures(mail.data) == [b"rsa"] and keys.verify(mail.data) == [True] for mail in ses.mails)
    assert {(item["failed_times"], len(item["attempts"])) for item in await mqd.items()} == {(0, 1)}


async def test_of_a_whole_mails_own_signatures_the_senders_stays(start, ses, keys):
    mqd = await start(smtp(ses.port), dkim=keys.settings[:1])
    head = "DKIM-Signature: v=1; a=rsa-sha256; d=esp.example;\r\n s=other; b=AA\r\n"
    own = "dkim-signature: v=1; a=rsa-sha256; d=example.org; s=own; b=AA\r\n"
    body = "\r\nDKIM-Signature: s=quoted\r\n.\r\n"
    await mqd.send_raw(f"{head}From: app@example.com\r\n{body}", recipient="ann@example.com")
    await mqd.send_raw(f"{head}{own}From: app@news.example.org\r\n{body}", recipient="bob@example.com")
    signed, unsigned = await ses.mail_for(), await ses.mail_for("bob@example.com")
    assert signatures(signed.data) == [b"ed25519"]
    assert keys.verify(signed.data) == [True]
    assert signatures(unsigned.data) == [b"own"]
    assert unsigned.data.endswith(body.encode())


async def test_the_same_reply_to_one_signature_is_an_ordinary_refusal(start, relay, keys):
    relay.refuse("DOT", REFUSAL)
    mqd = await start(smtp(relay.port), dkim=keys.settings)
    await mqd.send()
    await mqd.item(reply=REFUSAL)
