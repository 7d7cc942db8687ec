"""How long a password reset and the rest of a list wait for troubled mail, and what many lists cost."""

import asyncio
import signal
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from bench import memory, rig, usage
from bench.backlog import side_by_side, start_up
from bench.report import Figures
from tests.support.daemon import free_port, people

_RESETS = 8
_BETWEEN_RESETS = 0.35  # seconds
_LIST = 50_000
_RESET = {"subject": "Reset for {{ email }}", "body": "Your code is {{ code }}.", "vars": {"code": "1"}}


@asynccontextmanager
async def _troubled_sink(count=0):
    """Gives its port, and a function that waits for the next moment that it reports."""
    port = free_port()
    command = [sys.executable, "-m", "bench.troubled_sink", port, count]
    async with rig.child(*command, port=port, stdout=asyncio.subprocess.PIPE) as process:

        async def next_moment():
            return float(await asyncio.wait_for(process.stdout.readline(), rig.TIME_LIMIT))

        yield port, next_moment


def with_some_at(domain, count=_LIST):
    """Every fiftieth address is at `domain`."""
    return [each if n % 50 else f"user{n}@{domain}" for n, each in enumerate(rig.addresses(count), 1)]


def many_parts():
    """A bulk mail of 10,000 8-bit parts, which must be re-encoded for a relay without 8BITMIME."""
    part = (
        "--b\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit\r\n\r\nGrüße\r\n"
    )
    head = "From: app@example.com\r\nSubject: Parts\r\nPrecedence: bulk\r\nMIME-Version: 1.0\r\n"
    return f"{head}Content-Type: multipart/mixed; boundary=b\r\n\r\n{part * 10_000}--b--\r\n".encode()


async def _in_parallel(clients, items, work):
    waiting = iter(items)

    async def client():
        for item in waiting:
            await work(item)

    await asyncio.gather(*(client() for _ in range(clients)))


@asynccontextmanager
async def _meanwhile(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


# Each case is a block, during which the resets are sent. `other` is another app's key.


@asynccontextmanager
async def _singles(domain, daemon, other):
    for number in range(30):
        await daemon.send(f"user{number}@{domain}")
    yield


@asynccontextmanager
async def _slow_list(daemon, other):
    await rig.post_list(daemon, rig.list_request(with_some_at("slow.example")))
    yield


@asynccontextmanager
async def _pauses(daemon, other):
    ids = []

    async def queue(address):
        ids.append((await daemon.send(address))["id"])

    await daemon.post("relay.pause")
    await _in_parallel(32, people(4000), queue)
    await _in_parallel(32, ids[:3900], lambda each: daemon.post("msg.pause", id=each))

    async def pause_again():
        await _in_parallel(32, ids * 5, lambda each: daemon.post("msg.pause", id=each))

    async with _meanwhile(pause_again()):
        await daemon.post("relay.resume")
        yield


@asynccontextmanager
async def _dense_html(daemon, other):
    async with _meanwhile(memory.dense_html(daemon, key=other)):
        await asyncio.sleep(0.3)
        yield


@asynccontextmanager
async def _re_encoding(daemon, other):
    for address in people(3, "parts"):
        await daemon.send_raw(many_parts(), recipient=address)
    yield


@asynccontextmanager
async def _trickle(daemon, other):
    async with memory.trickling_upload(daemon, other):
        yield


CASES = {
    "4,000 single mails are paused": _pauses,
    "another key trickles an upload of 255 MB": _trickle,
    "30 mails to a throttled domain": partial(_singles, "throttled.example"),
    "30 mails to a domain with too many connections": partial(_singles, "crowded.example"),
    "30 mails to a domain that hangs up": partial(_singles, "dropping.example"),
    "30 mails to a domain that takes 30 s": partial(_singles, "slow.example"),
    "a list with 2% at a domain that takes 30 s": _slow_list,
    "mails of 10,000 parts are re-encoded": _re_encoding,
    "another key posts seven mails of 4 MB of HTML": _dense_html,
}


async def _slowest_reset(cases):
    """From its request until the relay has it. Every other one has 100 KB."""
    async with _troubled_sink() as (port, next_moment), rig.mqd(port) as daemon, AsyncExitStack() as stack:
        other = (await daemon.post("key.create", name="other"))["key"]
        for case in cases:
            await stack.enter_async_context(case(daemon, other))
        waits = []
        for number in range(_RESETS):
            mail = _RESET | {"body": _RESET["body"] + rig.text(100 << 10) * (number % 2)}
            began = time.monotonic()
            await daemon.send(f"reset{number}@good.example", **mail)
            waits.append(await next_moment() - began)
            await asyncio.sleep(_BETWEEN_RESETS)
        await stack.aclose()
        await daemon.stop(signal.SIGKILL)  # or it would wait for the slow domain
        return max(waits)


async def resets(figures: Figures):
    for name, cases in [*((name, [case]) for name, case in CASES.items()), ("all at once", CASES.values())]:
        figures.value(f"The slowest of {_RESETS} resets: {name}", await _slowest_reset(cases), "s", at_most=1)


async def _time_for_the_rest(domain):
    request = rig.list_request(with_some_at(domain))
    async with _troubled_sink(_LIST * 49 // 50) as (port, next_moment), rig.mqd(port) as daemon:
        began = time.monotonic()
        await rig.post_list(daemon, request)
        took = await next_moment() - began
        await daemon.stop(signal.SIGKILL)
        return took


async def troubled_list(figures: Figures):
    usual = await _time_for_the_rest("good.example")
    for kind in ("slow", "throttled", "crowded", "dropping"):
        took = await _time_for_the_rest(f"{kind}.example")
        figures.ratio(f"98% of a list, with 2% at a {kind} domain", took, usual, "usual", "s", at_most=1.5)


async def _waiting_lists(figures, name, keys, lists, size):
    async with rig.mqd() as daemon, rig.mqd() as empty:
        secrets = [(await daemon.post("key.create", name=f"app{number}"))["key"] for number in range(keys)]
        recipients = people(size)
        await _in_parallel(16, range(lists), lambda n: daemon.send(recipients, key=secrets[n % keys]))
        times = await side_by_side(start_up, (daemon, empty), 5)
        await asyncio.sleep(20)
        figures.value(f"{name}: memory after a restart", usage.memory(daemon), "MB", at_most=100)
        figures.ratio(f"{name}: start-up", *times, "empty", "s", at_most=1.1)


async def many_lists(figures: Figures):
    await _waiting_lists(figures, "2,000 keys, each with a list of 600", 2000, 2000, 600)
    await _waiting_lists(figures, "100,000 lists of 101", 1, 100_000, 101)
