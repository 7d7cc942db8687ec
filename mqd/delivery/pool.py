"""The worker loop, and a pool of workers for one relay, each with one connection."""

import asyncio
import math

from mqd.clock import Alarm, Clock
from mqd.delivery.interface import Session, Source, Transport
from mqd.model.errors import Unavailable
from mqd.model.records import Lease
from mqd.model.states import Blame, Outcome
from mqd.model.times import SECOND
from mqd.shortage import is_shortage

STOP_GRACE = 20 * SECOND
IDLE_TIMEOUT = 30 * SECOND

# A crash repeats the mails whose outcomes were not committed. No connection has more of those than this.
MAX_UNCOMMITTED = 2

# A mail that rides behind another is given back if the relay takes longer than this over the first.
_LONGEST_RIDE = 2 * SECOND


class _Worker:
    def __init__(self) -> None:
        self.session: Session | None = None
        self.task: asyncio.Task[None] | None = None
        self.uncommitted = 0
        self.since = 0  # when it became idle, or began to send
        self.following: Lease | None = None
        self.waiter: asyncio.Future[Lease | None] | None = None
        self.gate: asyncio.Future[None] | None = None

    def committed(self) -> None:
        self.uncommitted -= 1
        self.open_gate()

    def open_gate(self) -> None:
        gate, self.gate = self.gate, None
        if gate and not gate.done():
            gate.set_result(None)

    def wake(self, lease: Lease | None) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(lease)


class Pool:
    def __init__(self, source: Source, transport: Transport, clock: Clock) -> None:
        self._source = source
        self._transport = transport
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._tasks = asyncio.TaskGroup()
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []  # longest idle first
        self._connecting = 0
        self._limit = 1
        self._stopping = asyncio.Event()
        self._idle_alarm = Alarm(clock, self._close_idle)
        self._ride_alarm = Alarm(clock, self._end_long_rides)
        self._prompt = True  # whether the relay answered the last mail quickly
        self._stop_alarm = Alarm(clock, self._abort)

    @property
    def connections(self) -> int:
        return len(self._workers) - self._connecting

    def is_connected(self) -> bool:
        return any(worker.session and worker.session.usable for worker in self._workers)

    async def run(self) -> None:
        """Returns after `stop`, once the last connection has closed."""
        try:
            async with self._tasks:
                self._source.listen(self._nudge)
                self._nudge()
                await self._stopping.wait()
        finally:
            self._stopping.set()
            self._source.close()
            self._idle_alarm.cancel()
            self._ride_alarm.cancel()
            self._stop_alarm.cancel()

    def stop(self, grace: int) -> None:
        """Take no more mail, and give what is on the wire `grace` to finish."""
        self._stopping.set()
        self._stop_alarm.ring_by(self._clock.now() + grace)
        while self._idle:
            self._dismiss(self._idle.pop())
        for worker in self._workers:
            if worker.session is None and worker.task:
                worker.task.cancel()

    def _nudge(self) -> None:
        if self._stopping.is_set():
            return
        source, idle = self._source, self._idle
        self._limit = source.connection_limit()
        while idle and len(self._workers) > self._limit:
            self._dismiss(idle.pop(0))
        while idle:
            worker = idle[-1]
            if not (worker.session and self._takes_more(worker.session)):
                self._dismiss(idle.pop())
            elif lease := source.lease(worker.session.abilities):
                worker.session.mails_left -= 1
                idle.pop().wake(lease)
            else:
                return
        # At most double at a time, so that a wrong password costs one login.
        while (
            len(self._workers) < self._limit
            and self._connecting < max(1, self.connections)
            and source.wants_connection(len(self._workers))
        ):
            worker = _Worker()
            self._workers.add(worker)
            self._connecting += 1
            worker.task = self._tasks.create_task(self._serve(worker))

    async def _serve(self, worker: _Worker) -> None:
        try:
            session: Session | Outcome = await self._transport.connect()
        except Exception as error:
            session = self._own_error("connect", error, Blame.UNREACHABLE)
        finally:
            self._connecting -= 1
        if isinstance(session, Outcome):
            self._workers.discard(worker)
            self._source.connect_failed(session, len(self._workers))
        else:
            worker.session = session
            self._source.connected()
            self._loop.call_soon(self._nudge)
            try:
                await self._deliver(worker, session)
            finally:
                session.close()
            # Its place is free only then, or reconnecting would get round the bound on repeats.
            while worker.uncommitted and not self._stopping.is_set():
                worker.gate = self._loop.create_future()
                await worker.gate
            self._workers.discard(worker)
        self._nudge()

    async def _deliver(self, worker: _Worker, session: Session) -> None:
        source = self._source
        lease: Lease | None = None
        while lease := lease or self._lease(session) or await self._rest(worker, session):
            try:
                outcome = await session.announce(lease) or await self._hand_over(worker, session, lease)
            except Exception as error:
                session.abort()
                outcome = self._own_error("send a mail", error, Blame.UNCLEAR)
            worker.uncommitted += 1
            source.settle(lease, outcome, worker.committed)
            if outcome.blame is Blame.CROWDED:
                source.crowded(len(self._workers) - 1)
            lease, worker.following = worker.following, None

    async def _hand_over(self, worker: _Worker, session: Session, lease: Lease) -> Outcome:
        """Send the data of a mail whose envelope the relay has taken."""
        try:
            for preparation in lease.preparations:
                await preparation
        except Unavailable:
            session.abort()
        while worker.uncommitted >= MAX_UNCOMMITTED and session.usable:
            worker.gate = self._loop.create_future()
            await worker.gate
        if self._stopping.is_set() or not self._source.may_send(lease):
            session.abort()  # SMTP has no other way out of DATA
        worker.since = self._clock.now()
        rider = worker.following = self._lease(session) if session.pipelines and self._prompt else None
        if rider:
            self._ride_alarm.ring_by(worker.since + _LONGEST_RIDE)
        outcome = await session.send(lease, rider)
        self._prompt = self._clock.now() < worker.since + _LONGEST_RIDE
        if rider is not worker.following:
            session.abort()
        return outcome

    def _own_error(self, what: str, error: Exception, blame: Blame) -> Outcome:
        """An error in mqd becomes an outcome that holds the mail, so that it affects nothing else."""
        self._source.note_error(what, error)
        blame = Blame.SHORTAGE if is_shortage(error) else blame
        return Outcome(blame, f"mqd could not {what} ({type(error).__name__}); its log says why")

    def _lease(self, session: Session) -> Lease | None:
        if self._stopping.is_set() or not self._takes_more(session) or len(self._workers) > self._limit:
            return None
        if lease := self._source.lease(session.abilities):
            session.mails_left -= 1
        return lease

    def _takes_more(self, session: Session) -> bool:
        if not session.usable or session.mails_left < 1:
            return False
        return session.good_until == math.inf or self._clock.now() < session.good_until

    async def _rest(self, worker: _Worker, session: Session) -> Lease | None:
        if self._stopping.is_set() or not self._takes_more(session):
            return None
        worker.waiter = self._loop.create_future()
        worker.since = self._clock.now()
        self._idle.append(worker)
        self._idle_alarm.ring_by(worker.since + IDLE_TIMEOUT)
        if len(self._workers) > self._limit:
            self._nudge()
        return await worker.waiter

    def _dismiss(self, worker: _Worker) -> None:
        if not worker.uncommitted:
            self._workers.discard(worker)
        worker.wake(None)

    def _close_idle(self) -> None:
        while self._idle and self._idle[0].since + IDLE_TIMEOUT <= self._clock.now():
            self._dismiss(self._idle.pop(0))
        if self._idle:
            self._idle_alarm.ring_by(self._idle[0].since + IDLE_TIMEOUT)

    def _end_long_rides(self) -> None:
        for worker in list(self._workers):
            if worker.following and worker.since + _LONGEST_RIDE > self._clock.now():
                self._ride_alarm.ring_by(worker.since + _LONGEST_RIDE)
            elif worker.following:
                rider, worker.following = worker.following, None
                self._source.settle(rider, Outcome(Blame.CONNECTION, "the mail ahead is slow"), lambda: None)

    def _abort(self) -> None:
        for worker in self._workers:
            if worker.session:
                worker.session.abort()
            worker.open_gate()
