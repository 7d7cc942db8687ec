"""Owns the memory budget that large requests share, at all servers together.

The budget is `limits.request_size`. When it is used up, newer large requests get `Unavailable`. The oldest is
never refused, so one request can always finish.
"""

import asyncio

from mqd.config.settings import Config, Limits
from mqd.model.errors import Unavailable

# Requests up to this size are never turned away for want of memory, so a password reset always gets in.
SMALL = 64 << 10


class Uploads:
    """Tracks the bytes of each large request. A `holder` is any object that stands for one request."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.turn = asyncio.Lock()  # one long list is checked at a time, as that takes much memory
        self._held: dict[object, int] = {}

    def reconfigure(self, config: Config) -> None:
        self.limits = config.limits

    def check(self, holder: object, size: int) -> None:
        held = self._held
        if size <= SMALL or next(iter(held), holder) is holder:
            return
        if sum(held.values()) - held.get(holder, 0) + size > self.limits.request_size:
            raise Unavailable("too many large requests are in progress; send this one again shortly")

    def hold(self, holder: object, size: int) -> None:
        self.check(holder, size)
        if size > SMALL:
            self._held[holder] = size

    def release(self, holder: object) -> None:
        self._held.pop(holder, None)
