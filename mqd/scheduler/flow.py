"""A flow is a line of entries that takes turns with other lines. Its heap is a window on the journal.

Every queued entry of the flow up to `horizon` is in the heap or leased; later ones are on disk only.
"""

from heapq import heapify, heappush
from typing import Generic, TypeVar

from mqd.model.records import HeapEntry
from mqd.scheduler.turns import KeyQueue

E = TypeVar("E", bound=HeapEntry)
Position = tuple[int, int]  # ready_at, id

START: Position = (-1, 0)
REFILL = 500


class Flow(Generic[E]):
    __slots__ = (
        "awake",
        "heap",
        "held_until",
        "hold",
        "horizon",
        "id",
        "key_queue",
        "needs_refill",
        "newest",
        "passed_over",
        "refill",
        "version",
        "wake_at",
    )

    def __init__(self, flow_id: int, key_queue: KeyQueue, refill: int) -> None:
        self.id = flow_id
        self.key_queue = key_queue
        self.refill = refill  # entries to read when half as many are left; it holds up to four times as many
        self.heap: list[E] = []
        self.horizon: Position | None = None  # None: nothing is on disk only
        self.version = 0  # moves with the horizon, to void a refill that was read before
        self.newest: E | None = None  # the last new mail that fell beyond the horizon
        self.passed_over = False  # it has entries that only a reload will bring back
        self.awake = False
        self.wake_at: int | None = None
        self.needs_refill = False
        self.hold = 0  # while set, the flow gives one entry every so many milliseconds
        self.held_until = 0

    def admit(self, entry: E) -> bool:
        """Add an entry that the journal holds as queued, unless it lies beyond the window."""
        if self.horizon is not None and (entry.ready_at, entry.id) > self.horizon:
            return False
        heappush(self.heap, entry)
        if len(self.heap) > 4 * self.refill:
            self.shrink(2 * self.refill)
        return True

    def extend(self, entries: list[E], horizon: Position | None) -> None:
        self.heap += entries
        heapify(self.heap)
        self.horizon = horizon
        self.newest = None

    def shrink(self, size: int) -> None:
        """Leave all but the earliest `size` entries to the journal."""
        if size and len(self.heap) <= size:
            return
        self.heap = sorted(self.heap)[:size]
        self.horizon = (self.heap[-1].ready_at, self.heap[-1].id) if size else START
        self.version += 1
        self.newest = None
