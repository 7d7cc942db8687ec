"""Measures SMTP submission, the other interfaces beside `msg.send`, and the sendmail command's start-up."""

import os
import statistics
import subprocess
import sys
import time

from bench import rig
from bench.report import Figures
from bench.throughput import mqd_singles, postfix_singles
from tests.support.daemon import SENDMAIL, free_port


def as_resend(mail):
    return rig.as_json({"to": mail["recipient"], "subject": mail["subject"], "text": mail["body"]})


async def submitted(count, size, by_block, **load):
    port = free_port()
    settings = {"listen": f"127.0.0.1:{port}", "trusted": ["127.0.0.1"]}
    async with rig.sink(count, 0, by_block) as sink, rig.mqd(sink.port, 20, smtp=settings):
        return await rig.smtp_rate(port, sink, size, **load)


async def submission(figures: Figures):
    for work, count, size, by_block, load, target in (
        ("2 KB", 10_000, 2048, False, {}, 2),
        ("2 KB, a connection for each mail", 5000, 2048, False, {"reconnect": True}, None),
        ("100 KB", 3000, 100 << 10, True, {}, 2),
        ("100 KB, into smtp-sink", 3000, 100 << 10, False, {}, None),
    ):
        ours, postfix = (
            await submitted(count, size, by_block, **load),
            await postfix_singles(count, 20, 0, by_block, size=size, **load),
        )
        figures.ratio(f"SMTP submission, {work}", ours, postfix, "Postfix", at_least=target)


async def other_interfaces(figures: Figures):
    plain = await mqd_singles(10_000, 20)
    raw = f"To: ann@example.com\nSubject: {rig.MAIL['subject']}\n\n{rig.BODY}".encode()
    for work, path, encode in (
        ("Resend's POST /emails", "/emails", as_resend),
        ("msg.send_raw", "/api/msg.send_raw", lambda mail: ("message/rfc822", raw)),
    ):
        figures.ratio(work, await mqd_singles(10_000, 20, path=path, encode=encode), plain, "msg.send")


def _milliseconds(commands, **options):
    def once(command):
        began = time.monotonic()
        subprocess.run(command, check=True, input=rig.BODY.encode(), **options)
        return 1000 * (time.monotonic() - began)

    return [
        statistics.median(each)
        for each in zip(*([once(each) for each in commands] for _ in range(40)), strict=True)
    ]


async def sendmail(figures: Figures):
    commands = [[SENDMAIL, "ann@example.com"], [sys.executable, "-c", "pass"]]
    async with rig.mqd() as daemon:
        env = os.environ | {"MQD_CONFIG": str(daemon.path)}
        figures.ratio("sendmail", *_milliseconds(commands, env=env), "python -c pass", "ms", at_most=6)
        await daemon.stop()
        figures.ratio(
            "sendmail, with the daemon away",
            *_milliseconds(commands, env=env),
            "python -c pass",
            "ms",
            at_most=6,
        )
