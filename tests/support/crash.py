"""Kills the real daemon at random moments under load, and audits every recipient and job afterwards."""

import asyncio
import itertools
import random
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from tests.support.daemon import Process, free_port, people, smtp, until
from tests.support.job_load import JobLoad
from tests.support.relay import Relay

CONNECTIONS = 4
CLIENTS = 6


@dataclass
class Audit:
    acknowledged: int = 0
    lost: int = 0
    partly_sent_requests: int = 0
    most_repeats: int = 0  # after one stop
    changed_message_ids: int = 0
    miscounted_rounds: int = 0
    jobs_acknowledged: int = 0
    jobs_lost: int = 0
    jobs_back_after_delete: int = 0
    partly_stored_batches: int = 0


async def _load(mqd, rng, names, requests, sizes):
    with suppress(aiohttp.ClientError):
        for _ in range(2000):
            recipients = people(rng.choice(sizes), f"r{next(names)}-")
            requests.append(request := [recipients, False])
            await mqd.send(recipients)
            request[1] = True
            await asyncio.sleep(len(recipients) / 50_000)  # or one round would take minutes to drain


async def crash_rounds(folder, rounds, seed, how=signal.SIGKILL):
    rng, names, audit = random.Random(seed), itertools.count(), Audit()
    relay = await Relay().start()
    server = {"listen": f"127.0.0.1:{(port := free_port())}"}
    mqd = await Process(folder, smtp(relay.port, connections=CONNECTIONS), beanstalk=server).start()
    total = 0
    try:
        for _ in range(rounds):
            requests = []
            sizes = [[1, 1, 1, 3]] * (CLIENTS - 1) + [[150, 700, 5000]]
            load = [asyncio.create_task(_load(mqd, rng, names, requests, each)) for each in sizes]
            jobs = JobLoad(mqd, port, names)
            load += [asyncio.create_task(each) for each in jobs.clients()]
            await asyncio.sleep(rng.uniform(0.02, 0.25))
            mqd.process.send_signal(how)
            await asyncio.gather(*load)
            await mqd.stop(signal.SIGKILL if how == signal.SIGKILL else signal.SIGTERM)
            await mqd.start()
            await jobs.check(audit)

            async def drained():
                return set(await mqd.counts()) <= {"sent"}

            await until(drained, 120)
            copies = Counter(relay.recipients)
            total += len(copies)
            for recipients, acknowledged in requests:
                missing = sum(recipient not in copies for recipient in recipients)
                audit.acknowledged += acknowledged * len(recipients)
                audit.lost += acknowledged * missing
                audit.partly_sent_requests += 0 < missing < len(recipients)
            audit.most_repeats = max(audit.most_repeats, len(relay.mails) - len(copies))
            audit.changed_message_ids += len({mail.message_id for mail in relay.mails}) - len(copies)
            audit.miscounted_rounds += (await mqd.counts()).get("sent", 0) != total
            relay.mails.clear()
            relay.stages.clear()
        await until(lambda: mqd.query("SELECT count(*) FROM chunks") == [(0,)])
        assert mqd.query("PRAGMA integrity_check") == [("ok",)]
    finally:
        await mqd.stop()
        relay.stop()
    return audit
