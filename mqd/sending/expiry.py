"""Marks queued mail as expired when its `expires_at` passes, in small steps.

This keeps the record true for mail that is far from its turn. It is not what keeps overdue mail from being
sent: the dispatcher checks the deadline again for each lease.
"""

from mqd.clock import Clock
from mqd.model.times import MINUTE, SECOND
from mqd.sending.activity import Activity
from mqd.sending.leases import Leases
from mqd.sending.window import Window
from mqd.services.periodic import PeriodicTask
from mqd.storage import upkeep
from mqd.storage.journal import Journal


class Expiry:
    def __init__(
        self, journal: Journal, window: Window, leases: Leases, activity: Activity, clock: Clock
    ) -> None:
        self._journal = journal
        self._window = window
        self._leases = leases
        self._activity = activity
        self._clock = clock
        self._periodic = PeriodicTask(clock, self._expire)
        self.run = self._periodic.run

    def expect(self, expires_at: int) -> None:
        self._periodic.due_in(expires_at - self._clock.wall())

    async def _expire(self) -> int | None:
        cursor: tuple[int, int] | None = (0, 0)
        while cursor is not None:
            _, cursor = await self._journal.writer.call(
                upkeep.expire,
                self._clock.wall(),
                list(self._leases.active),
                cursor,
                then=lambda step: self._window.reload(step[0]),
            )
            self._activity.wake_all()
        moment = await self._journal.read(upkeep.next_expiry)
        if moment is None:
            return None
        # What is still overdue was on the wire. Far deadlines are looked at again, as the clock may be set.
        remaining = moment - self._clock.wall()
        return min(remaining, MINUTE) if remaining > 0 else SECOND
