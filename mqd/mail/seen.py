"""Remembers the addresses of one request, so that duplicates can be found without stalling the event loop."""

from collections.abc import Iterator

_SPLIT_ABOVE = 10_000
_SHARDS = 256


class Seen:
    """A set of addresses that splits itself into shards when it is large.

    One set of a million would stop the event loop for 50 ms when it grows, and again when it is freed.
    """

    def __init__(self) -> None:
        self.count = 0
        self._shards: list[set[str]] = [set()]

    def add(self, addresses: list[str]) -> list[int]:
        """Add the addresses, and give the offsets of those that had been seen before."""
        shards, mask = self._shards, len(self._shards) - 1
        repeats = [
            offset
            for offset, address in enumerate(addresses)
            if address in (shard := shards[hash(address) & mask]) or shard.add(address)  # type: ignore[func-returns-value]
        ]
        self.count += len(addresses) - len(repeats)
        if not mask and self.count > _SPLIT_ABOVE:
            self._shards, self.count = [set() for _ in range(_SHARDS)], 0
            self.add(list(shards[0]))
        return repeats

    def forget(self) -> Iterator[None]:
        """Free the addresses, one shard for each step of the iterator. `count` keeps its value."""
        while len(self._shards) > 1:
            self._shards.pop()
            yield
