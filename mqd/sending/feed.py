"""News of single deliveries, kept in memory for those who follow them or wait for them."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_KEPT = 5000


class Feed:
    """On a mail's own path, `recent` and `events` are advanced directly, which spares a call."""

    def __init__(self) -> None:
        self.recent: deque[int] = deque(maxlen=_KEPT)  # the deliveries that something last happened to
        self.events = 0  # that have passed through `recent`
        self.watchers: dict[int, set[asyncio.Event]] = {}  # told of each outcome of a message

    def note(self, delivery_ids: list[int]) -> None:
        self.recent.extend(delivery_ids)
        self.events += len(delivery_ids)

    @contextmanager
    def watching(self, message: int) -> Iterator[asyncio.Event]:
        watchers = self.watchers.setdefault(message, set())
        watchers.add(news := asyncio.Event())
        try:
            yield news
        finally:
            watchers.discard(news)
            if not watchers:
                del self.watchers[message]

    def tell(self, message: int) -> None:
        for event in self.watchers.get(message, ()):
            event.set()

    def tell_all(self) -> None:
        for message in self.watchers:
            self.tell(message)
