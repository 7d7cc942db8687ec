"""Owns the heaps of all flows, and says which entry goes next. It does no I/O, and time is an argument.

The caller names the lanes in the order that it prefers. Within a lane the keys take turns, and within a key
its flows do, so no key or list can starve another. A flow whose first entry is not ready sleeps until it is.

A heap holds only the first entries of its flow. `refills` says which flows must be read from the journal,
and `refilled` takes the result. An entry that `take` has removed is the caller's until it is offered again.
"""

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic

from mqd.model.ids import is_list_flow, lane_of, list_of, main_flow
from mqd.scheduler.flow import REFILL, E, Flow, KeyQueue, Position, Refill, RouteQueue

# Entries held for all the lists of one key in one lane. Past it, lists queue for a window.
LIST_BUDGET = 8 * REFILL


class Scheduler(Generic[E]):
    def __init__(self, unsorted: RouteQueue) -> None:
        self.unsorted = unsorted  # where a flow stands until its route is known
        self.needs_refill = 0  # flows waiting for `refills` to name them
        self._flows: dict[int, Flow[E]] = {}
        self._route_flows: dict[int, set[int]] = {}  # by main flow
        self._sleepers: list[tuple[int, int]] = []  # a heap of (ready time, flow id)
        self._shared_to_refill: list[Flow[E]] = []
        self._keys_to_refill: dict[KeyQueue, None] = {}

    def offer(self, entry: E, key: int, *, new: bool = False) -> bool:
        """Take in an entry that was just committed or given back. Says whether it entered the window."""
        flow = self._flows.get(entry.flow) or self._add_flow(entry.flow, key)
        if not flow.admit(entry):
            if new:
                flow.newest = entry
            return False
        if not flow.awake:
            flow.key_queue.wake(flow)
        return True

    def reload(self, flow_id: int, key: int) -> None:
        """Read a flow and its route flows afresh, as the journal has changes that were not offered."""
        for each in (flow_id, *self._route_flows.get(flow_id, ())):
            flow = self._flows.get(each) or self._add_flow(each, key)
            flow.shrink(0)
            self._check_refill(flow)

    def peek(self, now: int, queues: Sequence[RouteQueue], lanes: Sequence[int]) -> E | None:
        sleepers = self._sleepers
        while sleepers and sleepers[0][0] <= now:
            moment, flow_id = heappop(sleepers)
            if (flow := self._flows.get(flow_id)) and flow.wake_at == moment:
                flow.wake_at = None
                self._wake(flow)
        for lane in lanes:
            for queue in queues:
                if (turns := queue.turns[lane]) and (entry := self._front(turns, now)):
                    return entry
        return None

    def take(self, entry: E, now: int) -> None:
        """Remove an entry that `peek`, `candidates` or `find` just gave, and end its flow's turn."""
        flow = self._flows[entry.flow]
        heap = flow.heap
        if heap and heap[0] is entry:
            heappop(heap)
        elif entry is flow.newest:
            flow.newest = None
        else:
            heap.remove(entry)
            heapify(heap)
        flow.key_queue.flows.rotate(-1)
        flow.key_queue.turns.rotate(-1)
        if flow.hold:
            flow.held_until = now + flow.hold
        if flow.horizon is not None:
            self._check_refill(flow)

    def take_following(self, first: E, most: int, is_wanted: Callable[[E], bool]) -> list[E]:
        """After `take`, also take up to `most` of the next entries of that flow, while they are wanted."""
        flow = self._flows[first.flow]
        taken: list[E] = []
        while len(taken) < most and flow.heap and is_wanted(flow.heap[0]):
            taken.append(heappop(flow.heap))
        self._check_refill(flow)
        return taken

    def remove(self, flow_ids: Iterable[int], is_chosen: Callable[[int], bool]) -> None:
        """Remove the entries with the chosen ids from these flows and their route flows."""
        for flow_id in flow_ids:
            for each in (flow_id, *self._route_flows.get(flow_id, ())):
                if flow := self._flows.get(each):
                    flow.remove(is_chosen)
                    self._check_refill(flow)

    def open(self, flow_id: int, refill: int) -> Flow[E]:
        """A flow that is asked for by name, and takes no turns. It lasts until `close`."""
        flow = self._flows[flow_id] = Flow(flow_id, RouteQueue().key_queue(0, 0), refill)
        return flow

    def close(self, flow: Flow[E]) -> None:
        flow.shrink(0)
        flow.horizon = None
        self._drop_flow(flow.id)

    def candidates(self, now: int, queues: Collection[RouteQueue], lanes: Collection[int]) -> Iterator[E]:
        """Every entry in memory that could go now."""
        for flow in self._flows.values():
            if flow.held_until <= now and flow.key_queue.queue in queues and lane_of(flow.id) in lanes:
                yield from (entry for entry in flow.heap if entry.ready_at <= now)
                if flow.newest:
                    yield flow.newest

    def find(self, flow_id: int, entry_id: int) -> E | None:
        """An entry that waits in memory, whether or not it is ready. It can be given to `take`."""
        flow = self._flows.get(flow_id)
        return next((entry for entry in flow.heap if entry.id == entry_id), None) if flow else None

    def upcoming(self, entry: E, count: int) -> list[E]:
        """The next entries of this one's flow."""
        return sorted(self._flows[entry.flow].heap)[:count]

    def next_ready_at(self) -> int | None:
        """When `peek`, having given nothing, may give something."""
        return self._sleepers[0][0] if self._sleepers else None

    def lists(self) -> set[int]:
        """The messages whose own flows have entries."""
        return {list_of(flow) for flow in self._flows if is_list_flow(flow)}

    def shared_flows(self) -> list[int]:
        """The flows of small messages and of retries."""
        return [flow for flow in self._flows if not is_list_flow(flow)]

    def oldest_ready(self, now: int) -> dict[tuple[RouteQueue, int], int]:
        """For each route and lane with an entry that could go now, since when the first has been ready."""
        found: dict[tuple[RouteQueue, int], int] = {}
        for flow in self._flows.values():
            if flow.heap and not flow.hold and (ready_at := flow.heap[0].ready_at) <= now:
                place = flow.key_queue.queue, lane_of(flow.id)
                found[place] = min(ready_at, found.get(place, now))
        return found

    def queue_of(self, entry: E) -> RouteQueue:
        return self._flows[entry.flow].key_queue.queue

    def assign(self, flow_id: int, queue: RouteQueue) -> None:
        """Move a flow to the route queue that all its entries belong in."""
        flow = self._flows[flow_id]
        old, new = flow.key_queue, queue.key_queue(flow.key_queue.key, lane_of(flow_id))
        flow.key_queue = new
        if flow.needs_refill and flow in old.lists_to_refill:
            old.lists_to_refill.remove(flow)
            new.lists_to_refill.append(flow)
            self._keys_to_refill[new] = None
        if is_list_flow(flow_id) and flow.heap and new.list_entries >= LIST_BUDGET:
            flow.shrink(0)
            self._check_refill(flow)
        if flow.awake:
            old.flows.remove(flow)
            new.wake(flow)

    def regroup(self, unsorted: RouteQueue) -> None:
        """The routes have changed, so every flow must be sorted again."""
        self.unsorted = unsorted
        for flow_id in list(self._flows):
            self.assign(flow_id, unsorted)

    def delay(self, flow_id: int, until: int) -> None:
        """Let a flow give no entry before `until`."""
        if flow := self._flows.get(flow_id):
            flow.held_until = max(flow.held_until, until)

    def hold(self, flow_id: int, now: int, interval: int) -> None:
        """Let a flow give only one entry each `interval`."""
        if flow := self._flows.get(flow_id):
            flow.hold, flow.held_until = interval, now + interval

    def lift_hold(self, flow_id: int) -> None:
        for each in (flow_id, *self._route_flows[flow_id]) if flow_id in self._route_flows else (flow_id,):
            if (flow := self._flows.get(each)) and flow.hold:
                flow.hold = flow.held_until = 0
                self._wake(flow)

    def refills(self) -> Iterator[Refill[E]]:
        """The reads of the journal to make now. The result of each must be passed to `refilled`."""
        while self._shared_to_refill:
            self.needs_refill -= 1
            yield self._shared_to_refill.pop().next_refill()
        for key_queue in list(self._keys_to_refill):
            # One at a time: the entries on their way are not in any heap yet.
            if key_queue.lists_to_refill and key_queue.list_entries < LIST_BUDGET:
                self.needs_refill -= 1
                yield key_queue.lists_to_refill.popleft().next_refill()
            if not key_queue.lists_to_refill:
                del self._keys_to_refill[key_queue]

    def refilled(
        self, refill: Refill[E], entries: list[E], horizon: Position | None, taken: Container[int]
    ) -> None:
        """The journal cannot tell which entries are `taken`, so they are left out here."""
        flow = refill.flow
        flow.needs_refill = False
        if refill.version == flow.version:
            flow.extend([entry for entry in entries if entry.id not in taken], horizon)
            self._wake(flow)
        self._check_refill(flow)

    def _add_flow(self, flow_id: int, key: int) -> Flow[E]:
        flow = self._flows[flow_id] = Flow(flow_id, self.unsorted.key_queue(key, lane_of(flow_id)), REFILL)
        if (main := main_flow(flow_id)) != flow_id:
            self._route_flows.setdefault(main, set()).add(flow_id)
        return flow

    def _drop_flow(self, flow_id: int) -> None:
        del self._flows[flow_id]
        if route_flows := self._route_flows.get(main := main_flow(flow_id)):
            route_flows.discard(flow_id)
            if not route_flows:
                del self._route_flows[main]

    def _wake(self, flow: Flow[E]) -> None:
        if not flow.awake:
            flow.key_queue.wake(flow)

    def _front(self, turns: deque[KeyQueue], now: int) -> E | None:
        while turns:
            flows = turns[0].flows
            while flows:
                flow: Flow[E] = flows[0]
                if flow.heap:
                    entry = flow.heap[0]
                    if entry.ready_at <= now and flow.held_until <= now:
                        # A list sorted by domain has its refusals in runs, so a held one tries its far end.
                        return max(flow.heap) if flow.hold else entry
                    moment = max(entry.ready_at, flow.held_until)
                    if flow.wake_at is None or moment < flow.wake_at:
                        flow.wake_at = moment
                        heappush(self._sleepers, (moment, flow.id))
                elif is_list_flow(flow.id) and flow.horizon is None:
                    self._drop_flow(flow.id)
                flow.awake = False
                flows.popleft()
            turns.popleft().awake = False
        return None

    def _check_refill(self, flow: Flow[E]) -> None:
        if flow.needs_refill or flow.horizon is None or len(flow.heap) >= flow.refill // 2:
            return
        flow.needs_refill = True
        self.needs_refill += 1
        if is_list_flow(flow.id):
            flow.key_queue.lists_to_refill.append(flow)
            self._keys_to_refill[flow.key_queue] = None
        else:
            self._shared_to_refill.append(flow)
