"""Gives memory back to the system when a burst of work is over.

SQLite and glibc keep freed memory for reuse, so an idle daemon would stay near its peak size. When commits
have been rare for two seconds, this module drops SQLite's caches, collects garbage and calls `malloc_trim`.
Measured after a list of 300,000 recipients, that leaves 76 MB resident instead of 93 MB. An idle daemon is
never woken for it.
"""

import ctypes
import gc

from mqd.clock import Clock
from mqd.model.times import SECOND
from mqd.services.periodic import PeriodicTask
from mqd.storage.journal import Journal

_QUIET_FOR = 2 * SECOND
_WORTH_IT_AFTER = 0.05  # seconds of commits

# Only glibc keeps freed memory, and has this function.
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def tune_allocator() -> None:
    """Keep what glibc holds close to what mqd uses. Call this before any thread starts.

    By default each thread has an arena, where freed blocks of up to 32 MB stay for that thread alone. Here
    all threads share one, and the largest blocks go back to the system when they are freed.
    """
    if _malloc_trim:
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


class MemoryTrimmer:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._worked = self._worked_at_last_trim = 0.0
        self._is_watching = False
        self._periodic = PeriodicTask(clock, self._trim_if_quiet)
        self.run = self._periodic.run
        journal.writer.after_commit.append(self._note_commit)

    def _note_commit(self) -> None:
        if (
            not self._is_watching
            and self._journal.writer.worked > self._worked_at_last_trim + _WORTH_IT_AFTER
        ):
            self._is_watching, self._worked = True, self._journal.writer.worked
            self._periodic.due_in(_QUIET_FOR)

    async def _trim_if_quiet(self) -> int | None:
        if not self._is_watching:
            return None
        before, self._worked = self._worked, self._journal.writer.worked
        if self._worked - before > _WORTH_IT_AFTER:
            return _QUIET_FOR
        self._is_watching, self._worked_at_last_trim = False, self._worked
        await self._journal.drop_caches()
        gc.collect()
        if _malloc_trim:
            _malloc_trim(0)
        return None
