"""Composed mail, in a cache bounded in bytes. Everything else stays on disk."""

from mqd.mail.compose import ComposedMail, Sender, compose
from mqd.mail.signed_tokens import SignedTokens
from mqd.model.records import Content, Message

CAPACITY = 32 << 20
_ALWAYS_KEPT = 3  # however large, or lists that take turns would evict each other at every mail
_OVERHEAD = 600  # bytes of Python objects around each composed mail


class MailCache:
    def __init__(self, default_sender: Sender, tokens: SignedTokens) -> None:
        self.tokens = tokens
        self.default_sender = default_sender
        self._mail_cache: dict[int, ComposedMail] = {}
        self._size = 0
        self.get = self._mail_cache.get

    @property
    def has_room(self) -> bool:
        """Whether a composed mail can be added early, without pushing out one that is needed sooner."""
        return self._size < CAPACITY * 3 // 4

    def compose(self, message: Message, content: Content) -> ComposedMail:
        return compose(message, content, self.default_sender, self.tokens)

    def compose_preview(self, message: Message, content: Content) -> ComposedMail:
        """Compose a composed mail for its sender to look at. Its unsubscribe links do nothing."""
        return compose(message, content, self.default_sender, self.tokens.for_previews())

    def add(self, mail: ComposedMail) -> None:
        self.discard(mail.message.id)
        self._size += mail.size + _OVERHEAD
        while self._size > CAPACITY and len(self._mail_cache) >= _ALWAYS_KEPT:
            self.discard(next(iter(self._mail_cache)))
        self._mail_cache[mail.message.id] = mail

    def discard(self, message: int) -> None:
        if mail := self._mail_cache.pop(message, None):
            self._size -= mail.size + _OVERHEAD

    def clear(self) -> None:
        self._mail_cache.clear()
        self._size = 0
