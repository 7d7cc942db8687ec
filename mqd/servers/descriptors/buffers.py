"""Owns the memory that connections hold by themselves, at all servers together.

That is a fixed amount for each connection, and what it has buffered: an unfinished line, headers, a small
request, or a reply that the client does not read. The total is estimated from the bytes that arrive, and is
only measured when the estimate passes half of the share.

- Above half of the share, connections that have been idle for a second are closed, the largest first.
- Above the whole share, any connection that is not busy may be closed, in the same order.

A new connection with a small request is the last to go, so a password reset gets in during a flood.
"""

import asyncio
import gc
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from mqd.clock import Alarm, Clock
from mqd.model.times import SECOND

_LOOK_AGAIN = SECOND // 4
_STEPS = 32  # of the share: the estimate grows by at least one between two measurements
_COLLECT_AFTER = 2000  # evicted connections


class Holder(Protocol):
    active_at: int
    is_busy: Callable[[], bool]

    def memory(self) -> int: ...


H = TypeVar("H", bound=Holder)


class ConnectionMemory(Generic[H]):
    def __init__(
        self, holders: Callable[[], Iterable[H]], evict: Callable[[H], None], idle_after: int, clock: Clock
    ) -> None:
        self.capacity = 0
        self.is_full = False  # of busy connections, so that no other may be accepted
        self._holders = holders
        self._evict = evict
        self._idle_after = idle_after
        self._clock = clock
        self._until_measured = 0  # bytes
        self._evicted = 0
        # Handlers that these bytes have woken run first, as what they take at once is not a buffer.
        self._alarm = Alarm(clock, self._measure_after_handlers)

    def grew(self, size: int) -> None:
        self._until_measured -= size
        if self._until_measured < 0:
            self._alarm.ring_by(self._clock.now())

    def note_evicted(self) -> None:
        """A closed connection's objects are a reference cycle, and old enough to wait for a full collection.

        In a flood, Python would let over 100 MB of them gather first.
        """
        self._evicted += 1
        if self._evicted % _COLLECT_AFTER == 0:
            gc.collect()

    def _measure_after_handlers(self) -> None:
        asyncio.get_running_loop().call_soon(self._measure)

    def _measure(self) -> None:
        sizes = {holder: holder.memory() for holder in self._holders()}
        total, half, now = sum(sizes.values()), self.capacity // 2, self._clock.now()
        if total > half:
            for holder in sorted(sizes, key=sizes.__getitem__, reverse=True):
                is_idle = holder.active_at <= now - self._idle_after
                # A small idle connection must not pay for large ones that will soon be idle too.
                if total <= half or (total <= self.capacity and not is_idle and not holder.is_busy()):
                    break
                if not holder.is_busy():
                    self._evict(holder)
                    total -= sizes[holder]
        if total > half:
            self._alarm.ring_by(now + _LOOK_AGAIN)
        self.is_full = total > self.capacity
        self._until_measured = max(half - total, self.capacity // _STEPS)
