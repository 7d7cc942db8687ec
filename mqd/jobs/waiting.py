"""Finds the next job among some tubes, and owns the line of workers that wait for one.

The workers of a tube are served in the order in which they came. A worker is not told that its time is up
while a job for it is still being read or committed.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mqd.clock import Clock
from mqd.jobs.ledger import Ledger
from mqd.jobs.tube import Tube, Waiter
from mqd.model.jobs import Job
from mqd.storage.writer import Writer


class Waiting:
    def __init__(self, ledger: Ledger, writer: Writer, clock: Clock) -> None:
        self.waiters: set[Waiter] = set()
        self._ledger = ledger
        self._writer = writer
        self._clock = clock
        ledger.on_change = self.serve

    def next_job(self, tubes: Sequence[Tube]) -> Job | None:
        """Give the most urgent ready job. Give None while a tube's first job is still being read."""
        best = None
        for tube in tubes:
            if tube.ready and tube.pause == 0:
                heap = (tube.flow or self._ledger.open_window(tube)).heap
                if not heap:
                    tube.reservations_up_waiters = True
                    if not self._writer.stuck:
                        return None
                elif best is None or heap[0] < best:
                    best = heap[0]
        return best

    def expects_a_job(self, tubes: Sequence[Tube]) -> bool:
        """Say whether a job is ready, or will be after the next commit."""
        for tube in tubes:
            if (tube.ready or tube.returning) and tube.pause == 0 and not self._writer.stuck:
                tube.reservations_up_waiters = True
                return True
        return False

    def wait(self, tubes: Sequence[Tube], until: int | None, answer: Callable[[Job | None], None]) -> Waiter:
        """Wait after `next_job` gave None. `answer` is called once, later, unless the wait is cancelled."""
        waiter = Waiter(tubes, answer)
        self.waiters.add(waiter)
        for tube in tubes:
            tube.waiters[waiter] = None
        if until is not None:
            waiter.timer = self._clock.call_at(until, partial(self.time_out, waiter))
        return waiter

    def time_out(self, waiter: Waiter) -> None:
        waiter.is_overdue = True
        self._attend(waiter)

    def cancel(self, waiter: Waiter) -> None:
        self.waiters.discard(waiter)
        for tube in waiter.tubes:
            tube.waiters.pop(waiter, None)
        if waiter.timer:
            waiter.timer.cancel()

    def serve(self, tube: Tube) -> None:
        everybody, tube.reservations_up_waiters = tube.reservations_up_waiters, False
        if everybody or tube.ready:
            for waiter in list(tube.waiters):
                if not (everybody or (tube.ready and tube.pause == 0)):
                    break
                self._attend(waiter)

    def _attend(self, waiter: Waiter) -> None:
        if waiter in self.waiters:
            job = self.next_job(waiter.tubes)
            if job or (waiter.is_overdue and not self.expects_a_job(waiter.tubes)):
                self.cancel(waiter)
                waiter.answer(job)
