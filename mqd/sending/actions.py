"""Pause, resume, cancel and retry, over one filter.

A list that is chosen whole is halted as a message, at once. Any other recipient is changed as a row.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from mqd.clock import Clock
from mqd.daemon.housekeeper import Housekeeper
from mqd.model.errors import Invalid
from mqd.model.ids import POSITION_BITS
from mqd.model.records import Message
from mqd.model.states import State, StopFlag
from mqd.model.times import SECOND
from mqd.sending.feed import Feed
from mqd.sending.stops import Stops
from mqd.sending.window import Window
from mqd.services.periodic import PeriodicTask
from mqd.storage import reads, rowwise, search
from mqd.storage.journal import Journal
from mqd.storage.search import Filter

STEP = 1000

_LOOK_AGAIN = SECOND // 10

Verb = Callable[..., rowwise.Changed]


class Done(NamedTuple):
    changed: int
    sending: int = 0  # were on the wire, and may arrive


class Actions:
    def __init__(
        self,
        journal: Journal,
        window: Window,
        feed: Feed,
        halts: Stops,
        housekeeper: Housekeeper,
        clock: Clock,
    ) -> None:
        self._journal = journal
        self._window = window
        self._feed = feed
        self._halts = halts
        self._housekeeper = housekeeper
        self._clock = clock
        self._doomed: set[int] = set()  # cancelled while on the wire
        self._finishing = PeriodicTask(clock, self._finish_cancelling)

    async def apply(self, verb: str, chosen: Filter, message: Message | None, dry_run: bool = False) -> Done:
        """`message` is given if the filter names it and nothing else."""
        if verb == "retry":
            return await self._retry(chosen, dry_run)
        if chosen.state not in (None, State.QUEUED):
            raise Invalid("only queued mail can be paused, resumed or cancelled", "state")
        chosen, changed = replace(chosen, state=State.QUEUED), 0
        whole: list[tuple[Message, int, StopFlag]] = []
        if message and (summary := await self._journal.read(reads.summary, message.id)):
            whole = [(message, summary.counts[State.QUEUED], summary.halts)]
        elif chosen.takes_whole_messages:
            found = await self._journal.search(search.whole_messages, chosen, verb == "resume")
            whole = [each for each in found if StopFlag.CANCELLED not in each[2]]
        for each, queued, halts in whole:
            changed += queued if verb == "cancel" or (StopFlag.PAUSED in halts) == (verb == "resume") else 0
            if not dry_run:
                await getattr(self._halts, verb)(each)
        ids = {each.id for each, _, _ in whole}
        on_wire = (
            0
            if dry_run or verb == "resume"
            else sum(delivery >> POSITION_BITS in ids for delivery in self._window.scheduler.leased)
        )
        rows = Done(0)
        if verb == "resume" or not message:
            counted = [each.id for each, _, halts in whole if verb != "resume" or StopFlag.PAUSED in halts]
            chosen = replace(chosen, paused={"pause": False, "resume": True}.get(verb))
            rows = await self._each(
                replace(chosen, but_messages=counted or None), None if dry_run else getattr(rowwise, verb)
            )
            if verb == "resume" and counted and not dry_run:
                await self._each(chosen, rowwise.resume)
        return Done(max(0, changed - on_wire) + rows.changed, on_wire + rows.sending)

    async def _retry(self, chosen: Filter, dry_run: bool) -> Done:
        if (chosen := replace(chosen, state=chosen.state or State.FAILED)).state not in (
            State.FAILED,
            State.EXPIRED,
            State.SUPPRESSED,
        ):
            raise Invalid("state must be failed, expired or suppressed", "state")
        chosen.sendable_at = self._clock.wall()
        done = await self._each(
            chosen, None if dry_run else rowwise.retry, self._clock.wall(), self._clock.now()
        )
        self._housekeeper.expect_expiry(0)
        return done

    async def _pages(self, chosen: Filter) -> AsyncIterator[list[int]]:
        after = None
        while ids := await self._journal.search(search.ids, chosen, after, STEP):
            yield ids
            after = ids[-1]

    async def _each(self, chosen: Filter, verb: Verb | None, *more: Any) -> Done:
        changed = sending = 0
        async for ids in self._pages(chosen):
            done = await self._apply(verb, ids, more) if verb else Done(len(ids))
            changed, sending = changed + done.changed, sending + done.sending
        return Done(changed, sending)

    async def _apply(self, verb: Verb, ids: list[int], more: tuple[Any, ...] = ()) -> Done:
        """One that is on the wire is parked in the journal, so that it gets no further attempt."""
        window, writer = self._window, self._journal.writer
        stopping = {rowwise.pause: rowwise.pause, rowwise.cancel: rowwise.doom}.get(verb)
        on_wire = [each for each in ids if each in window.scheduler.leased] if stopping else []
        window.withdrawn.update(on_wire)
        with window.passing_over(ids):
            if stopping and on_wire:
                await writer.call(stopping, on_wire)
            done = await writer.call(verb, list(set(ids).difference(on_wire)), *more)
            window.changed(done.flows)
        if verb is rowwise.cancel and on_wire:
            self._doomed.update(on_wire)
            self._finishing.due_in(_LOOK_AGAIN)
        self._feed.note(ids)
        self._housekeeper.index_soon()
        return Done(done.recipients, len(on_wire))

    async def run(self) -> None:
        self._doomed.update(await self._journal.search(rowwise.doomed))
        await self._finishing.run()

    async def _finish_cancelling(self) -> int | None:
        if back := list(self._doomed - self._window.scheduler.leased.keys()):
            await self._apply(rowwise.cancel, back)
            self._doomed.difference_update(back)
        return _LOOK_AGAIN if self._doomed else None
