"""Remembers the addresses of one request, so that duplicates can be found in little memory."""

from struct import Struct

_EXACT_UP_TO = 10_000
_BUCKETS = 1 << 16
_as_bytes = Struct("q").pack


class Seen:
    """A set of addresses, which keeps only their fingerprints once it is large.

    A set of five million addresses would take 600 MB, and stop the event loop whenever it grew. A fingerprint
    has 80 bits, from two of Python's keyed hashes: 16 choose a bucket, and 64 are stored in it. The chance
    that two of five million different addresses are taken for the same is about one in ten billion.
    """

    def __init__(self) -> None:
        self.count = 0
        self._exact: set[str] = set()
        self._buckets: list[bytes] = []

    def add(self, addresses: list[str]) -> list[int]:
        """Add the addresses, and give the offsets of those that had been seen before."""
        repeats = self._add_fingerprints(addresses) if self._buckets else self._add_exactly(addresses)
        self.count += len(addresses) - len(repeats)
        if len(self._exact) > _EXACT_UP_TO:
            self._buckets = [b""] * _BUCKETS
            self._add_fingerprints(list(self._exact))
            self._exact.clear()
        return repeats

    def _add_exactly(self, addresses: list[str]) -> list[int]:
        exact = self._exact
        return [
            offset
            for offset, address in enumerate(addresses)
            if address in exact or exact.add(address)  # type: ignore[func-returns-value]
        ]

    def _add_fingerprints(self, addresses: list[str]) -> list[int]:
        buckets, repeats = self._buckets, []
        for offset, address in enumerate(addresses):
            number, fingerprint = hash(address) % _BUCKETS, _as_bytes(hash(address + " "))
            if buckets[number].find(fingerprint) < 0:
                buckets[number] += fingerprint
            else:
                repeats.append(offset)
        return repeats
