"""Wraps expressions of a parsed template, where plain Liquid would silently give a wrong result.

Most of these cases come from recipient files, in which every cell is text and an empty cell is a missing
value. `sandbox.py` puts the wrappers into the syntax tree.
"""

from typing import Any

from liquid import Expression, RenderContext
from liquid.builtin.expressions import Literal, StringLiteral
from liquid.builtin.expressions.primitive import (
    Blank,
    Empty,
    FalseLiteral,
    FloatLiteral,
    IntegerLiteral,
    TrueLiteral,
)
from liquid.exceptions import LiquidError

from mqd.mail.templates.meter import NUMBER, Missing

_FLAGS = {"true": True, "false": False}


class OrMissing(Literal[Any]):
    """`blank`, `empty` or `""`, made equal to a value that is missing, as an empty cell is."""

    def evaluate(self, _: RenderContext) -> object:
        return self

    def __eq__(self, other: object) -> bool:
        return other is None or bool(self.value == other)


class _Wrapper(Literal[Expression]):
    def __init__(self, inner: Expression) -> None:
        super().__init__(inner.token, inner)

    def __str__(self) -> str:
        return str(self.value)


class Required(_Wrapper):
    """Fails if a value is missing. It wraps the list of a loop that has no `else`."""

    def evaluate(self, context: RenderContext) -> object:
        if type(found := self.value.evaluate(context)) is Missing:
            raise found.error()
        return found


class Printable(_Wrapper):
    """Fails if an output tag would print an object, or a list that is not flat."""

    def evaluate(self, context: RenderContext) -> object:
        found = self.value.evaluate(context)
        if isinstance(found, dict | list) and any(
            item is None or isinstance(item, dict | list)
            for item in (found if isinstance(found, list) else [found])
        ):
            raise LiquidError("this is an object or a list of them; name the part to print", token=self.token)
        return found


class AsNumber(_Wrapper):
    """Reads numeric text as a number. Compared as text, "90" would be more than "100"."""

    def evaluate(self, context: RenderContext) -> object:
        found = self.value.evaluate(context)
        if isinstance(found, str) and len(found) < 40 and NUMBER.fullmatch(found):
            return int(found) if found.isdecimal() else float(found)
        return found


class AsFlag(_Wrapper):
    """Reads the texts TRUE and FALSE as booleans. As text, a spreadsheet's FALSE would count as true."""

    def evaluate(self, context: RenderContext) -> object:
        found = self.value.evaluate(context)
        return _FLAGS.get(found.lower(), found) if isinstance(found, str) and len(found) < 6 else found


def or_missing(side: Expression) -> Expression:
    if isinstance(side, Blank | Empty):
        return OrMissing(side.token, side)
    return OrMissing(side.token, "") if isinstance(side, StringLiteral) and not side.value else side


def like(side: Expression, *others: Expression) -> Expression:
    """Wrap `side` so that it is read as a number or a boolean, if it is compared with those."""
    if all(isinstance(other, IntegerLiteral | FloatLiteral) for other in others):
        return AsNumber(side)
    return AsFlag(side) if all(isinstance(other, TrueLiteral | FalseLiteral) for other in others) else side
