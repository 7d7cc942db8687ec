"""mqctl and `mqd --dev`, as real processes."""

import asyncio
import json
import os
import re

import aiohttp
import pytest

from mqd import __version__
from tests.support.daemon import MQCTL, MQD, run, smtp


async def test_send_stats_and_retry(mqd, relay):
    relay.refuse("RCPT", "550 5.1.1 [bold]unknown", lambda session: session.recipient == "bob@example.com")
    arguments = ["send", "ann@example.com", "nope@", "--to", "bob@example.com", "-s", "Grüße", "--wait", "20"]
    status, out, error = await mqd.ctl(*arguments, stdin="Schön\n".encode())
    assert status == 1
    assert "ann@example.com: sent" in out
    assert "bob@example.com: failed" in out
    assert "'nope@'" in error
    assert relay.mails[0].text == "Schön\n"

    _, table, _ = await mqd.ctl("stats")
    assert table.startswith("Running, but 1 failed")
    assert re.search(r"sent +failed.*\n +0 +0 +1 +1 ", table)
    relay.refuse("MAIL", "530 5.7.0 [bold]Authentication required")
    assert (await mqd.ctl("retry", out.split()[2].rstrip(":")))[1] == "Put 1 recipient back.\n"
    await mqd.relay(state="paused")
    assert "530 5.7.0 [bold]Authentication required" in (await mqd.ctl("stats"))[1].splitlines()[0]
    assert json.loads((await mqd.ctl("stats", "--json"))[1])["relays"][0]["state"] == "paused"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-s", "Hello", "world"], "put quotes around"),
        (["-s", "Hi", "--idempotency-key", "订单"], "printable ASCII"),
        (["-s", b"caf\xe9"], "not UTF-8"),
        (["-s", "Hi", "--url", "http://127.0.0.1:port"], "must be a URL"),
    ],
)
async def test_a_mistyped_send_queues_nothing(holding, arguments, complaint):
    status, _, error = await holding.ctl("send", "ann@example.com", "-b", "Ho", *arguments)
    assert status
    assert complaint in error
    assert await holding.counts() == {}


async def test_keys_and_an_explicit_url(holding):
    key = (await holding.ctl("keys", "create", "app"))[1].strip()
    assert re.search(r"app +send", (await holding.ctl("keys", "list"))[1])
    send = [*MQCTL, "--url", holding.url, "--json", "send", "ann@example.com", "-s", "Hi", "-b", "Ho"]
    assert json.loads((await run(*send, env=os.environ | {"MQD_KEY": key}))[1])["accepted"] == 1
    assert "MQD_KEY" in (await run(*send, cwd=holding.folder))[2]  # admin.key is not sent to a typed URL
    await holding.ctl("keys", "revoke", "app")
    assert "revoked" in (await run(*send, env=os.environ | {"MQD_KEY": key}))[2]


async def test_mqctl_says_when_the_daemon_is_away(holding):
    await holding.stop()
    status, _, error = await holding.ctl("list")
    assert status == 3
    assert f"cannot reach mqd at {holding.url}" in error


async def test_the_api_over_https_takes_a_renewed_certificate(start, certificate, tmp_path):
    def renew():
        issued = certificate.authority.issue_cert("mail.example.com")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "api.pem")

    renew()
    mqd = await start(http={"tls_cert": str(tmp_path / "api.pem")})
    assert "queued" in json.loads((await mqd.ctl("--json", "stats"))[1])["mail"]
    renew()
    assert (await mqd.ctl("stats"))[0] == 3
    mqd.daemon.reload()
    assert (await mqd.ctl("stats"))[0] == 0


async def test_version():
    assert (await run(*MQD, "--version"))[1].startswith(f"mqd {__version__} (SQLite 3.")


@pytest.fixture
async def dev(holding, relay):
    """Started beside a real queue and a config with a relay, neither of which it may touch."""
    holding.configure(smtp(relay.port))
    process = await asyncio.create_subprocess_exec(
        *MQD, "--dev", "--port", "0", cwd=holding.folder, stdout=asyncio.subprocess.PIPE
    )
    try:
        greeting = (await asyncio.wait_for(process.stdout.readuntil(b"body=Hi\n"), 20)).decode()
        async with aiohttp.ClientSession() as http:
            yield (
                process,
                http,
                re.search(r"curl (\S+)", greeting)[1],
                re.findall(r"-d (\w+)=(\S+)", greeting),
            )
    finally:
        process.terminate()
        assert await process.wait() == 0
    assert not relay.stages
    assert await holding.counts() == {}


async def test_dev_shows_the_mail_from_its_own_curl_line(dev):
    process, http, url, fields = dev
    async with http.post(url, data=fields) as response:
        assert response.status == 202
    shown = await asyncio.wait_for(process.stdout.readuntil(b"\nHi\n"), 20)
    assert b"To: ann@example.com\nSubject: Hello" in shown


async def test_dev_has_working_links_in_a_dry_run(dev):
    _, http, url, fields = dev
    request = dict(fields) | {"list": "news", "body": "{{ unsubscribe_url }}", "dry_run": True}
    async with http.post(url, json=request) as response:
        token = (await response.json())["mail"]["body"].strip().rpartition("/")[2]
    async with http.post(url.replace("/api/msg.send", f"/public/unsubscribe/{token}")) as response:
        assert "You are unsubscribed" in await response.text()


async def test_dev_refuses_other_sites(dev):
    _, http, url, fields = dev
    for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
        async with http.post(url, data=fields, headers=headers) as response:
            assert (response.status, (await response.json())["error"]["field"]) == (403, *headers)
