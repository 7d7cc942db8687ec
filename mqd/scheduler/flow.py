"""A flow's heap, and the queues in which flows take turns.

A flow's heap is a window on the journal: every queued entry up to its `horizon` is in the heap or has been
taken, and later ones are on disk only. `mqd/sending/window.py` explains how that is kept true.

A `RouteQueue` holds the flows that are bound for one route. In each lane its `KeyQueue`s take turns, and
within each of those, the key's flows do.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heapify, heappush
from typing import Any, Generic, TypeVar

from mqd.model.records import HeapEntry
from mqd.model.states import Lane

E = TypeVar("E", bound=HeapEntry)
Position = tuple[int, int]  # ready_at, id

START: Position = (-1, 0)
REFILL = 500


class Flow(Generic[E]):
    __slots__ = (
        "awake",
        "has_had_turn",
        "heap",
        "horizon",
        "id",
        "interval",
        "is_named",
        "key_queue",
        "needs_refill",
        "newest",
        "not_before",
        "refill",
        "version",
        "wake_at",
    )

    def __init__(self, flow_id: int, key_queue: "KeyQueue", refill: int) -> None:
        self.id = flow_id
        self.key_queue = key_queue
        self.refill = refill  # entries to read when half as many are left; it holds up to four times as many
        self.heap: list[E] = []
        self.horizon: Position | None = None  # None: nothing is on disk only
        self.version = 0  # moves with the horizon, to void a refill that was read before
        self.newest: E | None = None  # the last new mail that fell beyond the horizon
        self.is_named = False  # its owner asks for it by name, and sets `refill` itself
        self.has_had_turn = False  # it has given an entry since it was last read from its start
        self.awake = False
        self.wake_at: int | None = None
        self.needs_refill = False
        self.interval = 0  # while set, the flow gives one entry every so many milliseconds
        self.not_before = 0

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

    def remove(self, is_chosen: Callable[[int], bool]) -> None:
        self.heap = [entry for entry in self.heap if not is_chosen(entry.id)]
        heapify(self.heap)
        if self.newest and is_chosen(self.newest.id):
            self.newest = None

    def next_refill(self) -> "Refill[E]":
        return Refill(self, self.version, self.horizon or START, self.refill)

    def shrink(self, size: int) -> None:
        """Leave all but the earliest `size` entries to the journal."""
        if size and len(self.heap) <= size:
            return
        self.heap = sorted(self.heap)[:size]
        self.horizon = (self.heap[-1].ready_at, self.heap[-1].id) if size else START
        self.version += 1
        self.newest = None


@dataclass(slots=True)
class Refill(Generic[E]):
    """A read of the `count` entries of a flow that follow `after`."""

    flow: Flow[E]
    version: int
    after: Position
    count: int


class RouteQueue:
    __slots__ = ("_key_queues", "turns")

    def __init__(self) -> None:
        self.turns: tuple[deque[KeyQueue], ...] = tuple(deque() for _ in Lane)  # those that are awake
        self._key_queues: dict[tuple[int, int], KeyQueue] = {}

    def key_queue(self, key: int, lane: int) -> "KeyQueue":
        if (key, lane) not in self._key_queues:
            self._key_queues[key, lane] = KeyQueue(self, key, lane)
        return self._key_queues[key, lane]


class KeyQueue:
    __slots__ = ("awake", "dormant", "flows", "key", "lists", "queue", "turns")

    def __init__(self, queue: RouteQueue, key: int, lane: int) -> None:
        self.queue = queue
        self.key = key
        self.turns = queue.turns[lane]
        self.awake = False
        self.flows: deque[Flow[Any]] = deque()  # those that are awake
        self.lists: set[Flow[Any]] = set()  # those that have a heap
        self.dormant: deque[int] = deque()  # the ids of the list flows that wait for one

    def wake(self, flow: Flow[Any]) -> None:
        flow.awake = True
        self.flows.append(flow)
        if not self.awake:
            self.awake = True
            self.turns.append(self)

    def active_lists(self) -> int:
        """A throttled list gives a mail only now and then, so it does not keep another dormant."""
        return sum(not flow.interval for flow in self.lists)
