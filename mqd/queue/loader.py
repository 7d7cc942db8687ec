"""Has letters composed ahead of their leases, and keeps slow work on them off the loop."""

import asyncio
from typing import NamedTuple

from mqd.clock import Clock
from mqd.mail.compose import Letter
from mqd.model import (
    POSITION_BITS,
    SECOND,
    Abilities,
    Content,
    Job,
    Message,
)
from mqd.queue.incidents import Incidents
from mqd.queue.letters import Letters
from mqd.queue.window import Window
from mqd.shortage import is_shortage
from mqd.storage import reads
from mqd.storage.database import is_damage
from mqd.storage.journal import Journal

_READ_AHEAD = 100
_READ_AHEAD_SIZE = 1 << 20
_COMPOSE_ON_THE_LOOP_UP_TO = 1 << 20


class Failure(NamedTuple):
    """Why a message has no letter."""

    message: Message | None  # only after a shortage, when its jobs must be postponed
    error: Exception
    until: int  # then composing it is tried again


class Loader:
    """The window's listeners are told when what was asked for is ready, or has failed."""

    def __init__(
        self, journal: Journal, letters: Letters, window: Window, incidents: Incidents, clock: Clock
    ) -> None:
        self.is_loading = False
        self._journal = journal
        self._letters = letters
        self._window = window
        self._incidents = incidents
        self._clock = clock
        self._wanted: asyncio.Queue[list[int]] = asyncio.Queue()
        self._copying: set[int] = set()
        self._failures: dict[int, Failure] = {}

    async def run(self) -> None:
        while True:
            wanted = await self._wanted.get()
            try:
                # Only the first is needed now, so a message that cannot be composed is met alone in the end.
                if await self._compose(wanted) and (error := await self._compose(wanted[:1])):
                    await self._note_failure(wanted[0], error)
            finally:
                self.is_loading = False
                self._window.notify_soon()

    def failure(self, message: int, now: int) -> Failure | None:
        found = self._failures.get(message)
        return found if found and now < found.until else None

    def compose_early(self, message: Message, content: Content) -> None:
        """Spares new mail a read from the journal, if that holds nobody up. A template must be parsed."""
        is_template = content.extras and content.extras.values
        if content.size <= _COMPOSE_ON_THE_LOOP_UP_TO and not is_template and self._letters.has_room:
            self._letters.add(self._letters.compose(message, content))

    def load(self, job: Job) -> None:
        """Its letter, and those of the jobs behind it."""
        if not self.is_loading:
            self.is_loading = True
            jobs = [job, *self._window.scheduler.upcoming(job, _READ_AHEAD)]
            messages = dict.fromkeys(each.id >> POSITION_BITS for each in jobs)
            self._wanted.put_nowait([message for message in messages if not self._letters.get(message)])

    def copy_ahead(self, letter: Letter, job: Job, abilities: Abilities) -> None:
        def done(copying: asyncio.Future[list[bytes]]) -> None:
            if not copying.cancelled():
                copying.exception()  # it comes again when the job is leased
            self._copying.discard(letter.message.id)
            self._window.notify_soon()

        if letter.message.id not in self._copying:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, letter.copy, job, abilities).add_done_callback(done)
            self._copying.add(letter.message.id)

    async def _compose(self, messages: list[int]) -> Exception | None:
        """The first message, and as many others as are worth reading ahead. Returns what stopped it."""
        try:
            found = await self._journal.read(reads.contents, messages, _READ_AHEAD_SIZE)
            if not found or found[0][0].id != messages[0]:
                return LookupError("the journal has no content for this message")
            for message, content in reversed(found):
                is_template = content.extras and content.extras.values
                if content.size <= _COMPOSE_ON_THE_LOOP_UP_TO and not is_template:
                    self._letters.add(self._letters.compose(message, content))
                else:
                    self._letters.add(await asyncio.to_thread(self._letters.compose, message, content))
        except Exception as error:
            if is_damage(error):
                raise
            return error
        return None

    async def _note_failure(self, message_id: int, error: Exception) -> None:
        message = None
        if is_shortage(error) and (summary := await self._journal.read(reads.summary, message_id)):
            message = summary.message
        self._incidents.note(
            "compose a mail", error, about=f"the id of its message begins with {message_id:010x}"
        )
        now = self._clock.now()
        self._failures = {number: each for number, each in self._failures.items() if now < each.until}
        self._failures[message_id] = Failure(message, error.with_traceback(None), now + SECOND)
