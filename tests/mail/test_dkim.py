import json
import re
import stat

import pytest

from mqd.model.errors import Fault
from tests.support.daemon import MQD, Instance, run, smtp, until
from tests.support.dkim import Keys, rich_mail, verify


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path, "example.com", "rsa", "ed25519")


async def test_every_kind_of_mail_verifies_with_both_kinds_of_key(start, relay, keys):
    mqd = await start(smtp(relay.port), dkim=keys.settings)
    count = sum([(await mqd.send(**request))["accepted"] for request in rich_mail()])
    await mqd.reaches(sent=count)
    assert [keys.verify(mail.data) for mail in relay.mails] == [[True, True]] * count


async def test_the_signature_covers_the_unsubscribe_headers_and_bars_additions(start, relay, keys):
    mqd = await start(smtp(relay.port), dkim=keys.settings[:1])
    await mqd.send(**rich_mail()[1])
    data = (await relay.mail_for()).data
    assert keys.verify(data) == [True]
    for old, new in [
        (b"com/uu", b"com/xx"),
        (b"=One-Click", b"=Two"),
        (b"..two", b"..ten"),
        (b"MIME-", b"Reply-To: x@y.example\r\nMIME-"),
    ]:
        assert old in data
        assert keys.verify(data.replace(old, new)) == [False]


async def test_a_key_signs_for_its_domain_and_those_below_it_only(start, relay, tmp_path):
    keys = Keys(tmp_path, "bücher.example", "ed25519")
    mqd = await start(smtp(relay.port), dkim=[keys.settings[0] | {"unsigned": ["Date", "Message-ID"]}])
    senders = {
        "bücher.example": [True],
        "news.bücher.example": [True],
        "abücher.example": [],
        "example.com": [],
    }
    for number, (domain, verdict) in enumerate(senders.items()):
        await mqd.send(f"r{number}@example.com", **{"from": f"app@{domain}"})
        data = (await relay.mail_for(f"r{number}@example.com")).data
        assert keys.verify(data.replace(b"Message-ID: <", b"Message-ID: <rewritten")) == verdict


async def test_a_missing_or_wrong_key_file_stops_start_up_and_is_named(start, tmp_path, certificate):
    for path in (tmp_path / "absent.pem", certificate.ca_file):
        with pytest.raises(Fault, match=re.escape(str(path))):
            await start(dkim=[{"domain": "example.com", "selector": "s1", "key_file": str(path)}])
    checked = Instance(tmp_path, dkim=[{"domain": "example.com", "selector": "s1", "key_file": "absent.pem"}])
    status, _, error = await run(*MQD, "check", "--config", checked.path)
    assert status == 1
    assert "absent.pem" in error


async def test_a_generated_key_works_after_a_reload_and_is_never_overwritten(mqd, relay):
    _, out, _ = await mqd.ctl("dkim", "generate", "example.com")
    record = "".join(re.findall(r'"(.*?)"', re.search(r"IN TXT \((.*)\)", out)[1]))
    path = mqd.folder / "dkim-example.com-s1.pem"
    pem = path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "PRIVATE" not in out
    assert (await mqd.ctl("dkim", "generate", "example.com"))[0] == 1
    assert path.read_bytes() == pem
    mqd.path.write_text(mqd.path.read_text() + out[out.index("[[dkim]]") :])
    await mqd.post("config.reload")
    assert json.loads((await mqd.ctl("dkim", "records", "--json"))[1])["items"][0]["value"] == record

    path.unlink()
    assert (await mqd.request("POST", "config.reload"))[0] == 422
    await mqd.send()
    await until(lambda: relay.mails)
    assert verify(relay.mails[0].data, {"s1._domainkey.example.com": record}) == [True]
