"""Tells webhooks when a relay, the queue, the jobs or the disk start to fail, and when they recover.

An alert cannot go by mail, as mail may be what is failing. Only a change is reported. The parts that are
failing are kept in the journal, so a restart does not repeat their alerts.
"""

from typing import Any

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.feedback.webhooks import Webhooks
from mqd.model.errors import Trouble
from mqd.model.times import SECOND
from mqd.services.disk_guard import DiskGuard
from mqd.services.periodic import PeriodicTask
from mqd.status.progress import Progress
from mqd.storage.feedback import events
from mqd.storage.journal import Journal

_EVERY = 2 * SECOND


class Alerts:
    def __init__(
        self, webhooks: Webhooks, progress: Progress, disk_guard: DiskGuard, journal: Journal, clock: Clock
    ) -> None:
        self._webhooks = webhooks
        self._progress = progress
        self._disk_guard = disk_guard
        self._journal, self._writer = journal, journal.writer
        self._clock = clock
        self._settled_at = 0
        self._bad: set[str] = set()
        self._periodic = PeriodicTask(clock, self._look)

    async def run(self) -> None:
        self._bad = await self._journal.read(events.failing)
        await self._periodic.run()

    def reconfigure(self, config: Config) -> None:
        self._settled_at = self._clock.now() + SECOND  # relays take a moment to be started
        self._periodic.due_in(_EVERY)

    async def _look(self) -> int | None:
        if not self._webhooks.are_wanted:
            return None
        if self._clock.now() < self._settled_at:
            return _EVERY
        progress = await self._progress.snapshot()
        for relay in progress.relays:
            is_bad = relay.state in ("paused", "down") or relay.reason is not None
            if is_bad or relay.state == "up":
                detail = {"relay": relay.name, "cause": relay.reason, "fix": relay.advice}
                await self._note("relay", relay.name, is_bad, detail)
        if progress.mail_trouble or not any(relay.reason for relay in progress.relays):
            await self._note_trouble("queue", progress.mail_trouble)
        await self._note_trouble("jobs", progress.job_trouble)
        free, shortage = self._disk_guard.status()
        cause = shortage or (self._writer.error and f"cannot write to the journal: {self._writer.error}")
        await self._note("disk", "", bool(cause), {"free": free, "cause": cause})
        return _EVERY

    async def _note_trouble(self, part: str, trouble: Trouble | None) -> None:
        detail = {"cause": trouble and trouble.cause, "fix": trouble and trouble.fix}
        await self._note(part, "", trouble is not None, detail)

    async def _note(self, part: str, name: str, is_bad: bool, detail: dict[str, Any]) -> None:
        if is_bad != ((full_name := f"{part} {name}") in self._bad):
            self._bad ^= {full_name}
            await self._webhooks.alert(f"{part}.{'failing' if is_bad else 'recovered'}", full_name, detail)
