"""Defines a route of the HTTP API: its verb, the scope that it needs, its handler and its types."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct

from mqd.model.keys import Key, Scope
from mqd.servers.http.body import Upload


class Document(NamedTuple):
    """A reply that is not JSON, such as the metrics or a file of the web page."""

    body: bytes
    headers: dict[str, str]


Reply = tuple[int, Struct | Document]  # the HTTP status, and the body


class Route(NamedTuple):
    method: str
    scope: Scope
    handler: Callable[[Key, Upload], Awaitable[Reply]]
    summary: str = ""
    # The OpenAPI document is generated from these. A tuple lists the replies that a method can give.
    request: type[Struct] | None = None
    reply: type[Struct] | tuple[type[Struct], ...] = ()

    @property
    def replies(self) -> tuple[type[Struct], ...]:
        return self.reply if isinstance(self.reply, tuple) else (self.reply,)
