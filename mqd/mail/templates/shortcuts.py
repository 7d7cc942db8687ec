"""Renders the commonest tags without Liquid's interpreter.

This stays because a personalised list is sent 1.45 times as fast with it. A shortcut's `find` gives the same
segments as the interpreter would, or None to leave the tag to the interpreter.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import escape

from mqd.mail.templates.meter import CHARS_PER_STEP

_REMEMBERED = 16
_NEEDS_ESCAPING = re.compile(r"""[<>&"']""").search


class Printed:
    """Renders `{{ name | filter }}`, where the value is a short text and the filters cannot fail on one."""

    def __init__(self, name: str, filters: list[Callable[[str], str]], html: bool) -> None:
        self._name = name
        self._filters = filters
        self._html = html

    def find(self, values: Mapping[str, Any]) -> Sequence[str] | None:
        text = values.get(self._name)
        if type(text) is int and not self._filters and 0 <= text < 1 << 64:
            return (str(text),)
        if type(text) is not str or not 0 < len(text) < CHARS_PER_STEP:
            return None
        for function in self._filters:
            text = function(text)
        return (escape(text) if self._html and _NEEDS_ESCAPING(text) else text,)


class Remembered:
    """Keeps the first few results of a tag that depends only on its values, such as `{% if plan == "gold"
    %}`.
    """

    def __init__(self, names: set[str]) -> None:
        self._names = tuple(names)
        self._results: dict[tuple[str | None, ...], Sequence[str]] = {}

    def find(self, values: Mapping[str, Any]) -> Sequence[str] | None:
        try:
            return self._results.get(tuple(map(values.get, self._names)))
        except TypeError:  # a list or an object
            return None

    def learn(self, values: Mapping[str, Any], segments: Sequence[str]) -> None:
        if len(self._results) < _REMEMBERED:
            key = tuple(map(values.get, self._names))
            # No numbers: 1, 1.0 and true are one key to Python, and three results to Liquid.
            if all(value is None or (type(value) is str and len(value) < CHARS_PER_STEP) for value in key):
                self._results[key] = segments
