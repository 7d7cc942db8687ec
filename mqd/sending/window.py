"""Keeps the scheduler an exact window on the journal, and says when a delivery may have become ready."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mqd.model.ids import POSITION_BITS, Flows
from mqd.model.records import Delivery, Lease, Message
from mqd.scheduler.flow import Flow
from mqd.scheduler.lanes import Scheduler
from mqd.sending.feed import Feed
from mqd.services.incidents import Incidents
from mqd.storage import bad_rows
from mqd.storage.bad_rows import Refill
from mqd.storage.writer import Writer, call_each


class Window:
    def __init__(
        self, scheduler: Scheduler[Delivery], writer: Writer, feed: Feed, incidents: Incidents
    ) -> None:
        self.scheduler = scheduler
        self.listeners: list[Callable[[], None]] = []  # told whenever a delivery may have become ready
        self.is_drained = False  # nobody need look for a delivery until listeners are next told
        self.on_new_rows: Callable[[], None] = lambda: None
        self.halted: set[int] = (
            set()
        )  # messages that must not be sent, though flows may hold their deliveries
        self.frozen: list[set[int]] = []  # deliveries that a verb is changing
        self.withdrawn: set[int] = set()  # leased deliveries that have been paused or cancelled since
        # Deliveries whose remote lease ran out, until they are leased again.
        self.reclaimable: dict[int, Lease] = {}
        self._writer = writer
        self._feed = feed
        self._incidents = incidents
        self._notifying = False
        writer.after_commit.append(self.notify)

    def notify_soon(self) -> None:
        if not self._notifying:
            self._notifying = True
            asyncio.get_running_loop().call_soon(self.notify)

    def notify(self) -> None:
        self._notifying = self.is_drained = False
        if self.scheduler.needs_refill:
            self.refill()
        for listener in self.listeners:
            listener()

    def refill(self) -> None:
        # Through the writer, so that what is read is ordered with every change.
        for flow, count in self.scheduler.refills():

            def loaded(
                _: object, refill: Refill, flow: Flow[Delivery] = flow, version: int = flow.version
            ) -> None:
                if refill.error:
                    self._incidents.note("read some stored recipients, which have failed", refill.error)
                self.scheduler.refilled(flow, version, refill.deliveries, refill.horizon)
                self.on_new_rows()

            self._writer.submit(call_each, (bad_rows.read_window, (flow.id, flow.horizon, count)), loaded)

    def changed(self, flows: Flows) -> None:
        """The journal's queued rows changed behind the scheduler's back."""
        for flow, key in flows.items():
            self.scheduler.reload(flow, key)
        self._feed.tell_all()

    def halt(self, message: int, for_good: bool) -> None:
        self.halted.add(message)
        if for_good:
            self.reclaimable = {
                delivery: lease for delivery, lease in self.reclaimable.items() if lease.message.id != message
            }

    @contextmanager
    def passing_over(self, delivery_ids: list[int]) -> Iterator[None]:
        """None of them is leased meanwhile."""
        self.frozen.append(frozen := set(delivery_ids))
        for each in frozen & self.reclaimable.keys():
            del self.reclaimable[each]
        try:
            yield
        finally:
            self.frozen = [each for each in self.frozen if each is not frozen]
            self.changed(self.scheduler.passed_over())
            self.notify_soon()

    def is_stopped(self, delivery: Delivery) -> bool:
        return delivery.id >> POSITION_BITS in self.halted or any(delivery.id in each for each in self.frozen)

    def release(self, delivery: Delivery, message: Message) -> None:
        """Give a delivery back with no outcome."""
        del self.scheduler.leased[delivery.id]
        self.offer_again(delivery, message.key)
        self.notify_soon()

    def offer_again(self, delivery: Delivery, key: int) -> None:
        if delivery.id in self.withdrawn:
            self.withdrawn.remove(delivery.id)
            self.scheduler.reload(delivery.flow, key)  # the journal knows whether it still is
        else:
            self.scheduler.offer(delivery, key)

    def reclaim(self, lease: Lease) -> bool:
        """Lease again deliveries that were released and noted as `reclaimable`, unless one has been leased
        since."""
        still = [
            self.reclaimable.get(delivery.id) is lease and delivery.id not in self.scheduler.leased
            for delivery in lease.deliveries
        ]
        if all(still):
            for delivery in lease.deliveries:
                del self.reclaimable[delivery.id]
                self.scheduler.leased[delivery.id] = delivery
            self.changed(lease.message.flows)
        return all(still)
