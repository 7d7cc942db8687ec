"""What has happened to mail lately, kept in memory for stats and for requests that wait for news."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mqd.model.ids import delivery_at, message_of
from mqd.model.records import Message
from mqd.services.rates import Rate

_KEPT = 5000


class Activity:
    def __init__(self) -> None:
        self.rates = {name: Rate() for name in ("accepted", "sent", "deferred", "failed")}
        self.recent: deque[int] = deque(maxlen=_KEPT)  # the deliveries that something last happened to
        self.events = 0  # how many have passed through `recent`
        self.newest_message = 0
        self._watchers: dict[int, set[asyncio.Event]] = {}  # by message

    def accepted(self, message: Message, has_rows: bool, now: int) -> None:
        """The recipients of a list are too many to follow, and are noted only as they get outcomes."""
        self.newest_message = message.id
        self.rates["accepted"].add(now, message.accepted)
        if has_rows:
            self.recent.extend(range(first := delivery_at(message.id), first + message.accepted))
            self.events += message.accepted

    def recorded(self, delivery_id: int, counts_as: str | None, now: int) -> None:
        """An outcome has been committed. `counts_as` names one of the rates."""
        self.recent.append(delivery_id)
        self.events += 1
        if counts_as:
            self.rates[counts_as].add(now)
        if self._watchers:
            self._wake(self._watchers.get(message_of(delivery_id), ()))

    def changed(self, delivery_ids: list[int]) -> None:
        """Something other than an attempt has changed these, such as a report or an operator."""
        self.recent.extend(delivery_ids)
        self.events += len(delivery_ids)

    @contextmanager
    def watching(self, message: int) -> Iterator[asyncio.Event]:
        """Give an event that is set at each outcome of the message, and by `wake_all`."""
        watchers = self._watchers.setdefault(message, set())
        watchers.add(news := asyncio.Event())
        try:
            yield news
        finally:
            watchers.discard(news)
            if not watchers:
                del self._watchers[message]

    def wake_all(self) -> None:
        """For a change to many deliveries at once, such as a cancellation or an expiry."""
        for watchers in self._watchers.values():
            self._wake(watchers)

    def _wake(self, watchers: Iterable[asyncio.Event]) -> None:
        for event in watchers:
            event.set()
