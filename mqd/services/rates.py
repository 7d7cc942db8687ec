"""Counts events in total and for each of the last 60 seconds, in constant memory."""

from collections import deque

from mqd.model.times import SECOND

_WINDOW = 60


class Rate:
    def __init__(self) -> None:
        self.total = 0
        self._seconds: deque[list[int]] = deque([[0, 0]], _WINDOW)  # second, count

    def add(self, now: int, count: int = 1) -> None:
        self.total += count
        latest = self._seconds[-1]
        if latest[0] >= now // SECOND:
            latest[1] += count
        else:
            self._seconds.append([now // SECOND, count])

    def last(self, seconds: int, now: int) -> int:
        return sum(count for second, count in self._seconds if 0 <= now // SECOND - second < seconds)
