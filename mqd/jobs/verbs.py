"""What can be done with jobs, at any door."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.config.settings import Jobs as Settings
from mqd.jobs.holds import Hold, Holds
from mqd.jobs.ledger import Commit, Done, Ledger
from mqd.jobs.tube import Tube
from mqd.jobs.waiting import Waiting
from mqd.model.errors import TooLarge, Unavailable
from mqd.model.jobs import Job, JobState, NewJob
from mqd.model.states import Lane
from mqd.model.times import SECOND
from mqd.scheduler.flow import START
from mqd.services.disk_guard import RECORD_SIZE, DiskGuard
from mqd.services.periodic import PeriodicTask
from mqd.storage import jobs as stored
from mqd.storage.journal import Journal
from mqd.storage.writer import OnFailure

_STEP = 500
_BATCH_SIZE = 8 << 20


class Jobs:
    def __init__(self, journal: Journal, disk_guard: DiskGuard, settings: Settings, clock: Clock) -> None:
        self.ledger = Ledger(journal, clock)
        self.holds = Holds(self.ledger, settings, clock)
        self.waiting = Waiting(self.ledger, journal.writer, clock)
        self._writer = journal.writer
        self._disk_guard = disk_guard
        self._clock = clock
        self._closing = False
        self._promotion = PeriodicTask(clock, self._promote_due)
        self.ledger.on_delay = lambda moment: self._promotion.due_in(moment - clock.now())

    @property
    def max_size(self) -> int:
        return self.holds.settings.max_size

    async def load(self) -> None:
        await self.ledger.load()
        for job in self.ledger.claim(await self._writer.read(stored.reserved)):
            self.holds.resume(job, self.holds.by_token)

    def reconfigure(self, config: Config) -> None:
        self.holds.reconfigure(config.jobs)

    async def run(self) -> None:
        await self._promotion.run()

    def close(self) -> None:
        self.holds.close()

    def stop_waiting(self) -> None:
        self._closing = True
        for waiter in list(self.waiting.waiters):
            self.waiting.cancel(waiter)
            waiter.answer(None)

    def put(self, news: list[NewJob], done: Done, failed: OnFailure) -> None:
        """All or none. Afterwards each has its id, and a repeat of another's key has no pack."""
        size, now, name = 0, self._clock.now(), None
        for place, (job, payload) in enumerate(news, 1):
            if len(payload) > self.max_size:
                problem = f"a payload may have {self.max_size:,} bytes (jobs.max_size), not {len(payload):,}"
                raise TooLarge(problem + f" as job {place} of the batch has" * (len(news) > 1), "payload")
            if job.tube != name:
                self.ledger.check_room_for(name := job.tube)
            job.ready_at = now + job.delay if job.delay else job.priority
            size += len(payload) + RECORD_SIZE

        def added(*_: object) -> None:
            self.ledger.added([job for job, _ in news if job.pack])
            done()

        def write_after(waiting: asyncio.Future[None]) -> None:
            try:
                waiting.result()
            except Unavailable as refusal:
                failed(refusal)
            else:
                self._writer.submit(stored.add, news, added, failed)

        def wait_for_room() -> None:
            self._disk_guard.wait_for(Lane.BULK, size).add_done_callback(write_after)

        def first_write_failed(refusal: Unavailable) -> None:
            if self._disk_guard.has_run_out(Lane.BULK):
                wait_for_room()
            else:
                failed(refusal)

        if self._disk_guard.try_claim(Lane.BULK, size):
            self._writer.submit(stored.add, news, added, first_write_failed)
        else:
            wait_for_room()

    def take(self, job: Job, owner: dict[int, Hold]) -> None:
        """Reserve for a connection the job that `waiting` has just named."""
        self.holds.check_room()
        self.ledger.take(job)
        self.holds.begin(job, owner)

    async def reserve(
        self, names: Sequence[str], count: int, wait: int, is_there: Callable[[], bool]
    ) -> list[Job]:
        """Over HTTP. Waits for the first job only."""
        self.holds.check_room()
        ledger, waiting, commit = self.ledger, self.waiting, Commit()
        tubes, granted = list[Tube](), list[Job]()

        def take(job: Job | None) -> None:
            claimed: list[Job] = []
            size, job = 0, job if is_there() else None
            while job and len(claimed) < count and size < _BATCH_SIZE:
                ledger.take(job)
                claimed.append(job)
                size += job.size
                job = waiting.next_job(tubes)
            if claimed:
                granted.extend(self.holds.grant(claimed, commit))
            else:
                commit.done()

        waiter = None
        try:
            tubes.extend(ledger.use(name) for name in dict.fromkeys(names))
            first = waiting.next_job(tubes)
            if first or self._closing or not (wait or waiting.expects_a_job(tubes)):
                take(first)
            else:
                waiter = waiting.wait(tubes, self._clock.now() + wait, take)
            await commit.wait()
        finally:
            if waiter:
                waiting.cancel(waiter)
            for tube in tubes:
                ledger.leave(tube)
        if granted and not is_there():
            for hold in filter(None, [self.holds.by_id.get(job.id) for job in granted]):
                self.holds.give_back(hold)
            return []
        return granted

    async def reserve_by_id(self, job_id: int, owner: dict[int, Hold]) -> Job | None:
        """In whichever state it is, unless somebody has it."""
        self.holds.check_room()
        if not (claimed := await self._claim([job_id])):
            return None
        job = replace(claimed[0], ready_at=claimed[0].priority, is_reserved=True)
        await self._save(claimed, [job])
        self.holds.begin(job, owner)
        return job

    async def delete(self, ids: list[int]) -> set[int]:
        """Those that nobody has reserved."""
        if claimed := await self._claim(ids):
            await self._delete(claimed)
        return {job.id for job in claimed}

    async def kick_by_id(self, job_id: int) -> bool:
        claimed = await self._claim([job_id])
        if claimed and claimed[0].state is JobState.READY:
            self.ledger.unclaim(claimed)
            return False
        return bool(await self._kick(claimed))

    async def kick(self, name: str, state: JobState, most: int) -> int:
        """Make buried or delayed jobs ready, oldest first."""
        tube = self.ledger.tubes.get(name)
        there = (tube.buried if state is JobState.BURIED else tube.delayed) if tube else 0
        return sum(
            [await self._kick(claimed) async for claimed in self._in_steps(name, state, min(most, there))]
        )

    async def clear(self, name: str, states: Sequence[JobState]) -> int:
        """Delete the jobs that are there now, but none that is reserved."""
        last, deleted = await self._writer.read(stored.last_id), 0
        for state in sorted(states, key=lambda state: state is JobState.READY):  # the others may become so
            tube = self.ledger.tubes.get(name)
            async for claimed in self._in_steps(name, state, tube.size if tube else 0):
                self.ledger.unclaim([job for job in claimed if job.id > last])
                if old := [job for job in claimed if job.id <= last]:
                    await self._delete(old)
                    deleted += len(old)
        return deleted

    async def pause(self, name: str, span: int | None) -> None:
        """0 lifts a pause, and None makes one that lasts until then."""
        tube = self.ledger.use(name)
        until = self._clock.now() + span if span else None
        try:
            await self._writer.ask(
                stored.set_pauses, (name, span, until), lambda *_: self.ledger.set_pause(tube, span, until)
            )
            tube.pauses += 1
        finally:
            self.ledger.leave(tube)

    async def find(self, job_id: int) -> Job | None:
        if hold := self.holds.by_id.get(job_id):
            return hold.job
        found = await self._writer.read(stored.find, [job_id])
        return self._as_held(found[0]) if found else None

    async def peek(self, name: str, state: JobState, count: int = 1) -> list[Job]:
        """The jobs that are next in that state."""
        if state is JobState.RESERVED:
            return sorted(hold.job for hold in self.holds.by_id.values() if hold.job.tube == name)[:count]
        found: list[Job] = []
        after, step = START, count
        while len(found) < count and (
            jobs := await self._writer.read(stored.following, name, state, after, step)
        ):
            found += [job for job in jobs if job.id not in self.holds.by_id]
            after, step = (jobs[-1].ready_at, jobs[-1].id), _STEP
        return found[:count]

    def time_left(self, job: Job) -> int:
        """Until its delay or its reservation ends."""
        hold = self.holds.by_id.get(job.id)
        end = hold.until if hold else job.ready_at if job.state is JobState.DELAYED else 0
        return max(0, end - self._clock.now())

    def status(self) -> list[dict[str, Any]]:
        """Those that need a look come first."""
        tubes = sorted(self.ledger.tubes.values(), key=lambda tube: (-tube.buried, -tube.size, tube.name))
        return [
            {"name": tube.name}
            | {state.value: getattr(tube, state) for state in JobState}
            | {"paused": tube.pause != 0, "waiting_workers": len(tube.waiters)}
            for tube in tubes
            if tube.size or tube.waiters or tube.puts or tube.pause != 0
        ]

    def totals(self) -> dict[str, int]:
        """The jobs in each state, and what has happened since the start."""
        tubes = self.ledger.tubes.values()
        counts = {state.value: sum(getattr(tube, state) for tube in tubes) for state in JobState}
        return counts | {
            "put": self.ledger.puts,
            "deleted": self.ledger.deletes,
            "timed_out": self.holds.timeouts,
        }

    def _as_held(self, job: Job) -> Job:
        hold = self.holds.by_id.get(job.id)
        return hold.job if hold else job

    async def _claim_from(self, read: Callable[..., list[Job]], *args: Any) -> tuple[list[Job], list[Job]]:
        """What was read, and those of them that are now ours."""
        claimed: list[Job] = []
        found = await self._writer.read(
            read, *args, then=lambda jobs: claimed.extend(self.ledger.claim(jobs))
        )
        return found, claimed

    async def _claim(self, ids: list[int]) -> list[Job]:
        """Waits out a change that is being committed."""
        claimed: list[Job] = []
        while ids := [each for each in ids if each not in self.holds.by_id]:
            found, ours = await self._claim_from(stored.find, ids)
            claimed += ours
            ids = list({job.id for job in found} - {job.id for job in ours})
            if ids and self._writer.stuck:
                self.ledger.unclaim(claimed)
                raise Unavailable(f"cannot write to the journal: {self._writer.error}")
        return claimed

    async def _in_steps(self, name: str, state: JobState, most: int) -> AsyncIterator[list[Job]]:
        after = START
        while most > 0:
            found, claimed = await self._claim_from(stored.following, name, state, after, min(most, _STEP))
            if not found:
                return
            after, most = (found[-1].ready_at, found[-1].id), most - len(claimed)
            yield claimed

    async def _save(self, claimed: list[Job], changed: list[Job]) -> None:
        commit = Commit()
        self.ledger.save(claimed, changed, commit.done, commit.failed)
        await commit.wait()

    async def _delete(self, claimed: list[Job]) -> None:
        commit = Commit()
        self.ledger.delete(claimed, commit.done)
        await commit.wait()

    async def _kick(self, claimed: list[Job]) -> int:
        ready = [
            replace(
                job,
                ready_at=job.priority,
                kicks=job.kicks + 1,
                attempts=0 if job.state is JobState.BURIED else job.attempts,
            )
            for job in claimed
        ]
        if ready:
            await self._save(claimed, ready)
        return len(ready)

    async def _promote_due(self) -> int | None:
        """Make ready the jobs whose delay is over."""
        while True:
            found, claimed = await self._claim_from(stored.due, self._clock.now(), _STEP)
            if claimed:
                ready = [replace(job, ready_at=job.priority) for job in claimed]
                await self._save(claimed, ready)
            if len(found) < _STEP or not claimed:
                break
        if found and not claimed:  # another verb has them for now
            return SECOND // 10
        moment = await self._writer.read(stored.next_due)
        return None if moment is None else moment - self._clock.now()
