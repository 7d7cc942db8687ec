"""Composed mail, in a cache bounded in bytes. Everything else stays on disk."""

from mqd.mail.compose import Letter, Sender, compose
from mqd.mail.seals import Seals
from mqd.model import Content, Message

CAPACITY = 32 << 20
_ALWAYS_KEPT = 3  # however large, or lists that take turns would evict each other at every mail
_OVERHEAD = 600  # bytes of Python objects around each letter


class Letters:
    def __init__(self, default_sender: Sender, seals: Seals) -> None:
        self.seals = seals
        self.default_sender = default_sender
        self._letters: dict[int, Letter] = {}
        self._size = 0
        self.get = self._letters.get

    @property
    def has_room(self) -> bool:
        """Whether a letter can be added early, without pushing out one that is needed sooner."""
        return self._size < CAPACITY * 3 // 4

    def compose(self, message: Message, content: Content) -> Letter:
        return compose(message, content, self.default_sender, self.seals)

    def compose_preview(self, message: Message, content: Content) -> Letter:
        """Compose a letter for its sender to look at. Its unsubscribe links do nothing."""
        return compose(message, content, self.default_sender, self.seals.for_previews())

    def add(self, letter: Letter) -> None:
        self.discard(letter.message.id)
        self._size += letter.size + _OVERHEAD
        while self._size > CAPACITY and len(self._letters) >= _ALWAYS_KEPT:
            self.discard(next(iter(self._letters)))
        self._letters[letter.message.id] = letter

    def discard(self, message: int) -> None:
        if letter := self._letters.pop(message, None):
            self._size -= letter.size + _OVERHEAD

    def clear(self) -> None:
        self._letters.clear()
        self._size = 0
