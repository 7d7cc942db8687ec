"""Pause, resume, cancel and `send_at`.

A halt holds from the moment that it is asked for: until the message's rows have all followed it, the
dispatcher passes over the message's deliveries.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from mqd.clock import Clock
from mqd.model.errors import Conflict, Invalid
from mqd.model.ids import POSITION_BITS
from mqd.model.records import Message
from mqd.model.states import StopFlag
from mqd.model.times import MINUTE
from mqd.sending.window import Window
from mqd.services.periodic import PeriodicTask
from mqd.storage import stops as halts
from mqd.storage.journal import Journal

_NONE = StopFlag(0)
_LOOK_AGAIN = 50


@dataclass(slots=True)
class _Sweep:
    message: Message
    cursor: int | None  # None: it waits for its stragglers
    stop: int
    stragglers: set[int] = field(default_factory=set)  # were on the wire when it passed

    @classmethod
    def over(cls, message: Message) -> "_Sweep":
        first = message.id << POSITION_BITS
        return cls(message, first, first + message.accepted)


class Stops:
    def __init__(self, journal: Journal, window: Window, clock: Clock) -> None:
        self._journal = journal
        self._writer = journal.writer
        self._window = window
        self._clock = clock
        self._sweeps: dict[int, _Sweep] = {}
        self._turn = asyncio.Lock()  # a step must not meet a halt other than the one that it began under
        self._sweeping = PeriodicTask(clock, self._sweep)
        self._releasing = PeriodicTask(clock, self._release)

    async def load(self) -> None:
        for message in await self._journal.read(halts.unfollowed):
            self._window.halted.add(message.id)
            self._sweeps[message.id] = _Sweep.over(message)

    def tasks(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {"pause or cancel mail": self._sweeping.run, "release scheduled mail": self._releasing.run}

    def expect(self, send_at: int) -> None:
        self._releasing.due_in(min(send_at - self._clock.wall(), MINUTE))

    async def pause(self, message: Message) -> None:
        await self._change(message, StopFlag.PAUSED, _NONE)

    async def resume(self, message: Message) -> None:
        await self._change(message, _NONE, StopFlag.PAUSED)

    async def reschedule(self, message: Message, send_at: int) -> None:
        send_at = max(send_at, self._clock.wall())
        if not await self._writer.call(halts.reschedule, message.id, send_at):
            raise Invalid("only a mail that is still scheduled can be given another time", "id")
        self.expect(send_at)

    async def cancel(self, message: Message) -> None:
        """Returns once all but the recipients on the wire count as cancelled."""
        await self._change(message, StopFlag.CANCELLED, _NONE)
        while await self._step(message.id):
            pass

    async def _change(self, message: Message, add: StopFlag, remove: StopFlag) -> None:
        async with self._turn:
            # Whatever the write does, the sweep finds out, and lets the message go if it is not halted.
            self._window.halt(message.id, for_good=add is StopFlag.CANCELLED)
            self._sweeps[message.id] = _Sweep.over(message)
            self._sweeping.due_in(0)
            before = await self._writer.call(halts.change, message.id, add, remove)
        if StopFlag.CANCELLED in before and add is not StopFlag.CANCELLED:
            raise Conflict("this message was cancelled", "id")

    async def _sweep(self) -> int | None:
        while any([await self._step(message) for message in list(self._sweeps)]):
            pass
        return _LOOK_AGAIN if self._sweeps else None

    async def _step(self, message_id: int) -> bool:
        """Says whether there is more that can be done now."""
        async with self._turn:
            window, sweep = self._window, self._sweeps.get(message_id)
            if sweep is None:
                return False
            message, leased = sweep.message, window.scheduler.leased
            if sweep.cursor is None:
                if not (back := sweep.stragglers - leased.keys()):
                    return False
                sweep.cursor, sweep.stop = min(back), max(back) + 1
                sweep.stragglers -= back
            on_wire = [delivery_id for delivery_id in leased if delivery_id >> POSITION_BITS == message_id]
            step = await self._writer.call(halts.follow, message, sweep.cursor, sweep.stop, on_wire)
            sweep.cursor = step.cursor
            sweep.stragglers = sweep.stragglers.union(on_wire) if step.halted else set()
            done = step.cursor is None and not sweep.stragglers
            passed_over = message_id in window.halted and (done or not step.halted)
            if passed_over:
                window.halted.remove(message_id)
            if step.changed or passed_over:
                window.changed(message.flows)
                window.notify()
            if done:
                del self._sweeps[message_id]
                await self._writer.call(halts.followed, message_id)
            return step.cursor is not None

    async def _release(self) -> int | None:
        due = True
        while due:
            async with self._turn:
                wall, now = self._clock.wall(), self._clock.now()
                _, due = await self._writer.call(
                    halts.release, wall, now, then=lambda result: self._window.changed(result[0])
                )
        moment = await self._journal.read(halts.next_release)
        # Far moments are looked at again, as the clock may be set.
        return None if moment is None else min(moment - self._clock.wall(), MINUTE)
