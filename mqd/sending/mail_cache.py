"""Owns the composed mail that is in memory, and loads more from the journal as its turn nears.

The cache is bounded in bytes, and everything else stays on disk. Large mail and templates are composed on
another thread. The window's listeners are told when what was asked for is ready, or has failed.
"""

import asyncio
from typing import NamedTuple

from cachetools import FIFOCache

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.mail.compose import ComposedMail
from mqd.model.ids import public_id
from mqd.model.records import Abilities, Content, Delivery, Message
from mqd.model.times import SECOND
from mqd.sending.composer import Composer
from mqd.sending.window import Window
from mqd.services.incidents import Incidents
from mqd.shortage import is_shortage
from mqd.storage import reads
from mqd.storage.database import is_damage
from mqd.storage.journal import Journal

CAPACITY = 32 << 20
_ALWAYS_KEPT = 3  # mails, however large, or lists that take turns would evict each other at every copy
_OVERHEAD = 600  # bytes of Python objects around each mail
_READ_AHEAD_SIZE = 1 << 20
_COMPOSE_ON_THE_LOOP_UP_TO = 1 << 20


class Failure(NamedTuple):
    """Why a message could not be composed."""

    message: Message | None  # only after a shortage, when its deliveries must be postponed
    error: Exception
    until: int  # then composing it is tried again


class MailCache:
    def __init__(
        self, journal: Journal, composer: Composer, window: Window, incidents: Incidents, clock: Clock
    ) -> None:
        self.is_loading = False
        self._journal = journal
        self._composer = composer
        self._window = window
        self._incidents = incidents
        self._clock = clock
        self._mails: FIFOCache[int, ComposedMail] = FIFOCache(CAPACITY, _size_of)
        self._wanted: asyncio.Queue[list[int]] = asyncio.Queue()
        self._copying: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self.get = self._mails.get

    def reconfigure(self, config: Config) -> None:
        """What is cached may have the old default sender."""
        self._mails.clear()

    def failure(self, message: int, now: int) -> Failure | None:
        found = self._failures.get(message)
        return found if found and now < found.until else None

    def discard(self, message: int) -> None:
        self._mails.pop(message, None)

    def add_new(self, message: Message, content: Content) -> None:
        """Spare new mail a read from the journal, unless that would push out mail that is needed sooner."""
        if _is_quick_to_compose(content) and self._mails.currsize < CAPACITY * 3 // 4:
            self._mails[message.id] = self._composer.compose(message, content)

    def load(self, messages: list[int]) -> None:
        """Have the first message composed, and as many of the others as are worth reading ahead."""
        self.is_loading = True
        self._wanted.put_nowait([message for message in messages if message not in self._mails])

    def copy_ahead(self, mail: ComposedMail, delivery: Delivery, abilities: Abilities) -> None:
        """Make a slow first copy on another thread. The mail keeps the result, so the next one is quick."""

        def done(copying: asyncio.Future[list[bytes]]) -> None:
            if not copying.cancelled():
                copying.exception()  # it is raised again when the delivery is leased
            self._copying.discard(mail.message.id)
            self._window.notify_soon()

        if mail.message.id not in self._copying:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, mail.copy, delivery, abilities).add_done_callback(done)
            self._copying.add(mail.message.id)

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

    async def _compose(self, messages: list[int]) -> Exception | None:
        """Returns the error that stopped it, if any."""
        try:
            found = await self._journal.read(reads.contents, messages, _READ_AHEAD_SIZE)
            if not found or found[0][0].id != messages[0]:
                return LookupError("the journal has no content for this message")
            for message, content in reversed(found):  # the first is added last, so that it is evicted last
                if _is_quick_to_compose(content):
                    self._mails[message.id] = self._composer.compose(message, content)
                else:
                    self._mails[message.id] = await asyncio.to_thread(
                        self._composer.compose, message, content
                    )
        except Exception as error:
            if is_damage(error):
                raise
            return error
        return None

    async def _note_failure(self, message_id: int, error: Exception) -> None:
        message = None
        if is_shortage(error) and (summary := await self._journal.read(reads.summary, message_id)):
            message = summary.message
        self._incidents.note("compose a mail", error, about=f"message {public_id(message_id, '...')}")
        now = self._clock.now()
        self._failures = {
            number: failure for number, failure in self._failures.items() if now < failure.until
        }
        self._failures[message_id] = Failure(message, error.with_traceback(None), now + SECOND)


def _size_of(mail: ComposedMail) -> int:
    return min(mail.size + _OVERHEAD, CAPACITY // _ALWAYS_KEPT)


def _is_quick_to_compose(content: Content) -> bool:
    """A template must be parsed first, which can take long."""
    return content.size <= _COMPOSE_ON_THE_LOOP_UP_TO and not (content.extras and content.extras.values)
