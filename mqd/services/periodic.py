"""Runs background work that repeats on its own schedule.

Two runs of one task never overlap. If the work raises `Unavailable`, it is tried again in five seconds.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mqd.clock import Alarm, Clock
from mqd.model.errors import Unavailable
from mqd.model.times import SECOND

# Background tasks. Each name completes the sentence "mqd could not ...", for when the task fails.
Tasks = dict[str, Callable[[], Awaitable[None]]]


class PeriodicTask:
    """Runs `work` at start, and again after the wait that it returns, or sooner if `due_in` asks.

    If the work returns None, it runs again only when asked.
    """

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
