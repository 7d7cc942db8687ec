"""Work that repeats on its own schedule."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mqd.clock import Alarm, Clock
from mqd.model.errors import Unavailable
from mqd.model.times import SECOND

# Background tasks. Each name completes the sentence "mqd could not ...", for when the task fails.
Tasks = dict[str, Callable[[], Awaitable[None]]]


class PeriodicTask:
    """Runs at start, and then after the wait that each run returns, or sooner if asked."""

    def __init__(self, clock: Clock, work: Callable[[], Awaitable[int | None]]) -> None:
        self._clock = clock
        self._work = work
        self._due = asyncio.Event()
        self._alarm = Alarm(clock, self._due.set)

    def due_in(self, wait: int) -> None:
        self._alarm.ring_by(self._clock.now() + wait)

    async def run(self) -> None:
        try:
            while True:
                self._due.clear()
                wait: int | None = 5 * SECOND
                with suppress(Unavailable):
                    wait = await self._work()
                if wait is not None:
                    self.due_in(wait)
                await self._due.wait()
        finally:
            self._alarm.cancel()
