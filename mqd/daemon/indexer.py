"""Feeds new recipients to the search index, a moment after their commit, and compacts the index.

A search also reads the rows that are not indexed yet, so being late makes it slower but never wrong.
"""

from mqd.clock import Clock
from mqd.model.times import SECOND
from mqd.services.periodic import PeriodicTask
from mqd.storage import lookup, reads
from mqd.storage.journal import Journal

_DELAY = SECOND // 4  # so that the index is written in batches


class Indexer:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._writer = journal.writer
        self._is_due = True
        self._most_on_record = 0  # since the index was last compacted
        self._periodic = PeriodicTask(clock, self._catch_up)
        self.run = self._periodic.run
        journal.writer.after_commit.append(self._note_commit)

    async def note_size(self) -> None:
        """Call this before records are removed."""
        self._most_on_record = max(self._most_on_record, await self._on_record())

    async def compact(self) -> bool:
        """Compact the index if the record has halved, and return whether it had.

        Otherwise there is no need, because new mail makes the index drop old entries as it goes.
        """
        if (left := await self._on_record()) * 2 >= self._most_on_record:
            return False
        self._most_on_record, is_beginning = left, True
        if left <= lookup.REBUILT_UP_TO:
            await self._writer.call(lookup.start_over)
            return True
        while await self._writer.call(lookup.compact, is_beginning):
            is_beginning = False
        return True

    def _note_commit(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._periodic.due_in(_DELAY)

    async def _catch_up(self) -> None:
        self._is_due = False
        # The read spares a commit when there is nothing to do, which would only ask for another.
        while await self._journal.read(lookup.is_behind) and await self._writer.call(lookup.catch_up):
            pass

    async def _on_record(self) -> int:
        counts, _ = await self._journal.read(reads.totals)
        return sum(counts.values())
