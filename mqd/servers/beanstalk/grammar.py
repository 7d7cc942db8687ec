"""Parses a command line into the command's name and its typed arguments.

A bad line raises `Malformed` with the reply that beanstalkd would give. Where beanstalkd accepts more than
its protocol document allows, so does this parser.
"""

import re
from collections.abc import Callable
from operator import call
from typing import Any

from mqd.model.jobs import TUBE_NAME

LONGEST_LINE = 224  # with its CRLF

BAD_FORMAT = b"BAD_FORMAT\r\n"
UNKNOWN_COMMAND = b"UNKNOWN_COMMAND\r\n"


def _number(digits: bytes) -> int:
    if (value := int(digits)) >> 32:
        raise ValueError(digits)
    return value


def _id(digits: bytes) -> int:
    if (value := int(digits)) >> 64:
        raise ValueError(digits)
    return min(value, (1 << 63) - 1)


_PARTS: dict[str, tuple[str, Callable[[bytes], Any]]] = {
    "n": (r" +(\d+)", _number),
    "i": (r" +(\d+)", _id),
    "t": (f" ({TUBE_NAME})", bytes.decode),
    "T": (f" +({TUBE_NAME})", bytes.decode),
    "*": (r" +([-+]?\d+).*", int),
}
_ARGUMENTS = {
    "put": "nnnn",
    "release": "inn",
    "bury": "in",
    "pause-tube": "Tn",
    **dict.fromkeys(("reserve-with-timeout", "kick"), "*"),
    **dict.fromkeys(("delete", "touch", "peek", "reserve-job", "kick-job", "stats-job"), "i"),
    **dict.fromkeys(("use", "watch", "ignore", "stats-tube"), "t"),
    **dict.fromkeys(("reserve", "peek-ready", "peek-delayed", "peek-buried", "stats", "quit"), ""),
    **dict.fromkeys(("list-tubes", "list-tube-used", "list-tubes-watched"), ""),
}
COMMANDS = tuple(_ARGUMENTS)
_SHAPES = {
    name.encode(): (
        name,
        re.compile((name + "".join(_PARTS[kind][0] for kind in kinds)).encode()).fullmatch,
        [_PARTS[kind][1] for kind in kinds],
    )
    for name, kinds in _ARGUMENTS.items()
}
_is_almost_a_command = re.compile(
    rb"(put|peek|delete|release|bury|kick|kick-job|touch|use|watch|ignore) "
    rb"|reserve|stats|list-tubes|list-tube-used|peek-(ready|delayed|buried)|pause-tube|.*\0",
    re.DOTALL,
).match
_is_http = re.compile(rb"[A-Z]+ .* HTTP/1\.\d|Host: .*").fullmatch


class Malformed(Exception):
    """A command line cannot be parsed. The exception's argument is the reply to send."""


def parse(line: bytes) -> tuple[str, list[Any]]:
    if shape := _SHAPES.get(line.partition(b" ")[0]):
        name, match, readers = shape
        if found := match(line):
            try:
                return name, list(map(call, readers, found.groups()))
            except ValueError:
                raise Malformed(BAD_FORMAT) from None
    # Any web page can make a browser post to this port, and the body would be read as commands.
    if line.startswith(b"quit") or _is_http(line):
        return "quit", []
    raise Malformed(BAD_FORMAT if _is_almost_a_command(line) else UNKNOWN_COMMAND)
