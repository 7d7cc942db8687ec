"""Owns the samples of throughput and backlog for the last day, and logs a line for each busy minute.

The samples are kept in memory only, and their number is fixed. A restart begins a new history.
"""

import logging
from collections import deque
from typing import NamedTuple

from mqd.clock import Clock
from mqd.model.replies.stats import HistoryPoint
from mqd.model.states import State
from mqd.model.times import MINUTE, SECOND
from mqd.sending.activity import Activity
from mqd.services.periodic import PeriodicTask
from mqd.storage import reads
from mqd.storage.journal import Journal

log = logging.getLogger(__name__)

_STEP = 10 * SECOND
_SPANS = {"hour": (_STEP, 361), "day": (4 * MINUTE, 361)}


class Sample(NamedTuple):
    steady_time: int
    wall_time: int
    queued: int
    totals: dict[str, int]  # since the start, by the names of `Activity.rates`

    def counts_since(self, earlier: "Sample") -> dict[str, int]:
        return {name: total - earlier.totals[name] for name, total in self.totals.items()}


class History:
    def __init__(self, journal: Journal, activity: Activity, clock: Clock) -> None:
        self._journal = journal
        self._rates = activity.rates
        self._clock = clock
        self._samples: dict[str, deque[Sample]] = {
            span: deque(maxlen=count) for span, (_, count) in _SPANS.items()
        }
        self._logged: Sample | None = None
        self.run = PeriodicTask(clock, self._take).run

    async def points(self, span: str) -> list[HistoryPoint]:
        """List the points of a chart, the oldest first. The last one ends now."""
        samples = [*self._samples[span], await self._sample()]
        if len(samples) > 2 and samples[-1].steady_time - samples[-2].steady_time < _SPANS[span][0] // 2:
            del samples[-2]  # a very short last interval would give a misleading rate
        return [
            HistoryPoint(
                at=sample.wall_time // SECOND,
                seconds=(sample.steady_time - earlier.steady_time) / SECOND,
                queued=sample.queued,
                **sample.counts_since(earlier),
            )
            for earlier, sample in zip(samples[:1] + samples, samples, strict=False)
        ]

    async def _sample(self) -> Sample:
        stored, _ = await self._journal.read(reads.totals)
        counts = {name: rate.total for name, rate in self._rates.items()}
        return Sample(self._clock.now(), self._clock.wall(), stored[State.QUEUED], counts)

    async def _take(self) -> int:
        sample = await self._sample()
        for span, (step, _) in _SPANS.items():
            if (
                not (kept := self._samples[span])
                or sample.steady_time - kept[-1].steady_time >= step - SECOND
            ):
                kept.append(sample)
        earlier = self._logged = self._logged or sample
        if sample.steady_time - earlier.steady_time >= MINUTE - SECOND:
            self._logged, counts = sample, sample.counts_since(earlier)
            if any(counts.values()):
                words = ", ".join(f"{count:,} {name}" for name, count in counts.items())
                log.info(
                    "in the last minute: %s; %s waiting",
                    words,
                    f"{sample.queued:,}",
                    extra={"counts": counts | {"queued": sample.queued}},
                )
        return _STEP
