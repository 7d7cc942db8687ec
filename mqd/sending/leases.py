"""Owns the set of deliveries that are leased, by a local connection or by a remote worker.

A delivery is leased from the moment that it leaves the scheduler's heap until its outcome is committed, or
until it is given back. The journal says `queued` all that time, so a crash needs no recovery step.

A lease is *withdrawn* if its delivery is paused or cancelled meanwhile. The mail may already be on the wire,
so the lease runs to its end. But the data of a withdrawn lease is not sent, and it gets no further attempt.
"""

from collections.abc import Callable, Iterable, Mapping

from mqd.model.ids import message_of
from mqd.model.records import Delivery, Lease


class Leases:
    def __init__(self) -> None:
        self.on_withdrawn_end: list[Callable[[], None]] = []
        self.withdrawn: set[int] = set()  # delivery ids; others may only read it
        self._active: dict[int, Delivery] = {}
        self._lapsed: dict[int, Lease] = {}  # remote leases that ran out, until they are leased again

    @property
    def active(self) -> Mapping[int, Delivery]:
        """A live view, by delivery id."""
        return self._active

    def count_in(self, message: int) -> int:
        return sum(message_of(delivery_id) == message for delivery_id in self._active)

    def begin(self, delivery: Delivery) -> None:
        self._active[delivery.id] = delivery

    def end(self, delivery: Delivery) -> bool:
        """Returns whether the lease had been withdrawn."""
        del self._active[delivery.id]
        if delivery.id not in self.withdrawn:
            return False
        self.withdrawn.remove(delivery.id)
        for listener in self.on_withdrawn_end:
            listener()
        return True

    def withdraw(self, is_chosen: Callable[[int], bool]) -> int:
        """Withdraw the leases whose delivery ids are chosen. Returns how many that is."""
        chosen = list(filter(is_chosen, self._active))
        self.withdrawn.update(chosen)
        self.forget_lapsed(list(filter(is_chosen, self._lapsed)))
        return len(chosen)

    def note_lapsed(self, lease: Lease) -> None:
        """A remote lease has run out. Call this before it ends. Its worker may still report it as sent."""
        self._lapsed.update((each.id, lease) for each in lease.deliveries if each.id not in self.withdrawn)

    def forget_lapsed(self, delivery_ids: Iterable[int]) -> None:
        for delivery_id in delivery_ids:
            self._lapsed.pop(delivery_id, None)

    def handed_out(self, lease: Lease) -> None:
        """The mail is going to a relay again, so a late word from an earlier worker no longer counts."""
        if self._lapsed:
            self.forget_lapsed(delivery.id for delivery in lease.deliveries)

    def reclaim(self, lease: Lease) -> bool:
        """Begin a lapsed lease again, unless one of its deliveries has been leased since."""
        deliveries = lease.deliveries
        if any(self._lapsed.get(each.id) is not lease or each.id in self._active for each in deliveries):
            return False
        for delivery in deliveries:
            del self._lapsed[delivery.id]
            self.begin(delivery)
        return True
