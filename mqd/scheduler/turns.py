"""Who takes turns with whom. A line holds the flows bound for one route; in each lane its keys take
turns, and within a key's share, its flows do."""

from collections import deque
from typing import TYPE_CHECKING, Any

from mqd.model.states import Lane

if TYPE_CHECKING:
    from mqd.scheduler.flow import Flow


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
    __slots__ = ("awake", "flows", "key", "lists_to_refill", "queue", "turns")

    def __init__(self, queue: RouteQueue, key: int, lane: int) -> None:
        self.queue = queue
        self.key = key
        self.turns = queue.turns[lane]
        self.awake = False
        self.flows: deque[Flow[Any]] = deque()  # those that are awake
        self.lists_to_refill: deque[Flow[Any]] = deque()

    def wake(self, flow: "Flow[Any]") -> None:
        flow.awake = True
        self.flows.append(flow)
        if not self.awake:
            self.awake = True
            self.turns.append(self)

    @property
    def list_entries(self) -> int:
        return sum(len(flow.heap) for flow in self.flows if flow.id > 0)
