"""What a method of the HTTP API is."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mqd.model.keys import Key, Scope
from mqd.servers.http.body import Upload

Reply = tuple[int, Any]  # a status and a JSON value


class Route(NamedTuple):
    method: str
    scope: Scope
    handler: Callable[[Key, Upload], Awaitable[Reply]]
    summary: str = ""
    request: Any = None  # the types that OpenAPI is generated from
    reply: Any = dict[str, Any]


class Document(NamedTuple):
    """A reply that is not JSON."""

    body: bytes
    headers: dict[str, str]
