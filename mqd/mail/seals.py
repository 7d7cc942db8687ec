"""What mqd puts in a mail to know it again: unsubscribe links and return paths. Neither can be forged."""

import base64
import hmac
import re
from functools import cached_property
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

UNSUBSCRIBE_PATH = "/public/unsubscribe/"

_RETURN_PATH = re.compile(r"\+([0-9a-f]{6})([0-9a-f]{1,16})-([0-9a-f]{16})@")


class Subscription(NamedTuple):
    message: str  # the public id of the one that the link was in
    address: str
    list: str


class Seals:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @cached_property
    def _cipher(self) -> AESSIV:
        return AESSIV(hmac.digest(self._secret, b"unsubscribe", "sha256"))

    def link(self, base: str, subscription: Subscription) -> str:
        """It holds all that it needs, so it outlives the record. Encrypted, as URLs end up in logs."""
        sealed = self._cipher.encrypt("\n".join(subscription).encode(), None)
        return f"{base}{UNSUBSCRIBE_PATH}{base64.urlsafe_b64encode(sealed).decode().rstrip('=')}"

    def open_link(self, token: str) -> Subscription | None:
        try:
            text = self._cipher.decrypt(base64.urlsafe_b64decode(token + "=="), None)
        except (InvalidTag, ValueError):
            return None
        return Subscription(*text.decode().split("\n"))

    def return_path(self, base: str, token: str, delivery: int) -> str:
        name, _, domain = base.rpartition("@")
        named = f"{token[:6]}{delivery:x}"
        return f"{name}+{named}-{self._proof(named)}@{domain}"

    def open_return_path(self, address: str) -> tuple[str, int] | None:
        """The start of its message's token, and its delivery."""
        found = _RETURN_PATH.search(address.lower())
        if found and hmac.compare_digest(found[3], self._proof(found[1] + found[2])):
            return found[1], int(found[2], 16)
        return None

    def _proof(self, named: str) -> str:
        return hmac.digest(self._secret, f"return {named}".encode(), "sha256")[:8].hex()
