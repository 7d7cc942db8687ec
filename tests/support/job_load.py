"""Puts and works jobs through both servers until the daemon dies, and then compares what is left."""

import asyncio
from contextlib import contextmanager, suppress

import aiohttp

from tests.support.beanstalk import Beanstalk


@contextmanager
def _until_it_dies():
    with suppress(aiohttp.ClientError, OSError, asyncio.IncompleteReadError):
        yield


class JobLoad:
    def __init__(self, mqd, port, names):
        self._mqd, self._port, self._names = mqd, port, names
        self._batches, self._acknowledged, self._deleting, self._deleted = [], set(), set(), set()

    def clients(self):
        return [self._put_singly(), self._put_batches(), self._work()]

    def _payload(self):
        return f"{next(self._names)}-" * 50

    async def _put_singly(self):
        with _until_it_dies():
            client = await Beanstalk.connect(self._port)
            for _ in range(2000):
                await client.put((payload := self._payload()).encode())
                self._acknowledged.add(payload)

    async def _put_batches(self):
        with _until_it_dies():
            for _ in range(50):
                self._batches.append(batch := {self._payload() for _ in range(40)})
                await self._mqd.post("job.put", queue="default", jobs=[{"payload": each} for each in batch])
                self._acknowledged |= batch

    async def _work(self):
        with _until_it_dies():
            client = await Beanstalk.connect(self._port)
            for _ in range(2000):
                if job := await client.reserve():
                    self._deleting.add(payload := job[1].decode())
                    assert await client.ask(f"delete {job[0]}") == "DELETED"
                    self._deleted.add(payload)

    async def check(self, audit):
        left = set()
        while jobs := (await self._mqd.post("job.reserve", queue="default", count=1000))["jobs"]:
            left |= {job["payload"] for job in jobs}
            await self._mqd.post(
                "job.delete", jobs=[{"id": job["id"], "token": job["token"]} for job in jobs]
            )
        seen = left | self._deleting
        audit.jobs_acknowledged += len(self._acknowledged)
        audit.jobs_lost += len(self._acknowledged - seen)
        audit.jobs_back_after_delete += len(left & self._deleted)
        audit.partly_stored_batches += sum(0 < len(batch & seen) < len(batch) for batch in self._batches)
        assert self._mqd.query("SELECT * FROM packs") == self._mqd.query("SELECT * FROM tubes") == []
