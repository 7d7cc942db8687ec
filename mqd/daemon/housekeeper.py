"""Work that nobody asks for: expiring overdue mail, indexing, and removing what retention has run out on."""

from collections.abc import Awaitable, Callable

from mqd.clock import Clock
from mqd.config.settings import Storage
from mqd.model.times import DAY, MINUTE, SECOND
from mqd.sending.window import Window
from mqd.services.periodic import PeriodicTask
from mqd.storage import lookup, reads, upkeep
from mqd.storage.journal import Journal

RECEIPT_LIFE = DAY


class Housekeeper:
    def __init__(self, journal: Journal, window: Window, settings: Storage, clock: Clock) -> None:
        self.settings = settings
        self.being_written: set[int] = set()  # lists whose chunks are not debris, though they look it
        self.keeps_receipts = False  # for now, however old
        self._journal = journal
        self._writer = journal.writer
        self._window = window
        self._clock = clock
        self._expiry = PeriodicTask(clock, self._expire)
        self._tidying = PeriodicTask(clock, self._tidy)
        self._indexing = PeriodicTask(clock, self._index)
        self._indexing_is_due = False
        self._most_indexed = 0
        window.on_new_rows = self.index_soon

    def tasks(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {
            "expire overdue mail": self._expiry.run,
            "remove old records": self._tidying.run,
            "index addresses": self._indexing.run,
        }

    def expect_expiry(self, expires_at: int) -> None:
        self._expiry.due_in(expires_at - self._clock.wall())

    def list_ended(self, message: int) -> None:
        """If its message was not added, its chunks can go."""
        if message in self.being_written:
            self.being_written.remove(message)
            self.tidy_soon()

    def tidy_soon(self) -> None:
        self._tidying.due_in(0)

    def index_soon(self) -> None:
        if not self._indexing_is_due:
            self._indexing_is_due = True
            self._indexing.due_in(SECOND // 4)

    async def _index(self) -> None:
        self._indexing_is_due = False
        while await self._writer.call(lookup.catch_up):
            pass

    async def _expire(self) -> int | None:
        window = self._window
        cursor: tuple[int, int] | None = (0, 0)
        while cursor is not None:
            now, leased = self._clock.wall(), list(window.scheduler.leased)
            _, cursor = await self._writer.call(
                upkeep.expire, now, leased, cursor, then=lambda result: window.changed(result[0])
            )
        moment = await self._journal.read(upkeep.next_expiry)
        if moment is None:
            return None
        # What is still overdue was on the wire. Far deadlines are looked at again, as the clock may be set.
        remaining = moment - self._clock.wall()
        return min(remaining, MINUTE) if remaining > 0 else SECOND

    async def _tidy(self) -> int:
        now, busy, worked = self._clock.wall(), True, False
        self._most_indexed = max(self._most_indexed, await self._on_record())
        while busy:
            busy = (
                await self._writer.call(upkeep.delete_orphan_rows, self.being_written)
                or await self._writer.call(upkeep.give_back_space)
                or await self._writer.call(
                    upkeep.forget,
                    now - self.settings.retention,
                    0 if self.keeps_receipts else now - RECEIPT_LIFE,
                )
                or await self._compact_index()
            )
            worked |= busy
        if worked:
            await self._writer.checkpoint()
        return min(max(self.settings.retention // 10, SECOND), 10 * MINUTE)

    async def _on_record(self) -> int:
        return sum((await self._journal.read(reads.totals))[0].values())

    async def _compact_index(self) -> bool:
        """New mail makes the index drop old entries as it goes. This is for a record that has shrunk."""
        if (left := await self._on_record()) * 2 >= self._most_indexed:
            return False
        self._most_indexed, beginning = left, True
        if left <= lookup.REBUILT_UP_TO:
            await self._writer.call(lookup.start_over)
            self.index_soon()
            return True
        while await self._writer.call(lookup.compact, beginning):
            beginning = False
        return True
