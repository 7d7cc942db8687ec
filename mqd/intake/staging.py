"""Writes a list in chunks, between other commits. Nothing shows until its message is added."""

from collections.abc import Awaitable, Callable

import msgspec

from mqd.model.errors import Unavailable
from mqd.model.records import Recipient
from mqd.services.disk_guard import RECORD_SIZE, DiskGuard
from mqd.storage import reads, writes
from mqd.storage.journal import Journal

CHUNK = 500
_CHUNKS_PER_COMMIT = 8
_BYTES_PER_COMMIT = 1 << 20


class Staging:
    """One write is under way while the next recipients are being checked."""

    def __init__(
        self,
        journal: Journal,
        disk_guard: DiskGuard,
        message: int,
        lane: int,
        observe: Callable[[bytes], None] | None,
    ) -> None:
        """With `observe`, every chunk is shown to it, and a refusal waits in `refusal` until the end."""
        self.refusal: Unavailable | None = None
        self._journal = journal
        self._disk_guard = disk_guard
        self._message = message
        self._lane = lane
        self._observe = observe
        self._position = 0
        self._backlog: int | None = None
        self._chunks: list[tuple[int, bytes]] = []
        self._writing: Awaitable[None] | None = None

    async def take(self, kept: list[Recipient]) -> list[Recipient]:
        """Returns the recipients that do not fill a chunk yet."""
        whole = len(kept) - len(kept) % CHUNK
        for start in range(0, whole, CHUNK):
            self._add(kept[start : start + CHUNK])
        size = sum(len(data) for _, data in self._chunks)
        if len(self._chunks) >= _CHUNKS_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            await self._flush()
        return kept[whole:]

    async def finish(self, kept: list[Recipient]) -> None:
        if kept:
            self._add(kept)
        await self._flush()
        await self._flush()  # waits for the write that the first began

    def _add(self, chunk: list[Recipient]) -> None:
        data = msgspec.json.encode(chunk)
        self._chunks.append((self._position, data))
        self._position += len(chunk)
        if self._observe:
            self._observe(data)

    async def _flush(self) -> None:
        chunks, self._chunks = self._chunks, []
        writing, self._writing = self._writing, None
        if self._backlog is None:
            self._backlog = await self._journal.read(reads.unexpanded)
        try:
            if writing:
                await writing
            if chunks and not self.refusal:
                to_become_rows = (self._backlog + self._position) * RECORD_SIZE
                await self._disk_guard.claim(self._lane, sum(len(data) for _, data in chunks), to_become_rows)
                self._writing = self._journal.writer.call(writes.add_chunks, self._message, chunks)
        except Unavailable as refusal:
            if not self._observe:
                raise
            self.refusal = refusal
