"""How long some recipients will take, at the speeds and under the limits of the relays that share them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mqd.model.times import DAY
from mqd.scheduler.limits import Limiter, Window

_FURTHEST = 36_500 * DAY


class Carrier(NamedTuple):
    limiter: Limiter
    speed: float  # recipients a millisecond, were there no limits


def work_until_done(own: int, key: int, others: Iterable[tuple[int, int]]) -> int:
    """Keys take turns, and so do a key's lists. `others` has the key and the recipients left of each."""
    by_key: dict[int, int] = {key: own}
    for other, left in others:
        by_key[other] = by_key.get(other, 0) + (min(left, own) if other == key else left)
    return sum(min(left, by_key[key]) for left in by_key.values())


def duration(count: int, carriers: Sequence[Carrier], lane: int, start: int) -> int:
    short, long = 0, _FURTHEST
    while long - short > max(100, short // 1000):
        middle = min((short + long) // 2, 4 * short + 1000)
        if sum(_carried(each, lane, start, middle) for each in carriers) >= count:
            long = middle
        else:
            short = middle
    return long


def _carried(carrier: Carrier, lane: int, start: int, elapsed: int) -> float:
    limiter = carrier.limiter
    speed = min(carrier.speed, 1 / limiter.interval) if limiter.interval else carrier.speed
    caps = (_under_cap(window, lane, start, elapsed, speed) for window in limiter.windows if window.is_cap)
    return min(speed * elapsed, *caps, float("inf"))


def _under_cap(window: Window, lane: int, start: int, elapsed: int, speed: float) -> float:
    """Each place comes free again one window after it was taken."""
    rounds, rest = divmod(elapsed, window.span)
    taken = sum(count for moment, count in window.buckets if moment + window.span > start + rest)
    most = window.most[lane]
    return rounds * most + min(max(0, most - taken), speed * rest)
