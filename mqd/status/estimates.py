"""When each list will have had its first attempts."""

from typing import Any

from mqd.clock import Clock
from mqd.model.records import LIST_ABOVE, Delivery, Message
from mqd.model.states import StopFlag
from mqd.model.times import iso
from mqd.scheduler import forecast
from mqd.scheduler.lanes import Scheduler
from mqd.scheduler.routes import Route, Router
from mqd.sending.composer import Composer
from mqd.sending.relays import Relays
from mqd.storage import reads
from mqd.storage.journal import Journal
from mqd.storage.reads import Waiting

_CONSIDERED = 500
_SHOWN = 20


class Estimates:
    def __init__(
        self,
        journal: Journal,
        scheduler: Scheduler[Delivery],
        router: Router,
        composer: Composer,
        relays: Relays,
        clock: Clock,
    ) -> None:
        self._journal = journal
        self._scheduler = scheduler
        self._router = router
        self._composer = composer
        self._relays = relays
        self._clock = clock

    def applies_to(self, message: Message) -> bool:
        """Under a rate limit, even a few recipients can take a while."""
        if message.accepted > LIST_ABOVE:
            return True
        return message.accepted > 1 and any(each.limiter.windows for each in self._relays.states.values())

    async def finish_at(self, subject: Waiting) -> str | None:
        return self._finish_at(subject, await self._lists())

    async def lists(self) -> list[dict[str, Any]]:
        lists = await self._lists()
        return [
            {
                "id": each.message.public_id,
                "subject": each.subject,
                "accepted": each.message.accepted,
                "queued": each.queued,
                "paused": StopFlag.PAUSED in each.stop_flags,
                "send_at": iso(each.message.send_at) if StopFlag.SCHEDULED in each.stop_flags else None,
                "estimated_finish_at": self._finish_at(each, lists),
            }
            for each in lists[:_SHOWN]
        ]

    async def _lists(self) -> list[Waiting]:
        active = sorted(self._scheduler.lists())[:_CONSIDERED]
        return await self._journal.read(reads.waiting_lists, active, _CONSIDERED)

    def _finish_at(self, subject: Waiting, lists: list[Waiting]) -> str | None:
        message, route = subject.message, self._route(subject)
        now, wall = self._clock.now(), self._clock.wall()
        states = [each for each in self._relays.states.values() if each.is_up]
        carrying = [
            each
            for each in states
            if each.name in route.first
            or (not (each.settings or each.was_configured) and self._router.takes_guests)
        ]
        carrying = carrying or [each for each in states if each.name in route.backups]
        if not carrying or not subject.queued or subject.stop_flags & (StopFlag.PAUSED | StopFlag.CANCELLED):
            return None
        rivals = [
            (each.message.key, each.queued)
            for each in lists
            if each.message.id != message.id
            and each.message.lane == message.lane
            and not each.stop_flags
            and self._route(each) is route
        ]
        delay = max(0, message.due_at - wall)
        work = forecast.work_until_done(subject.queued, message.key, rivals)
        # Under a rate, bulk mail gets no turn while transactional mail waits.
        work += sum(
            each.queued
            for each in lists
            if each.message.lane < message.lane and not each.stop_flags and self._route(each) is route
        )
        carriers = [forecast.Carrier(each.limiter, each.speed(now)) for each in carrying]
        return iso(wall + delay + forecast.duration(work, carriers, message.lane, now + delay))

    def _route(self, subject: Waiting) -> Route:
        sender = subject.sender or self._composer.default_sender[0]
        return self._router.route(subject.message.lane, sender, "")
