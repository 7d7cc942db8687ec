"""Works out which relays a mail may take, and whose turn it is among them.

A *route* is one answer to that question: the relays to try first, and their backups. Mail with the same
answer waits in the same route queue, so mail for a relay that is down never blocks mail for another.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from mqd.model.ids import ROUTE_NUMBERS
from mqd.model.states import Lane
from mqd.model.times import SECOND
from mqd.scheduler.flow import RouteQueue

# A relay that leaves its turn unused for this long is passed over until it takes mail again.
PATIENCE = SECOND


class Rule(NamedTuple):
    """A relay's settings that bear on routing."""

    name: str
    from_domains: list[str]
    to_domains: list[str]
    lane: str | None
    backup: bool
    weight: float | None
    local: bool


class Route:
    def __init__(self, first: Sequence[Rule], backups: Sequence[Rule], number: int) -> None:
        self.first = [relay.name for relay in first]
        self.backups = [relay.name for relay in backups]
        self.number = number
        self.queue = RouteQueue()
        self.example = ""  # of the mail that takes it
        weighted = len(first) > 1 and any(relay.weight for relay in first)
        self.weights = {relay.name: relay.weight or 1 for relay in first} if weighted else {}
        self._served = dict.fromkeys(self.weights, 0.0)  # mails, over the weight
        self._awaited: dict[str, int] = {}  # since when

    def wait_for_turn(self, name: str, now: int, can_send: Callable[[str], bool]) -> int | None:
        """None if it is the relay's turn; else until when to wait at most."""
        served = self._served
        ahead = [other for other in served if served[other] < served[name] - 1e-9 and can_send(other)]
        limits = [self._awaited.setdefault(other, now) + PATIENCE for other in ahead]
        return max(limits) if limits and max(limits) > now else None

    def took(self, name: str, count: int) -> None:
        served = self._served
        # Turns that others left unused are not made up for later.
        for other in served:
            served[other] = max(served[other], served[name] - 1 / self.weights[other])
        served[name] += count / self.weights[name]
        self._awaited.pop(name, None)

    def clear_waits(self) -> None:
        """No mail is waiting, so nobody is late."""
        self._awaited.clear()


class Router:
    def __init__(self, relays: Sequence[Rule], default_sender: str) -> None:
        self.configure(relays, default_sender)

    def configure(self, relays: Sequence[Rule], default_sender: str) -> None:
        """Start afresh, with no routes. The scheduler must then regroup its flows under `unsorted`."""
        self.by_sender = any(relay.from_domains for relay in relays)
        self.by_recipient = any(relay.to_domains for relay in relays)
        self.sorts = any(map(_specificity, relays))
        self.routes: list[Route] = []
        self._relays = relays
        # A route's number depends on the rules, so that under other rules its stored flows are sorted again.
        rules = [(each.name, each.from_domains, each.to_domains, each.lane, each.backup) for each in relays]
        self._rules = repr((rules, default_sender))
        self._find = lru_cache(4096)(self._work_out)
        self.unsorted = RouteQueue() if self.sorts else self._work_out(0, "", "").queue
        self.unsorted_only = [self.unsorted]
        self.weighs = len(relays) > 1 and any(relay.weight for relay in relays)
        # A guest is a worker's relay that the daemon has no section for. Among rules it is likely a mistake.
        self.takes_guests = not self.sorts and all(each.local for each in relays)
        # Whether any relay may take any mail at any time.
        self.is_plain = self.takes_guests and not (self.weighs or any(each.backup for each in relays))

    def route(self, lane: int, sender: str, recipient: str) -> Route:
        return self._find(
            lane,
            sender.rpartition("@")[2] if self.by_sender else "",
            recipient.rpartition("@")[2] if self.by_recipient else "",
        )

    def _work_out(self, lane: int, sender: str, recipient: str) -> Route:
        lane_name = Lane(lane).name.lower()
        fitting = [
            relay
            for relay in self._relays
            if relay.lane in (None, lane_name)
            and _covers(relay.from_domains, sender)
            and _covers(relay.to_domains, recipient)
        ]
        backups = [relay for relay in fitting if relay.backup]
        best = max((_specificity(relay) for relay in fitting if not relay.backup), default=0)
        first = [relay for relay in fitting if not relay.backup and _specificity(relay) == best]
        names = ([relay.name for relay in first], [relay.name for relay in backups])
        route = next((each for each in self.routes if (each.first, each.backups) == names), None)
        if route is None:
            route = Route(first, backups, 1 + zlib.crc32(f"{self._rules}{names}".encode()) % ROUTE_NUMBERS)
            route.example = (
                f"{lane_name} mail{sender and f' from {sender}'}{recipient and f' to {recipient}'}"
            )
            self.routes.append(route)
        return route


def _specificity(relay: Rule) -> int:
    return 4 * bool(relay.to_domains) + 2 * bool(relay.from_domains) + bool(relay.lane)


def _covers(domains: list[str], domain: str) -> bool:
    return not domains or any(
        domain.endswith(each[1:]) if each[0] == "*" else domain == each for each in domains
    )
