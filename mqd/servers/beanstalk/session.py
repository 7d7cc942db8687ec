"""Translates each beanstalkd command into a call on `mqd.jobs`.

A session owns what the protocol ties to a connection: the tube that it uses, the tubes that it watches, and
the jobs that it has reserved. Those jobs are given back when the connection ends. INSERTED is sent only after
the job has been committed.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from mqd.jobs.operations import Jobs
from mqd.jobs.reservations import Reservation
from mqd.jobs.tube import Tube, Waiter
from mqd.model.errors import Unavailable
from mqd.model.jobs import DEFAULT_TUBE, Job, JobState
from mqd.model.times import SECOND
from mqd.servers.beanstalk import grammar, reports
from mqd.servers.beanstalk.connection import TRY_LATER, Connection
from mqd.servers.beanstalk.reports import Tally
from mqd.servers.descriptors.budget import Slot
from mqd.servers.spool import SpoolSpace
from mqd.services.incidents import Incidents
from mqd.services.memory_budget import MemoryBudget

_NOT_FOUND = b"NOT_FOUND\r\n"
_SAFETY_MARGIN = SECOND


class Session(Connection):
    def __init__(
        self,
        jobs: Jobs,
        tally: Tally,
        sessions: set["Session"],
        slot: Slot,
        spools: SpoolSpace,
        memory: MemoryBudget,
        incidents: Incidents,
    ) -> None:
        super().__init__(slot, spools, memory, incidents)
        self.is_stopping = False
        self._jobs = jobs
        self._clock = spools.clock
        self._tally = tally
        self._sessions = sessions
        self._used: Tube
        self._watched: list[Tube] = []
        self._held: dict[int, Reservation] = {}
        self._waiter: Waiter | None = None
        self._roles: set[str] = set()
        slot.is_busy = lambda: self.is_busy or bool(self._held)  # waiting for a job is a running command

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._sessions.add(self)
        self._tally.connections += 1
        self._take_role("connections")
        self._used = self._join(DEFAULT_TUBE, self._tally.using)
        self._watch(DEFAULT_TUBE)

    def eof_received(self) -> bool:
        if self._waiter:  # it has probably gone, and a job that it is given would spend an attempt
            self.has_ended = True
            self._jobs.waiting.time_out(self._waiter)
        return super().eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._sessions.discard(self)
        self._tally.current.subtract(self._roles)
        self._stop_waiting()
        self._give_back_reserved()
        self._leave(self._used, self._tally.using)
        for tube in self._watched:
            self._leave(tube, self._tally.watching)

    def stop(self) -> None:
        """A change that is being committed still gets its reply."""
        self.is_stopping = True
        if self._waiter or not self.is_busy:
            self._stop_waiting()
            self.transport.close()

    def finish(self, reply: bytes) -> None:
        super().finish(reply)
        if self.is_stopping:
            self.transport.close()

    def run(self, command: str, arguments: list[Any]) -> bytes | None:
        self._tally.commands[command] += 1
        return _HANDLERS[command](self, *arguments)

    def _put(self, priority: int, delay: int, ttr: int, size: int) -> bytes:
        if size > self._jobs.max_size:
            return self.skip_body(size, b"JOB_TOO_BIG\r\n")
        self._take_role("producers")
        job = Job(0, 0, 0, self._used.name, priority, delay * SECOND, (ttr or 1) * SECOND, self._clock.wall())
        return self.read_body(size, partial(self._store, job))

    def _store(self, job: Job, payload: bytes) -> None:
        self._jobs.put([(job, payload)], lambda: self.finish(b"INSERTED %d\r\n" % job.id), self._refuse)

    def _refuse(self, _: Unavailable) -> None:
        self.finish(TRY_LATER)

    def _use(self, name: str) -> bytes:
        old, self._used = self._used, self._join(name, self._tally.using)
        self._leave(old, self._tally.using)
        return self._list_tube_used()

    def _watch(self, name: str) -> bytes:
        if self._jobs.ledger.tubes.get(name) not in self._watched:
            self._watched.append(self._join(name, self._tally.watching))
        return b"WATCHING %d\r\n" % len(self._watched)

    def _ignore(self, name: str) -> bytes:
        if (tube := self._jobs.ledger.tubes.get(name)) and tube in self._watched:
            if len(self._watched) == 1:
                return b"NOT_IGNORED\r\n"
            # The last tube takes its place, because beanstalkd lists them in that order.
            self._watched[self._watched.index(tube)] = self._watched[-1]
            self._watched.pop()
            self._leave(tube, self._tally.watching)
        return b"WATCHING %d\r\n" % len(self._watched)

    def _reserve(self, seconds: int = -1) -> bytes | None:
        self._take_role("workers")
        waiting = self._jobs.waiting
        if job := waiting.next_job(self._watched):
            return self._take(job)
        now = self._clock.now()
        until = now if self.has_ended else now + seconds * SECOND if 0 <= seconds < 1 << 31 else None
        otherwise = b"TIMED_OUT\r\n"
        if self._held:
            warning_at = min(reservation.until for reservation in self._held.values()) - _SAFETY_MARGIN
            if until is None or warning_at <= until:
                until, otherwise = warning_at, b"DEADLINE_SOON\r\n"
        if until is not None and until <= now and not waiting.expects_a_job(self._watched):
            return otherwise
        self._waiter = waiting.wait(self._watched, until, partial(self._waited, otherwise))
        return None

    _reserve_with_timeout = _reserve

    def _waited(self, otherwise: bytes, job: Job | None) -> None:
        self._waiter = None
        try:
            self.finish(self._take(job) if job else b"TIMED_OUT\r\n" if self.has_ended else otherwise)
        except Exception as error:  # this runs for another client's put, which must not fail for it
            self.finish(self.failure(error))

    def _take(self, job: Job) -> bytes:
        self._jobs.take(job, self._held)
        return self._with_payload(b"RESERVED", job)

    def _reserve_job(self, job_id: int) -> None:
        async def reserve() -> bytes:
            job = await self._jobs.reserve_by_id(job_id, self._held)
            reply = self._with_payload(b"RESERVED", job)
            if self not in self._sessions:
                self._give_back_reserved()
            return reply

        self._take_role("workers")
        self.later(reserve())

    def _delete(self, job_id: int) -> None:
        async def unreserved() -> bytes:
            return b"DELETED\r\n" if await self._jobs.delete([job_id]) else _NOT_FOUND

        if reservation := self._held.get(job_id):
            self._jobs.reservations.delete(reservation, partial(self.finish, b"DELETED\r\n"))
        else:
            self.later(unreserved())

    def _release(self, job_id: int, priority: int, delay: int) -> bytes | None:
        def done() -> None:
            self.finish(b"BURIED\r\n" if job.state is JobState.BURIED else b"RELEASED\r\n")

        if not (reservation := self._held.get(job_id)):
            return _NOT_FOUND
        job = self._jobs.reservations.release(reservation, priority, delay * SECOND, None, done)
        return None

    def _bury(self, job_id: int, priority: int) -> bytes | None:
        if not (reservation := self._held.get(job_id)):
            return _NOT_FOUND
        self._jobs.reservations.bury(reservation, priority, None, partial(self.finish, b"BURIED\r\n"))
        return None

    def _touch(self, job_id: int) -> bytes:
        if not (reservation := self._held.get(job_id)):
            return _NOT_FOUND
        self._jobs.reservations.touch(reservation)
        return b"TOUCHED\r\n"

    def _peek(self, job_id: int) -> None:
        async def peek() -> bytes:
            return self._with_payload(b"FOUND", await self._jobs.find(job_id))

        self.later(peek())

    def _peek_ready(self, state: JobState = JobState.READY) -> None:
        async def peek() -> bytes:
            found = await self._jobs.peek(self._used.name, state)
            return self._with_payload(b"FOUND", found[0] if found else None)

        self.later(peek())

    def _peek_delayed(self) -> None:
        self._peek_ready(JobState.DELAYED)

    def _peek_buried(self) -> None:
        self._peek_ready(JobState.BURIED)

    def _kick(self, most: int) -> None:
        async def kick() -> bytes:
            state = JobState.BURIED if self._used.buried else JobState.DELAYED
            return b"KICKED %d\r\n" % await self._jobs.kick(self._used.name, state, most % (1 << 32))

        self.later(kick())

    def _kick_job(self, job_id: int) -> None:
        async def kick() -> bytes:
            return b"KICKED\r\n" if await self._jobs.kick_by_id(job_id) else _NOT_FOUND

        self.later(kick())

    def _pause_tube(self, name: str, seconds: int) -> bytes | None:
        async def pause() -> bytes:
            await self._jobs.pause(name, seconds * SECOND)
            return b"PAUSED\r\n"

        if not (tube := self._jobs.ledger.tubes.get(name)):
            return _NOT_FOUND
        if tube.pause is None:  # only the operator ends the operator's pause
            return b"PAUSED\r\n"
        self.later(pause())
        return None

    def _stats_job(self, job_id: int) -> None:
        async def report() -> bytes:
            job = await self._jobs.find(job_id)
            return reports.of_job(job, self._jobs.time_left(job), self._clock) if job else _NOT_FOUND

        self.later(report())

    def _stats_tube(self, name: str) -> bytes:
        tube = self._jobs.ledger.tubes.get(name)
        return reports.of_tube(tube, self._tally, self._clock) if tube else _NOT_FOUND

    def _stats(self) -> bytes:
        return reports.of_server(self._jobs, self._tally, self._clock)

    def _list_tubes(self) -> bytes:
        return reports.of_names(self._jobs.ledger.tubes.values())

    def _list_tubes_watched(self) -> bytes:
        return reports.of_names(self._watched)

    def _list_tube_used(self) -> bytes:
        return b"USING %b\r\n" % self._used.name.encode()

    def _quit(self) -> bytes:
        self.transport.close()
        return b""

    def _with_payload(self, word: bytes, job: Job | None) -> bytes:
        if job is None or (payload := self._jobs.ledger.payload(job)) is None:
            return _NOT_FOUND
        return b"%b %d %d\r\n%b\r\n" % (word, job.id, job.size, payload)

    def _take_role(self, role: str) -> None:
        if role not in self._roles:
            self._roles.add(role)
            self._tally.current[role] += 1

    def _join(self, name: str, counts: dict[str, int]) -> Tube:
        tube = self._jobs.ledger.use(name)
        counts[name] = counts.get(name, 0) + 1
        return tube

    def _leave(self, tube: Tube, counts: dict[str, int]) -> None:
        counts[tube.name] -= 1
        if not counts[tube.name]:
            del counts[tube.name]
        self._jobs.ledger.leave(tube)

    def _stop_waiting(self) -> None:
        if self._waiter:
            self._jobs.waiting.cancel(self._waiter)
            self._waiter = None

    def _give_back_reserved(self) -> None:
        reservations = self._jobs.reservations
        for reservation in list(self._held.values()):
            reservations.end(reservation) if self.is_stopping else reservations.abandon(reservation)


_HANDLERS: dict[str, Callable[..., bytes | None]] = {
    name: getattr(Session, "_" + name.replace("-", "_")) for name in grammar.COMMANDS
}
