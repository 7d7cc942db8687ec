"""Owns the heaps of all flows, and gives their entries in turn. It does no I/O, and time is an argument.

The caller names the lanes in the order that it prefers. Within a lane the keys take turns, and within a key
its flows do, so no key or list can starve another. A flow whose first entry is not ready sleeps until it is.

A heap holds only the first entries of its flow. `refills` says which flows must be read from the journal,
and `refilled` takes the result. An entry that `take` has removed is the caller's until it is offered again.

Two rules bound the memory. All heaps share one budget of entries, so each gets smaller as more flows have
mail. And only a few lists of each key have a heap at all. The others are *dormant*: only their ids are kept,
and they take turns with the active ones, a refill at a time.
"""

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Generic

from mqd.model.ids import is_list_flow, is_side_flow, lane_of, list_of, main_flow
from mqd.scheduler.flow import REFILL, E, Flow, KeyQueue, Position, Refill, RouteQueue

ACTIVE_LISTS = 8  # of one key in one lane
WINDOW_BUDGET = ACTIVE_LISTS * REFILL  # one refill of every flow; the heaps may hold four times as much

_LEAST_REFILL = 4
_LIST_REFILLS_AT_ONCE = 4  # each may turn a chunk into rows, and new mail waits for their commit


class Scheduler(Generic[E]):
    def __init__(self, unsorted: RouteQueue) -> None:
        self.unsorted = unsorted  # where a flow stands until its route is known
        self.needs_refill = False  # whether `refills` would give any
        self.throttled: set[int] = set()  # flows
        self._flows: dict[int, Flow[E]] = {}
        self._subflows: dict[int, set[int]] = {}  # the route flows and side flows of each main flow
        self._sleepers: list[tuple[int, int]] = []  # a heap of (ready time, flow id)
        self._with_dormant_lists: set[KeyQueue] = set()
        self._shared_to_refill: list[Flow[E]] = []
        self._lists_to_refill: deque[Flow[E]] = deque()
        self._list_refills = 0  # under way
        self._share = REFILL  # of the budget, for each flow
        self._growth = 0  # entries added, or made room for, since the budget was last shared out

    def offer(self, entry: E, key: int, *, new: bool = False) -> bool:
        """Take in an entry that was just committed or given back. Says whether it entered the window."""
        self._growth += 1
        if self._growth > WINDOW_BUDGET:
            self._share_out()
        flow = self._flows.get(entry.flow) or self._add_flow(entry.flow, key)
        if not flow.admit(entry):
            if new:
                flow.newest = entry
            return False
        if not flow.awake:
            flow.key_queue.wake(flow)
        return True

    def reload(self, flow_id: int, key: int) -> None:
        """Read a flow afresh, with its route flows and side flows, after a change that was not offered."""
        for each in (flow_id, *self._subflows.get(flow_id, ())):
            if is_list_flow(each) and each not in self._flows:
                self._make_dormant(each, self.unsorted.key_queue(key, lane_of(each)))
            else:
                self._reread(self._flows.get(each) or self._add_flow(each, key))

    def peek(
        self, now: int, queues: Sequence[RouteQueue], lanes: Sequence[int], skipped: Collection[int] = ()
    ) -> E | None:
        """Give the next entry that is ready, from any flow but the `skipped` ones."""
        sleepers = self._sleepers
        while sleepers and sleepers[0][0] <= now:
            moment, flow_id = heappop(sleepers)
            if (flow := self._flows.get(flow_id)) and flow.wake_at == moment:
                flow.wake_at = None
                self._wake(flow)
        for lane in lanes:
            for queue in queues:
                if (turns := queue.turns[lane]) and (entry := self._front(turns, now, skipped)):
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
        if flow.interval:
            flow.not_before = now + flow.interval
        flow.has_had_turn = True
        if flow.horizon is not None and 2 * len(heap) < flow.refill:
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
        """Remove the entries with the chosen ids from these flows and their route flows and side flows."""
        for flow_id in flow_ids:
            for each in (flow_id, *self._subflows.get(flow_id, ())):
                if flow := self._flows.get(each):
                    flow.remove(is_chosen)
                    self._check_refill(flow)

    def open(self, flow_id: int, refill: int) -> Flow[E]:
        """A flow that is asked for by name, and takes no turns. It lasts until `close`."""
        flow = self._flows[flow_id] = Flow(flow_id, RouteQueue().key_queue(0, 0), refill)
        flow.is_named = True
        return flow

    def close(self, flow: Flow[E]) -> None:
        self._drop_flow(flow)

    def candidates(self, now: int, queues: Collection[RouteQueue], lanes: Collection[int]) -> Iterator[E]:
        """Every entry in memory that could go now."""
        for flow in self._flows.values():
            if flow.not_before <= now and flow.key_queue.queue in queues and lane_of(flow.id) in lanes:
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
        """The messages whose own flows have entries, but only the first of a key's many dormant lists."""
        dormant = (flow for queue in self._with_dormant_lists for flow in islice(queue.dormant, REFILL))
        return {list_of(flow) for flow in (*self._flows, *dormant) if is_list_flow(flow)}

    def shared_flows(self) -> list[int]:
        """The flows of small messages and of retries."""
        return [flow for flow in self._flows if not is_list_flow(flow)]

    def oldest_ready(self, now: int, with_side_flows: bool) -> dict[tuple[RouteQueue, int], int]:
        """For each route and lane with an entry that could go now, since when the first has been ready."""
        found: dict[tuple[RouteQueue, int], int] = {}
        for flow in self._flows.values():
            is_held = flow.interval or (is_side_flow(flow.id) and not with_side_flows)
            if flow.heap and not is_held and (ready_at := flow.heap[0].ready_at) <= now:
                place = flow.key_queue.queue, lane_of(flow.id)
                found[place] = min(ready_at, found.get(place, now))
        return found

    def queue_of(self, entry: E) -> RouteQueue:
        return self._flows[entry.flow].key_queue.queue

    def key_of(self, entry: E) -> int:
        return self._flows[entry.flow].key_queue.key

    def assign(self, flow_id: int, queue: RouteQueue) -> None:
        """Move a flow to the route queue that all its entries belong in."""
        flow = self._flows[flow_id]
        old, new = flow.key_queue, queue.key_queue(flow.key_queue.key, lane_of(flow_id))
        flow.key_queue = new
        if flow.awake:
            old.flows.remove(flow)
            new.wake(flow)
        if is_list_flow(flow_id):
            old.lists.remove(flow)
            new.lists.add(flow)
            if not flow.interval and new.active_lists() > ACTIVE_LISTS:
                self._drop_flow(flow)
                self._make_dormant(flow_id, new)
            self._activate_lists(old)

    def regroup(self, unsorted: RouteQueue) -> None:
        """The routes have changed, so every flow must be sorted again."""
        self.unsorted = unsorted
        dormant = [(flow_id, queue.key) for queue in self._with_dormant_lists for flow_id in queue.dormant]
        while self._with_dormant_lists:
            self._with_dormant_lists.pop().dormant.clear()
        for flow_id in list(self._flows):
            self.assign(flow_id, unsorted)
        for flow_id, key in dormant:
            self._make_dormant(flow_id, unsorted.key_queue(key, lane_of(flow_id)))

    def delay(self, flow_id: int, until: int) -> None:
        """Let a flow give no entry before `until`."""
        if flow := self._flows.get(flow_id):
            flow.not_before = max(flow.not_before, until)

    def throttle(self, flow_id: int, now: int, interval: int) -> None:
        """Let a flow give only one entry each `interval`."""
        if flow := self._flows.get(flow_id):
            flow.interval, flow.not_before = interval, now + interval
            self.throttled.add(flow_id)
            self._activate_lists(flow.key_queue)

    def end_throttle(self, flow_id: int) -> None:
        for each in (flow_id, *self._subflows[flow_id]) if flow_id in self._subflows else (flow_id,):
            if (flow := self._flows.get(each)) and flow.interval:
                flow.interval = flow.not_before = 0
                self.throttled.discard(each)
                self._wake(flow)

    def refills(self) -> Iterator[Refill[E]]:
        """The reads of the journal to make now. The result of each must be passed to `refilled`."""
        if self._growth > WINDOW_BUDGET:
            self._share_out()
        while self._shared_to_refill:
            yield self._shared_to_refill.pop().next_refill()
        while self._lists_to_refill and self._list_refills < _LIST_REFILLS_AT_ONCE:
            self._list_refills += 1
            yield self._lists_to_refill.popleft().next_refill()
        self.needs_refill = False

    def refilled(
        self, refill: Refill[E], entries: list[E], horizon: Position | None, taken: Container[int]
    ) -> None:
        """The journal cannot tell which entries are `taken`, so they are left out here."""
        flow = refill.flow
        flow.needs_refill = False
        if is_list_flow(flow.id):
            self._list_refills -= 1
            self.needs_refill |= bool(self._lists_to_refill)
        if refill.version == flow.version and self._flows.get(flow.id) is flow:
            flow.extend([entry for entry in entries if entry.id not in taken], horizon)
            self._growth += len(entries)
            self._wake(flow)
        self._check_refill(flow)

    def _add_flow(self, flow_id: int, key: int, key_queue: KeyQueue | None = None) -> Flow[E]:
        key_queue = key_queue or self.unsorted.key_queue(key, lane_of(flow_id))
        flow = self._flows[flow_id] = Flow(flow_id, key_queue, self._share)
        self._growth += self._share
        if is_list_flow(flow_id):
            key_queue.lists.add(flow)
        if (main := main_flow(flow_id)) != flow_id:
            self._subflows.setdefault(main, set()).add(flow_id)
        return flow

    def _drop_flow(self, flow: Flow[E]) -> None:
        if self._flows.get(flow.id) is not flow:
            return
        del self._flows[flow.id]
        self.throttled.discard(flow.id)
        flow.shrink(0)
        flow.horizon = None
        flow.key_queue.lists.discard(flow)
        if subflows := self._subflows.get(main := main_flow(flow.id)):
            subflows.discard(flow.id)
            if not subflows:
                del self._subflows[main]

    def _reread(self, flow: Flow[E]) -> None:
        flow.shrink(0)
        flow.has_had_turn = False
        self._check_refill(flow)

    def _make_dormant(self, flow_id: int, key_queue: KeyQueue) -> None:
        key_queue.dormant.append(flow_id)
        self._with_dormant_lists.add(key_queue)
        self._activate_lists(key_queue)

    def _activate_lists(self, key_queue: KeyQueue) -> None:
        while key_queue.dormant and key_queue.active_lists() < ACTIVE_LISTS:
            flow_id = key_queue.dormant.popleft()
            self._reread(self._flows.get(flow_id) or self._add_flow(flow_id, key_queue.key, key_queue))
        if not key_queue.dormant:
            self._with_dormant_lists.discard(key_queue)

    def _share_out(self) -> None:
        """Divide the budget among the flows that have mail, and cut down heaps that are too large."""
        self._growth = 0
        flows = [flow for flow in self._flows.values() if not flow.is_named]
        with_mail = sum(bool(flow.heap or flow.horizon) for flow in flows)
        self._share = max(min(_LEAST_REFILL, REFILL), min(REFILL, WINDOW_BUDGET // max(1, with_mail)))
        for flow in flows:
            flow.refill = self._share
            if len(flow.heap) > 4 * self._share:
                flow.shrink(2 * self._share)

    def _wake(self, flow: Flow[E]) -> None:
        if not flow.awake:
            flow.key_queue.wake(flow)

    def _front(self, turns: deque[KeyQueue], now: int, skipped: Collection[int]) -> E | None:
        for _ in range(len(turns)):
            flows = turns[0].flows
            for _ in range(len(flows)):
                flow: Flow[E] = flows[0]
                if flow.heap:
                    entry = flow.heap[0]
                    if entry.ready_at <= now and flow.not_before <= now:
                        if flow.id in skipped:
                            flows.rotate(-1)
                            continue
                        # A list sorted by domain has its refusals in runs, so this tries its far end.
                        return max(flow.heap) if flow.interval else entry
                    moment = max(entry.ready_at, flow.not_before)
                    if flow.wake_at is None or moment < flow.wake_at:
                        flow.wake_at = moment
                        heappush(self._sleepers, (moment, flow.id))
                elif is_list_flow(flow.id) or is_side_flow(flow.id):
                    self._retire(flow)
                flow.awake = False
                flows.popleft()
            if flows:
                turns.rotate(-1)
            else:
                turns.popleft().awake = False
        return None

    def _retire(self, flow: Flow[E]) -> None:
        """A flow's heap is empty. It is dropped if it has ended, or made dormant if its turn is over."""
        if flow.horizon is None:
            self._drop_flow(flow)
            self._activate_lists(flow.key_queue)
        elif not flow.needs_refill and self._is_turn_over(flow):
            self._drop_flow(flow)
            self._make_dormant(flow.id, flow.key_queue)
        else:
            self._check_refill(flow)

    def _is_turn_over(self, flow: Flow[E]) -> bool:
        is_running_list = is_list_flow(flow.id) and not flow.interval
        return is_running_list and flow.has_had_turn and bool(flow.key_queue.dormant)

    def _check_refill(self, flow: Flow[E]) -> None:
        if flow.needs_refill or flow.horizon is None or 2 * len(flow.heap) >= flow.refill:
            return
        if self._is_turn_over(flow):
            self._wake(flow)  # so that `_front` retires it once its heap is empty
            return
        flow.needs_refill = self.needs_refill = True
        if not is_list_flow(flow.id):
            self._shared_to_refill.append(flow)
        elif lane_of(flow.id):
            self._lists_to_refill.append(flow)
        else:
            self._lists_to_refill.appendleft(flow)
