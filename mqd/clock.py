"""Provides the time and timers, as an object that is passed in, so that tests can replace it.

All moments are whole milliseconds since 1970, and all durations are whole milliseconds.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """`now` never jumps, and drives all scheduling.

    `wall` is the system's time, for records and deadlines.
    """

    def __init__(self) -> None:
        self._offset = (time.time_ns() - time.monotonic_ns()) // 1_000_000

    def now(self) -> int:
        return time.monotonic_ns() // 1_000_000 + self._offset

    def wall(self) -> int:
        return time.time_ns() // 1_000_000

    def resume_from(self, moment: int) -> None:
        """Make `now` at least `moment`.

        If the system clock was set back between two runs, mail that was ready would otherwise have to wait.
        """
        self._offset += max(0, moment - self.now())

    def call_at(self, moment: int, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(max(1, moment - self.now()) / 1000, callback)

    async def sleep(self, duration: int) -> None:
        over = asyncio.Event()
        timer = self.call_at(self.now() + duration, over.set)
        try:
            await over.wait()
        finally:
            timer.cancel()


class Alarm:
    """A timer that calls back once, at the earliest moment asked for. Asking for a later one does nothing."""

    def __init__(self, clock: Clock, callback: Callable[[], None]) -> None:
        self._clock = clock
        self._callback = callback
        self._timer: Timer | None = None
        self._moment = 0

    def ring_by(self, moment: int | None) -> None:
        if moment is None or (self._timer and self._moment <= moment):
            return
        self.cancel()
        self._moment = moment
        self._timer = self._clock.call_at(moment, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self._callback()
