"""Big lists: taking them in, starting up on them, and other mail's way past them."""

import asyncio
import sqlite3
import statistics
import time
from contextlib import closing

from bench import rig
from bench.report import Figures
from tests.support.daemon import smtp, until
from tests.support.relay import Relay

MILLION = 1_000_000


def _bare_insert(recipients):
    """Rows in the order given, with one index that they also arrive in order for: the cheapest case."""
    with rig.scratch() as folder, closing(sqlite3.connect(folder / "bare.db")) as db:
        db.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            CREATE TABLE mail (id INTEGER PRIMARY KEY, recipient TEXT, ready_at INTEGER);
            CREATE INDEX due ON mail (ready_at)""")
        began = time.monotonic()
        with db:
            db.executemany("INSERT INTO mail (recipient, ready_at) VALUES (?, 0)", zip(recipients))
        return time.monotonic() - began


async def side_by_side(measure, daemons, times):
    """Medians, taken in turns, so that a slow spell of the machine falls on both."""
    rounds = [[await measure(daemon) for daemon in daemons] for _ in range(times)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


async def start_up(daemon):
    await daemon.stop()
    return (await daemon.start()).start_up


async def _stats_time(daemon):
    began = time.monotonic()
    await daemon.get("stats")
    return 1000 * (time.monotonic() - began)


async def _drain_memory(daemon, count):
    """Peak memory of a restarted daemon that relays `count` mails."""
    await daemon.stop()
    async with rig.sink(count) as sink:
        daemon.configure(smtp(sink.port), storage={})
        rate = await sink.rate(time.monotonic() if await daemon.start() else 0)
    peak = daemon.peak_memory()
    daemon.configure(storage={})
    return peak, rate


async def million(figures: Figures):
    recipients = rig.addresses(MILLION)
    request = rig.list_request(recipients)
    async with rig.mqd() as daemon:
        began = time.monotonic()
        assert (await rig.post_list(daemon, request))["accepted"] == MILLION
        took = time.monotonic() - began
        figures.ratio("Accepting 1,000,000", took, _bare_insert(recipients), "executemany", "s", at_most=1)
        figures.value("Accepting 1,000,000: peak memory", daemon.peak_memory(), "MB", at_most=250)
        async with rig.mqd() as empty:
            times = await side_by_side(start_up, (daemon, empty), 9)
        figures.ratio("Start-up with 1,000,000 waiting", *times, "empty", "s", at_most=1.1)
        peak, rate = await _drain_memory(daemon, MILLION)
        figures.value("Draining 1,000,000: peak memory", peak, "MB", at_most=80)
        figures.value("Draining 1,000,000, 8 connections", rate, "/s")


async def overtaking(figures: Figures):
    relay = await Relay().start()
    since_request, since_reply = [], []
    async with rig.mqd(relay.port, 8) as daemon:
        await rig.post_list(daemon, rig.list_request(rig.addresses(MILLION)))
        for number in range(50):
            relay.mails.clear()
            await until(lambda: len(relay.mails) > 300)
            relay.mails.clear()
            await daemon.send(reset := f"reset{number}@example.com")
            at_reply = len(relay.mails)
            await until(lambda reset=reset: reset in relay.recipients)
            since_request.append(relay.recipients.index(reset))
            since_reply.append(max(0, since_request[-1] - at_reply))
    relay.stop()
    figures.value("Bulk mails ahead of one mail, from its request: median", statistics.median(since_request))
    figures.value(
        "Bulk mails ahead of one mail, from its request: worst of 50", max(since_request), at_most=40
    )
    figures.value("Bulk mails ahead of one mail, from its 202: worst of 50", max(since_reply), at_most=40)


async def ten_million(figures: Figures):
    request = rig.list_request(rig.addresses(MILLION))
    async with rig.mqd() as big, rig.mqd() as small, rig.mqd() as empty:
        for daemon in [big] * 10 + [small]:
            await rig.post_list(daemon, request)
        times = await side_by_side(start_up, (big, small), 9)
        figures.ratio("Start-up with 10,000,000 waiting", *times, "1,000,000", "s", at_most=1.1)
        times = await side_by_side(_stats_time, (big, empty), 1000)
        figures.ratio("Stats with 10,000,000 waiting", *times, "empty", "ms", at_most=1.1)
        peaks = [(await _drain_memory(daemon, 100_000))[0] for daemon in (big, small)]
        figures.ratio("Memory draining 10,000,000", *peaks, "1,000,000", "MB", at_most=1.1)


async def eight_uploads(figures: Figures):
    request = rig.list_request(rig.addresses(MILLION))
    async with rig.mqd() as daemon:
        await daemon.stop()
        daemon.command = ["prlimit", f"--data={1 << 30}", *daemon.command]
        await daemon.start()
        uploads = (rig.post(daemon, request) for _ in range(8))
        statuses = [status for status, _ in await asyncio.gather(*uploads)]
        assert await daemon.counts() == {"queued": statuses.count(202) * MILLION}
        figures.value("Eight uploads of 1,000,000 under a 1 GB cap: accepted", statuses.count(202))
        figures.value(
            "Eight uploads: neither accepted nor told to retry", len(set(statuses) - {202, 503}), at_most=0
        )
        figures.value("Eight uploads: peak memory", daemon.peak_memory(), "MB", at_most=1024)
