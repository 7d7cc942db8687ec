"""Has composed mails composed ahead of their leases, and keeps slow work on them off the loop."""

import asyncio
from typing import NamedTuple

from mqd.clock import Clock
from mqd.mail.compose import ComposedMail
from mqd.model.ids import POSITION_BITS
from mqd.model.records import Abilities, Content, Delivery, Message
from mqd.model.times import SECOND
from mqd.sending.mail_cache import MailCache
from mqd.sending.window import Window
from mqd.services.incidents import Incidents
from mqd.shortage import is_shortage
from mqd.storage import reads
from mqd.storage.database import is_damage
from mqd.storage.journal import Journal

_READ_AHEAD = 100
_READ_AHEAD_SIZE = 1 << 20
_COMPOSE_ON_THE_LOOP_UP_TO = 1 << 20


class Failure(NamedTuple):
    """Why a message has no composed mail."""

    message: Message | None  # only after a shortage, when its deliveries must be postponed
    error: Exception
    until: int  # then composing it is tried again


class Loader:
    """The window's listeners are told when what was asked for is ready, or has failed."""

    def __init__(
        self, journal: Journal, mail_cache: MailCache, window: Window, incidents: Incidents, clock: Clock
    ) -> None:
        self.is_loading = False
        self._journal = journal
        self._mail_cache = mail_cache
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
        if content.size <= _COMPOSE_ON_THE_LOOP_UP_TO and not is_template and self._mail_cache.has_room:
            self._mail_cache.add(self._mail_cache.compose(message, content))

    def load(self, delivery: Delivery) -> None:
        """Its composed mail, and those of the deliveries behind it."""
        if not self.is_loading:
            self.is_loading = True
            deliveries = [delivery, *self._window.scheduler.upcoming(delivery, _READ_AHEAD)]
            messages = dict.fromkeys(each.id >> POSITION_BITS for each in deliveries)
            self._wanted.put_nowait([message for message in messages if not self._mail_cache.get(message)])

    def copy_ahead(self, mail: ComposedMail, delivery: Delivery, abilities: Abilities) -> None:
        def done(copying: asyncio.Future[list[bytes]]) -> None:
            if not copying.cancelled():
                copying.exception()  # it comes again when the delivery is leased
            self._copying.discard(mail.message.id)
            self._window.notify_soon()

        if mail.message.id not in self._copying:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, mail.copy, delivery, abilities).add_done_callback(done)
            self._copying.add(mail.message.id)

    async def _compose(self, messages: list[int]) -> Exception | None:
        """The first message, and as many others as are worth reading ahead. Returns what stopped it."""
        try:
            found = await self._journal.read(reads.contents, messages, _READ_AHEAD_SIZE)
            if not found or found[0][0].id != messages[0]:
                return LookupError("the journal has no content for this message")
            for message, content in reversed(found):
                is_template = content.extras and content.extras.values
                if content.size <= _COMPOSE_ON_THE_LOOP_UP_TO and not is_template:
                    self._mail_cache.add(self._mail_cache.compose(message, content))
                else:
                    self._mail_cache.add(await asyncio.to_thread(self._mail_cache.compose, message, content))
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
