"""The soak's hard half: troubled domains, loads on memory, relay outages and kills, all at the same time."""

import asyncio
import itertools
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import aiohttp

from bench import isolation, memory, rig
from bench.report import Figures
from tests.support.daemon import smtp
from tests.support.relay import DROP, STALL, Relay

_BETWEEN_KILLS = 25  # seconds
_BETWEEN_OUTAGES = 17
_OUTAGE = 3
_TROUBLES = {
    ("RCPT", "throttled.example"): "450 4.7.1 rate limit exceeded for this domain",
    ("RCPT", "crowded.example"): "421 4.7.0 too many concurrent connections to destination",
    ("RCPT", "slow.example"): STALL,
    ("DOT", "dropping.example"): DROP,
}
_LOADS = [load for load, _ in memory.LOADS.values() if load is not memory.waiting_for_relay]
_CUT_OFF = (aiohttp.ClientError, OSError, AssertionError, EOFError, RuntimeError)  # by a kill


class _Storm:
    def __init__(self, daemon, relay):
        self.daemon, self.relay = daemon, relay
        self.accepted, self.arrived, self.peaks = set(), Counter(), []
        self._numbers = itertools.count()

    async def send(self, recipients, **fields):
        with suppress(*_CUT_OFF):
            answer = await self.daemon.send(recipients, **fields)
            self.accepted.update(recipients)
            return answer["id"]
        return None

    async def reset(self):
        await self.send([f"reset{next(self._numbers)}@good.example"])
        await asyncio.sleep(0.05)

    async def troubled_mail(self):
        _, domain = random.choice(list(_TROUBLES))
        name = next(self._numbers)
        for number in range(30):
            await self.send([f"single{name}.{number}@{domain}"])
        listed = await self.send([f"{name}.{each}" for each in isolation.with_some_at(domain, 1000)])
        with suppress(*_CUT_OFF):
            await self.daemon.post("msg.pause", id=listed)
        await asyncio.sleep(5)
        with suppress(*_CUT_OFF):
            await self.daemon.post("msg.resume", all=True)

    async def heavy_load(self):
        with suppress(*_CUT_OFF):
            await random.choice([*_LOADS, memory.dense_html])(self.daemon)
        await asyncio.sleep(2)

    async def outage(self):
        await asyncio.sleep(_BETWEEN_OUTAGES)
        self.relay.stop()
        await asyncio.sleep(_OUTAGE)
        await self.relay.start()

    async def kill(self):
        await asyncio.sleep(_BETWEEN_KILLS)
        self.peaks.append(self.daemon.peak_memory())
        await self.daemon.stop(signal.SIGKILL)
        await self.daemon.start()

    async def collect(self):
        self.arrived.update(self.relay.recipients)
        for kept in (self.relay.mails, self.relay.stages, self.relay.transactions):
            kept.clear()
        await asyncio.sleep(0.2)


async def _repeat(step, until):
    while time.monotonic() < until:
        await step()


async def storm(figures: Figures, minutes=20):
    random.seed(0)
    relay, until = await Relay().start(), time.monotonic() + 60 * minutes
    relay.script = lambda stage, session: _TROUBLES.get((stage, (session.recipient or "").partition("@")[2]))
    sections = memory.servers() | {"retry": {"delays": ["1s", "2s"], "max_attempts": 1000, "probe": "1s"}}
    async with rig.mqd(**sections) as daemon:
        await rig.reconfigure(daemon, smtp(relay.port, timeout="30s"), **sections)
        work = _Storm(daemon, relay)
        steps = (work.reset, work.troubled_mail, work.heavy_load, work.outage, work.kill, work.collect)
        await asyncio.gather(*(_repeat(step, until) for step in steps))
        relay.behave()
        relay.resume()
        await daemon.post("msg.resume", all=True)
        draining = asyncio.create_task(rig.drained(daemon))
        while not draining.done():
            await work.collect()
        draining.result()
        await work.collect()
        work.peaks.append(daemon.peak_memory())
    relay.stop()
    figures.value(f"Storm: recipients accepted in {minutes:g} min", len(work.accepted))
    figures.value("Storm: kills", len(work.peaks) - 1)
    figures.value("Storm: accepted, but never relayed", len(work.accepted - work.arrived.keys()), at_most=0)
    figures.value("Storm: peak memory", max(work.peaks), "MB", at_most=500)
