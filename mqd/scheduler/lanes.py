"""Which job goes next: the lanes in the order asked for, and within a lane, each ready flow in turn."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic

from mqd.model import POSITION_BITS, Flows, Job, main_flow
from mqd.scheduler.flow import REFILL, Flow, J, Position
from mqd.scheduler.turns import Line, Share

# Jobs held for all the lists of one share. Past it, lists queue for a window.
LIST_BUDGET = 8 * REFILL


class Scheduler(Generic[J]):
    def __init__(self, entry: Line) -> None:
        self.leased: dict[int, J] = {}
        self.entry = entry  # where a flow stands until it is given a line
        self.hungry = 0  # flows waiting for `refills` to name them
        self._flows: dict[int, Flow[J]] = {}
        self._sidings: dict[int, set[int]] = {}  # by main flow
        self._sleepers: list[tuple[int, int]] = []  # a heap of (ready time, flow id)
        self._hungry_shared: list[Flow[J]] = []
        self._hungry_shares: dict[Share, None] = {}

    def offer(self, job: J, key: int, *, new: bool = False) -> bool:
        """Take in a job that was just committed or given back. Says whether it entered the window."""
        flow = self._flows.get(job.flow) or self._add_flow(job.flow, key)
        if not flow.admit(job):
            if new:
                flow.newest = job
            return False
        if not flow.awake:
            flow.share.wake(flow)
        return True

    def reload(self, flow_id: int, key: int) -> None:
        """Read a flow and its sidings afresh: the journal holds jobs, or changes, that were not offered."""
        for each in (flow_id, *self._sidings.get(flow_id, ())):
            flow = self._flows.get(each) or self._add_flow(each, key)
            flow.passed_over = False
            flow.shrink(0)
            self._check_hunger(flow)

    def peek(self, now: int, lines: Sequence[Line], lanes: Sequence[int]) -> J | None:
        sleepers = self._sleepers
        while sleepers and sleepers[0][0] <= now:
            moment, flow_id = heappop(sleepers)
            if (flow := self._flows.get(flow_id)) and flow.wake_at == moment:
                flow.wake_at = None
                self._wake(flow)
        for lane in lanes:
            for line in lines:
                if (turns := line.turns[lane]) and (job := self._front(turns, now)):
                    return job
        return None

    def take(self, job: J, now: int) -> None:
        """Lease a job that `peek` or `candidates` just gave."""
        flow = self._flows[job.flow]
        heap = flow.heap
        if heap and heap[0] is job:
            heappop(heap)
        elif job is flow.newest:
            flow.newest = None
        else:
            heap.remove(job)
            heapify(heap)
        self.leased[job.id] = job
        flow.share.flows.rotate(-1)
        flow.share.turns.rotate(-1)
        if flow.hold:
            flow.held_until = now + flow.hold
        if flow.horizon is not None:
            self._check_hunger(flow)

    def take_company(self: "Scheduler[Job]", job: Job, most: int, same_domain: bool) -> list[Job]:
        """Lease the jobs that can share a transaction with one just taken: its message's next in line."""
        flow = self._flows[job.flow]
        company: list[Job] = []
        while len(company) < most and flow.heap and _go_together(job, flow.heap[0], same_domain):
            company.append(other := heappop(flow.heap))
            self.leased[other.id] = other
        self._check_hunger(flow)
        return company

    def take_out(self, jobs: Sequence[J]) -> None:
        """Lease jobs that were read from the journal, wherever they stand."""
        self.leased.update((job.id, job) for job in jobs)
        for flow_id in {job.flow for job in jobs} & self._flows.keys():
            flow = self._flows[flow_id]
            flow.heap = [job for job in flow.heap if job.id not in self.leased]
            heapify(flow.heap)
            self._check_hunger(flow)

    def open(self, flow_id: int, refill: int) -> Flow[J]:
        """A flow that is asked for by name, and takes no turns. It lasts until `close`."""
        flow = self._flows[flow_id] = Flow(flow_id, Line().share(0, 0), refill)
        return flow

    def close(self, flow: Flow[J]) -> None:
        flow.shrink(0)
        flow.horizon = None
        self._drop_flow(flow.id)

    def pass_over(self, job: J, now: int) -> None:
        """Forget a job that `peek` just gave, until its flow is reloaded."""
        self.take(job, now)
        del self.leased[job.id]
        self._flows[job.flow].passed_over = True

    def passed_over(self) -> Flows:
        return {flow.id: flow.share.key for flow in self._flows.values() if flow.passed_over}

    def candidates(self, now: int, lines: Collection[Line], lanes: Collection[int]) -> Iterator[J]:
        """Every job in memory that could go now."""
        for flow in self._flows.values():
            if flow.held_until <= now and flow.share.line in lines and flow.id & 1 in lanes:
                yield from (job for job in flow.heap if job.ready_at <= now)
                if flow.newest:
                    yield flow.newest

    def find(self, flow_id: int, job_id: int) -> J | None:
        """A job that waits in memory, whether or not it is ready. It can be given to `take`."""
        flow = self._flows.get(flow_id)
        return next((job for job in flow.heap if job.id == job_id), None) if flow else None

    def upcoming(self, job: J, count: int) -> list[J]:
        """The next jobs of this one's flow."""
        return sorted(self._flows[job.flow].heap)[:count]

    def next_ready_at(self) -> int | None:
        """When `peek`, having given nothing, may give something."""
        return self._sleepers[0][0] if self._sleepers else None

    def lists(self) -> set[int]:
        """The messages whose own flows have jobs."""
        return {main_flow(flow) >> 1 for flow in self._flows if flow > 0}

    def shared_flows(self) -> list[int]:
        """The flows of small messages and of retries."""
        return [flow for flow in self._flows if flow < 0]

    def oldest_ready(self, now: int) -> dict[tuple[Line, int], int]:
        """For each line and lane with a job that could go now, since when the first has been ready."""
        found: dict[tuple[Line, int], int] = {}
        for flow in self._flows.values():
            if flow.heap and not flow.hold and (ready_at := flow.heap[0].ready_at) <= now:
                place = flow.share.line, flow.id & 1
                found[place] = min(ready_at, found.get(place, now))
        return found

    def line_of(self, job: J) -> Line:
        return self._flows[job.flow].share.line

    def assign(self, flow_id: int, line: Line) -> None:
        """Move a flow to the line that all its jobs belong in."""
        flow = self._flows[flow_id]
        old, new = flow.share, line.share(flow.share.key, flow_id & 1)
        flow.share = new
        if flow.hungry and flow in old.hungry_lists:
            old.hungry_lists.remove(flow)
            new.hungry_lists.append(flow)
            self._hungry_shares[new] = None
        if flow_id > 0 and flow.heap and new.list_jobs >= LIST_BUDGET:
            flow.shrink(0)
            self._check_hunger(flow)
        if flow.awake:
            old.flows.remove(flow)
            new.wake(flow)

    def regroup(self, entry: Line) -> None:
        """The routes have changed, so every flow must be sorted again."""
        self.entry = entry
        for flow_id in list(self._flows):
            self.assign(flow_id, entry)

    def rest(self, flow_id: int, until: int) -> None:
        if flow := self._flows.get(flow_id):
            flow.held_until = max(flow.held_until, until)

    def hold(self, flow_id: int, now: int, interval: int) -> None:
        """Let a flow give only one job each `interval`."""
        if flow := self._flows.get(flow_id):
            flow.hold, flow.held_until = interval, now + interval

    def lift_hold(self, flow_id: int) -> None:
        for each in (flow_id, *self._sidings[flow_id]) if flow_id in self._sidings else (flow_id,):
            if (flow := self._flows.get(each)) and flow.hold:
                flow.hold = flow.held_until = 0
                self._wake(flow)

    def refills(self) -> Iterator[tuple[Flow[J], int]]:
        """The flows to read from the journal now, and how many jobs of each."""
        while self._hungry_shared:
            self.hungry -= 1
            flow = self._hungry_shared.pop()
            yield flow, flow.refill
        for share in list(self._hungry_shares):
            # One at a time: the jobs on their way are not in any heap yet.
            if share.hungry_lists and share.list_jobs < LIST_BUDGET:
                self.hungry -= 1
                yield share.hungry_lists.popleft(), REFILL
            if not share.hungry_lists:
                del self._hungry_shares[share]

    def refilled(self, flow: Flow[J], version: int, jobs: list[J], horizon: Position | None) -> None:
        flow.hungry = False
        if version == flow.version:
            flow.extend([job for job in jobs if job.id not in self.leased], horizon)
            self._wake(flow)
        self._check_hunger(flow)

    def _add_flow(self, flow_id: int, key: int) -> Flow[J]:
        flow = self._flows[flow_id] = Flow(flow_id, self.entry.share(key, flow_id & 1), REFILL)
        if (main := main_flow(flow_id)) != flow_id:
            self._sidings.setdefault(main, set()).add(flow_id)
        return flow

    def _drop_flow(self, flow_id: int) -> None:
        del self._flows[flow_id]
        if sidings := self._sidings.get(main := main_flow(flow_id)):
            sidings.discard(flow_id)
            if not sidings:
                del self._sidings[main]

    def _wake(self, flow: Flow[J]) -> None:
        if not flow.awake:
            flow.share.wake(flow)

    def _front(self, turns: deque[Share], now: int) -> J | None:
        while turns:
            flows = turns[0].flows
            while flows:
                flow: Flow[J] = flows[0]
                if flow.heap:
                    job = flow.heap[0]
                    if job.ready_at <= now and flow.held_until <= now:
                        # A list sorted by domain has its refusals in runs, so a held one tries its far end.
                        return max(flow.heap) if flow.hold else job
                    moment = max(job.ready_at, flow.held_until)
                    if flow.wake_at is None or moment < flow.wake_at:
                        flow.wake_at = moment
                        heappush(self._sleepers, (moment, flow.id))
                elif flow.id > 0 and flow.horizon is None and not flow.passed_over:
                    self._drop_flow(flow.id)
                flow.awake = False
                flows.popleft()
            turns.popleft().awake = False
        return None

    def _check_hunger(self, flow: Flow[J]) -> None:
        if flow.hungry or flow.horizon is None or len(flow.heap) >= flow.refill // 2:
            return
        flow.hungry = True
        self.hungry += 1
        if flow.id > 0:
            flow.share.hungry_lists.append(flow)
            self._hungry_shares[flow.share] = None
        else:
            self._hungry_shared.append(flow)


def _go_together(job: Job, other: Job, same_domain: bool) -> bool:
    """Whether two recipients can share a transaction."""
    # A mail that was refused for no clear cause goes alone, to show whose refusal that was.
    return (
        other.id >> POSITION_BITS == job.id >> POSITION_BITS
        and other.ready_at <= job.ready_at
        and job.held_since is None
        and other.held_since is None
        and other.address.isascii() == job.address.isascii()
        and (not same_domain or other.address.rpartition("@")[2] == job.address.rpartition("@")[2])
    )
