"""What an operator sees: mqctl, the metrics and the log."""

import asyncio
import csv
import io
import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import MQCTL, people, run, smtp, until
from tests.support.relay import STALL

ALERTS = Path(__file__).parents[2] / "docs" / "alerts.yml"


async def test_stats_opens_with_the_cause_the_relays_words_and_the_fix(mqd, relay):
    assert (await mqd.ctl("stats", "--check"))[1].startswith("All is well")
    relay.refuse("MAIL", "530 5.7.0 Password expired")
    await mqd.send(people(3))
    await mqd.relay(state="paused")
    status, out, _ = await mqd.ctl("stats", "--check")
    first = out.splitlines()[0]
    assert status == 4
    assert all(each in first for each in ("Password expired", "Since", "3 waiting", "mqctl"))


async def test_stats_gives_the_journals_counts_while_the_daemon_is_down(holding):
    await holding.send(people(1234))
    await holding.stop()
    status, out, _ = await holding.ctl("stats")
    assert status == 3
    assert "not running" in out.splitlines()[0]
    assert "1,234" in out
    assert json.loads((await holding.ctl("stats", "--json"))[1])["mail"]["queued"] == 1234


async def test_show_gives_every_attempt(mqd, relay):
    relay.refuse("RCPT", "450 4.2.0 Greylisted")
    await mqd.send(subject="Reset \x9b2J", wait=20)
    assert "The next attempt is in" in (await mqd.ctl("show", "ann@example.com"))[1]
    relay.behave()
    await mqd.hurry(lambda: relay.mails, 60)
    await mqd.reaches(sent=1)
    status, out, _ = await mqd.ctl("show", "ann@example.com", "--since", "1h")
    assert status == 0
    assert re.search(r"Reset.*Greylisted.*taken: 250", out, re.DOTALL)
    assert "\x9b" not in out
    assert (await mqd.ctl("show", "bob@example.com"))[0] == 5


async def test_an_export_is_whole_and_holds_no_formula(holding):
    subjects = ["=1+1", " @SUM(A1)", "a;=2", "-3", 'Grüße, "x"']
    await holding.send(people(1500))
    for subject in subjects:
        await holding.send("+ann@example.com", subject=subject)
    rows = list(csv.DictReader(io.StringIO((await holding.ctl("list", "--csv"))[1].removeprefix("\ufeff"))))
    assert len(rows) == 1505
    assert (rows[0]["subject"], rows[0]["recipient"]) == (
        subjects[-1],
        "'+ann@example.com",
    )
    assert not [cell for row in rows for cell in row.values() if re.search(r"(^|;)\s*[=+@-]", cell)]


async def test_a_large_cancel_shows_its_count_and_asks(holding):
    await holding.send(people(150))
    for answer in (b"", b"n\n"):
        status, _, error = await holding.ctl("cancel", "@example.com", stdin=answer)
        assert status == 1
        assert "150 recipients" in error
    assert (await holding.ctl("cancel"))[0] == (await holding.ctl("cancel", "--all", "--tag", ""))[0] == 2
    assert await holding.counts() == {"queued": 150}
    assert (await holding.ctl("cancel", "user1@example.com"))[:2] == (0, "Cancelled 1 recipient.\n")
    assert (await holding.ctl("cancel", "@example.com", stdin=b"y\n"))[0] == 0
    assert await holding.counts() == {"cancelled": 150}


async def test_tail_and_watch_go_on_until_stopped(mqd):
    await mqd.send("first@example.com", wait=20)
    for arguments, is_news in (
        (["tail"], lambda line: (line["recipient"], line["state"]) == ("ann@example.com", "sent")),
        (["stats", "--watch"], lambda line: line["mail"]["sent"] == 3),
    ):
        process = await asyncio.create_subprocess_exec(
            *MQCTL, "--config", mqd.path, "--json", *arguments, stdout=asyncio.subprocess.PIPE
        )
        try:
            async with asyncio.timeout(20):
                assert not is_news(json.loads(await process.stdout.readline()))
                await mqd.send()
                while not is_news(json.loads(await process.stdout.readline())):
                    pass
        finally:
            process.kill()
            await process.wait()


async def test_the_shell_completes_commands():
    _, script, _ = await run(*MQCTL, "completion", "bash")
    assert "_MQCTL_COMPLETE" in script
    asking = ["env", "_MQCTL_COMPLETE=bash_complete", "COMP_WORDS=mqctl ca", "COMP_CWORD=1"]
    assert "cancel" in (await run(*asking, *MQCTL))[1]


async def test_a_monitor_key_reads_metrics_and_no_mail(start, relay):
    mqd = await start(smtp(relay.port, rate=["100/day"]))
    key = (await mqd.post("key.create", name="prometheus", scope="monitor"))["key"]
    await mqd.send(people(3), wait=20)
    async with mqd.http.get(f"{mqd.url}/metrics") as response:
        assert response.status == 401
    async with mqd.http.get(f"{mqd.url}/metrics", headers={"Authorization": f"Bearer {key}"}) as response:
        samples = [
            each
            for family in text_string_to_metric_families(await response.text())
            for each in family.samples
        ]
    values = {(each.name, each.labels.get("state")): each.value for each in samples}
    assert values["mqd_recipients", "sent"] == values["mqd_sent_total", None] == 3
    assert set(re.findall(r"\bmqd_\w+", ALERTS.read_text())) <= {each.name for each in samples}
    assert (await mqd.request("GET", "msg.list", key))[0] == 403
    assert sum(point["sent"] for point in (await mqd.get("stats.history", key))["points"]) == 3


async def test_a_json_log_stays_short_in_an_outage_and_holds_no_secret(spawn, relay):
    relay.refuse("RCPT", "550 5.1.1 No such user")
    mqd = await spawn(smtp(relay.port), log={"format": "json"})
    await mqd.send(people(300), body="private words")
    await mqd.reaches(failed=300)
    relay.refuse("MAIL", "421 4.3.2 Going down")
    await mqd.send(people(300))
    await until(lambda: "Going down" in mqd.log)
    lines = [json.loads(line) for line in mqd.log.splitlines()]
    assert len(lines) < 30
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    assert mqd.key not in mqd.log
    assert "private words" not in mqd.log


async def test_stats_does_not_call_a_hung_relay_or_failing_mail_well(mqd, relay):
    relay.refuse("RCPT", "550 5.1.1 No such user")
    message = (await mqd.send(people(5), wait=20))["id"]
    assert "refused 5 of the last 5 mails" in (await mqd.ctl("stats"))[1].splitlines()[0]
    assert f"retry {message} --recipient user1@example.com" in (await mqd.ctl("show", "user1@example.com"))[1]
    relay.behave()
    relay.refuse("MAIL", STALL)
    await mqd.send()
    await mqd.reaches(failed=5, sending=1)
    mqd.clock.skip(90)
    assert "has not answered" in (await mqd.get("stats"))["problems"][-1]
    relay.behave()
    relay.resume()
