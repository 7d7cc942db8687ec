"""Throughput and backlog over the last day, kept in memory, and a line in the log for each busy minute."""

import logging
from collections import deque
from typing import Any

from mqd.clock import Clock
from mqd.model.states import State
from mqd.model.times import MINUTE, SECOND
from mqd.sending.activity import Activity
from mqd.services.periodic import PeriodicTask
from mqd.storage import reads
from mqd.storage.journal import Journal

log = logging.getLogger(__name__)

_STEP = 10 * SECOND
_SPANS = {"hour": (_STEP, 361), "day": (4 * MINUTE, 361)}

Sample = tuple[
    int, int, int, dict[str, int]
]  # steady time, wall time, queued, and the counts since the start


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

    async def points(self, span: str) -> list[dict[str, Any]]:
        """Each has the backlog at its end, and what happened in its `seconds`."""
        samples = [*self._samples[span], await self._sample()]
        if len(samples) > 2 and samples[-1][0] - samples[-2][0] < _SPANS[span][0] // 2:
            del samples[-2]  # so short a time would give a wild rate
        return [
            {"at": wall // SECOND, "seconds": (now - earlier[0]) / SECOND, "queued": queued}
            | {name: count - earlier[3][name] for name, count in counts.items()}
            for earlier, (now, wall, queued, counts) in zip(samples[:1] + samples, samples, strict=False)
        ]

    async def _sample(self) -> Sample:
        stored, _ = await self._journal.read(reads.totals)
        counts = {name: rate.total for name, rate in self._rates.items()}
        return self._clock.now(), self._clock.wall(), stored[State.QUEUED], counts

    async def _take(self) -> int:
        sample = await self._sample()
        for span, (step, _) in _SPANS.items():
            if not (kept := self._samples[span]) or sample[0] - kept[-1][0] >= step - SECOND:
                kept.append(sample)
        earlier = self._logged = self._logged or sample
        if sample[0] - earlier[0] >= MINUTE - SECOND:
            self._logged, counts = (
                sample,
                {name: count - earlier[3][name] for name, count in sample[3].items()},
            )
            if any(counts.values()):
                words = ", ".join(f"{count:,} {name}" for name, count in counts.items())
                log.info(
                    "in the last minute: %s; %s waiting",
                    words,
                    f"{sample[2]:,}",
                    extra={"counts": counts | {"queued": sample[2]}},
                )
        return _STEP
