"""Jobs in workers' hands, and the ways in which a reservation ends.

One that belongs to a connection is in memory only, as both end with the daemon. One over HTTP is journalled
with a token, and gets a fresh term after a restart.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from mqd.clock import Alarm, Clock
from mqd.config.settings import Jobs as Settings
from mqd.jobs.ledger import Commit, Done, Ledger
from mqd.model.errors import Unavailable
from mqd.model.jobs import BURIED, Job
from mqd.model.times import HOUR

MOST_HELD = 100_000
_LONGEST_BACKOFF = HOUR
_LOOKED_AT_IN_A_MILLISECOND = 200  # so that looking for overdue ones takes a small share of the time


@dataclass(slots=True)
class Hold:
    job: Job
    owner: dict[int, "Hold"]  # all that its connection holds
    until: int


class Holds:
    def __init__(self, ledger: Ledger, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.by_id: dict[int, Hold] = {}
        self.by_token: dict[int, Hold] = {}  # the owner of those over HTTP
        self.timeouts = 0
        self._ledger = ledger
        self._clock = clock
        self._alarm = Alarm(clock, self._end_overdue)  # a timer for each would cost a tenth of its time
        self._last_burial = 0

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings

    def check_room(self) -> None:
        if len(self.by_id) >= MOST_HELD:
            raise Unavailable(f"{MOST_HELD:,} jobs are reserved already; delete or release some")

    def begin(self, job: Job, owner: dict[int, Hold]) -> None:
        """For a job that is claimed, and stored as ready. It spends an attempt."""
        job.attempts += 1
        job.reserves += 1
        self.resume(job, owner)

    def resume(self, job: Job, owner: dict[int, Hold]) -> None:
        if not job.is_reserved:
            tube = self._ledger.tubes[job.tube]
            tube.count(job, -1)
            job.is_reserved = True
            tube.reserved += 1
        until = self._clock.now() + job.ttr
        self._alarm.ring_by(until)
        self.by_id[job.id] = owner[job.id] = Hold(job, owner, until)

    def grant(self, claimed: Sequence[Job], commit: Commit) -> list[Job]:
        """Reserve over HTTP. The term starts with the commit."""
        jobs = [
            replace(
                job,
                attempts=job.attempts + 1,
                reserves=job.reserves + 1,
                token=secrets.token_hex(8),
                is_reserved=True,
            )
            for job in claimed
        ]

        def committed() -> None:
            for job in jobs:
                self.resume(job, self.by_token)
            commit.done()

        self._ledger.save(claimed, jobs, committed, commit.failed)
        return jobs

    def touch(self, hold: Hold) -> None:
        hold.until = self._clock.now() + hold.job.ttr

    def end(self, hold: Hold) -> Job:
        """The job stays claimed, to be saved or deleted."""
        del self.by_id[hold.job.id], hold.owner[hold.job.id]
        return hold.job

    def delete(self, hold: Hold, done: Done) -> None:
        self._ledger.delete([self.end(hold)], done)

    def release(
        self, hold: Hold, priority: int | None, delay: int | None, error: str | None, done: Done
    ) -> Job:
        """With no delay given, it is the job's own, doubled for each earlier attempt."""
        job = self._freed(hold.job, priority, error)
        job.releases += 1
        if delay is None:
            first = self.settings.retry_delay if job.retry_delay is None else job.retry_delay
            delay = max(first, min(first << min(max(job.attempts - 1, 0), 30), _LONGEST_BACKOFF))
        job.delay = delay
        if delay:
            job.ready_at = self._clock.now() + delay
        self._ledger.save([self.end(hold)], [self._buried_if_spent(job, hold)], done)
        return job

    def bury(self, hold: Hold, priority: int | None, error: str | None, done: Done) -> None:
        self._ledger.save([self.end(hold)], [self._buried(self._freed(hold.job, priority, error))], done)

    def abandon(self, hold: Hold) -> None:
        """Its worker has gone, or its time has run out."""
        tube = self._ledger.tubes[hold.job.tube]
        tube.returning += 1

        def committed() -> None:
            tube.returning -= 1
            self._ledger.on_change(tube)

        job = self._buried_if_spent(self._freed(hold.job, None, None), hold)
        self._ledger.save([self.end(hold)], [job], committed)

    def give_back(self, hold: Hold) -> None:
        """Its worker never had it, so it spends no attempt."""
        hold.job.attempts -= 1
        hold.job.reserves -= 1
        self.abandon(hold)

    def close(self) -> None:
        """The daemon is stopping, which is no job's fault."""
        self._alarm.cancel()
        for hold in list(self.by_id.values()):
            self.end(hold)

    def _end_overdue(self) -> None:
        now = self._clock.now()
        for hold in [hold for hold in self.by_id.values() if hold.until <= now]:
            hold.job.timeouts += 1
            hold.job.error = "its time to run ran out"
            self.timeouts += 1
            self.abandon(hold)
        if self.by_id:
            soonest = min(hold.until for hold in self.by_id.values())
            self._alarm.ring_by(max(soonest, now + len(self.by_id) // _LOOKED_AT_IN_A_MILLISECOND))

    def _freed(self, job: Job, priority: int | None, error: str | None) -> Job:
        priority = job.priority if priority is None else priority
        return replace(
            job, ready_at=priority, priority=priority, error=error or job.error, token=None, is_reserved=False
        )

    def _buried_if_spent(self, job: Job, hold: Hold) -> Job:
        # beanstalkd has no limit, and its clients count attempts themselves.
        most = job.max_attempts or (hold.job.token and self.settings.max_attempts)
        return self._buried(job) if most and job.attempts >= most else job

    def _buried(self, job: Job) -> Job:
        self._last_burial = job.ready_at = max(self._last_burial + 1, BURIED + 1000 * self._clock.now())
        job.buries += 1
        return job
