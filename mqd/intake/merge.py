"""Proves, while a list is being read, that its template renders for every recipient.

Rendering a million would take a minute, so it renders one of each kind: recipients are alike if they
have the same values present, and the same text in those that can decide the result.
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from mqd.mail.recipients import Batch
from mqd.mail.table import Rows
from mqd.mail.templates import UNSUBSCRIBE_URL, TemplateError, has_syntax, template, values_for
from mqd.mail.templates.template import Rendered, Template
from mqd.model.errors import Invalid, TooLarge
from mqd.model.records import Content, Extras, Mailbox, Recipient, address_of, name_of
from mqd.services import slow_work

MAX_OWN_VALUES = 32 << 10

_SHORT = 200
_KINDS_KEPT = 20_000
_STEPS_ON_THE_LOOP = 2000  # for one request; any further ones are slow work
_STEPS_AT_A_TIME = 5000
_RENDERED_ON_THE_LOOP_UP_TO = 32 << 10
_STEPS_FOR_A_LIST = 5_000_000
_STEPS_FOR_EACH = 100

_encode = msgspec.json.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Mailbox]).decode


class Merge:
    """The texts become a template at the first value anywhere in the request, and not before."""

    def __init__(self, content: Content, shared: dict[str, Any], owner: int) -> None:
        self._content = content
        self._owner = owner
        mailing = content.extras and content.extras.mailing
        self._has_links = bool(mailing)
        self._shared = (
            shared | {UNSUBSCRIBE_URL: mailing[1]} if mailing else shared
        )  # a stand-in, for the checks
        self._template: Template | None = None
        self._bare: list[bytes] = []  # the batches from before the first value, packed, as they may be many
        self._given: set[str] = set()  # the names that some recipient has a value for
        self._first: Rendered | None = None
        self._kinds: set[tuple[Any, ...]] = set()
        self._steps = _STEPS_FOR_A_LIST
        self._spent = 0  # steps

    async def take(
        self, batch: Batch, kept: list[Mailbox], dropped: set[int], alone: bool
    ) -> list[Recipient]:
        """Gives the kept recipients of a batch, each with the values that the template reads."""
        if self._template is None:
            if not (self._shared or (batch.has_values if isinstance(batch, Rows) else any(map(_own, batch)))):
                self._bare.append(msgspec.msgpack.encode(kept))
                return [*kept]
            await self._begin()
            while self._bare:
                earlier = _unpack(self._bare.pop(0))
                await self.take(earlier, earlier, set(), alone=False)
                await asyncio.sleep(0)
        template = self._parsed
        try:
            values = batch.values(template.names) if isinstance(batch, Rows) else _read(batch, template.names)
        except ValueError as error:
            raise Invalid(f"the recipient file: {error}", "recipient") from None
        offsets = (
            [offset for offset in range(len(batch)) if offset not in dropped]
            if dropped
            else range(len(batch))
        )
        values = [values[offset] for offset in offsets] if dropped else values
        self._steps += _STEPS_FOR_EACH * len(kept)

        def try_some(most_steps: int) -> None:
            stop_at = self._spent + most_steps
            while untried and self._spent < stop_at:
                number = untried.pop()
                recipient, own = kept[number], values[number]
                self._given.update(own)
                if not alone and len(_encode(own)) > MAX_OWN_VALUES:
                    problem = f"each recipient of a list may have {MAX_OWN_VALUES:,} bytes of values"
                    raise TooLarge(f"{problem}{_place(batch, offsets[number], recipient)}", "recipient")
                try:
                    self._try(recipient, own)
                except TemplateError as error:
                    raise self._explain(error, batch, offsets[number], recipient, alone) from None

        untried = list(self._new_kinds(kept, values))[::-1]
        if self._is_quick:
            try_some(_STEPS_ON_THE_LOOP - self._spent)
        while untried:
            await slow_work.run(self._size, self._owner, try_some, _STEPS_AT_A_TIME)
        return [
            recipient
            if not own
            else (recipient, None, own)
            if isinstance(recipient, str)
            else (recipient[0], recipient[1], own)
            for recipient, own in zip(kept, values, strict=True)
        ]

    def finish(self, count: int) -> None:
        """Make the content final if all copies are the same; else store the shared values with it."""
        if self._template is None:
            return
        builtin = (self._template.names - self._shared.keys()) & {"email", "name"}
        has_link = self._has_links and UNSUBSCRIBE_URL in self._template.names
        if self._first and not has_link and (count == 1 or not (self._given or builtin)):
            self._apply(self._first)
            return
        extras = self._content.extras = self._content.extras or Extras()
        extras.values = _encode(
            {name: self._shared[name] for name in sorted(self._template.names & self._shared.keys())}
        )

    async def render_for_all(self, only_to: Mailbox | None, own: dict[str, Any]) -> None:
        """For a mail that several people share."""
        if self._shared or own:
            await self._begin()
            self._given.update(own)
            builtin = {"email": address_of(only_to), "name": name_of(only_to)} if only_to else {}
            render = partial(self._parsed.render, builtin | self._shared | own)
            self._apply(render() if self._is_quick else await slow_work.run(self._size, self._owner, render))

    def warnings(self) -> list[str]:
        if self._template is None:
            if UNSUBSCRIBE_URL in f"{self._content.body}{self._content.html}":
                return [f"without list, there is no {UNSUBSCRIBE_URL}, and the text goes as typed"]
            return [
                "the text has "
                "{{ or {%, but with no values in the request it is no template, and goes as typed"
            ]
        unknown = (
            self._template.inputs - self._given - self._shared.keys() - {"email", "name", "now", "today"}
        )
        return (
            [f"the template reads {', '.join(sorted(unknown))[:300]}, which nobody has a value for"]
            if unknown
            else []
        )

    @property
    def _size(self) -> int:
        return len(self._content.body) + len(self._content.html or "")

    @property
    def _is_quick(self) -> bool:
        return self._size <= _RENDERED_ON_THE_LOOP_UP_TO

    @property
    def _parsed(self) -> Template:
        assert self._template
        return self._template

    async def _begin(self) -> None:
        extras = self._content.extras
        for name, value in extras.headers if extras else ():
            if has_syntax(value):
                problem = f"headers.{name} holds {{{{ or {{%, but only subject, body and html are templates"
                raise Invalid(problem, f"headers.{name}")
        self._template = template.recall(self._content) or await slow_work.run(
            self._size, self._owner, template.parse, self._content
        )

    def _new_kinds(self, kept: list[Mailbox], values: list[dict[str, Any]]) -> Iterable[int]:
        template, kinds = self._parsed, self._kinds
        decisive = template.decisive
        if len(kinds) > _KINDS_KEPT:
            kinds.clear()
        builtin = template.names & {"email", "name"}
        for number, own in enumerate(values):
            kind: list[Any] = [
                name
                if type(value) is str
                and name not in decisive
                and len(value) < _SHORT
                and value.strip()
                and (len(value) != 5 or value.lower() != "false")
                else (name, _summary(value, name in decisive))
                for name, value in own.items()
            ]
            if builtin:
                recipient = kept[number]
                kind.append(isinstance(recipient, str))
                kind += [address_of(recipient)] if "email" in decisive else []
                kind += [name_of(recipient)] if "name" in decisive else []
            if (found := tuple(kind)) not in kinds:
                kinds.add(found)
                yield number

    def _try(self, recipient: Mailbox, own: dict[str, Any]) -> None:
        rendered = self._parsed.render(
            values_for(self._shared, address_of(recipient), name_of(recipient), own)
        )
        self._first = self._first or rendered
        self._spent += 10 + rendered.steps
        if self._spent > self._steps:
            problem = "the template takes too much work to check for so many different recipients"
            raise TooLarge(f"{problem}; simplify it, or send the list in parts", "recipient")

    def _apply(self, rendered: "Rendered") -> None:
        content = self._content
        content.subject, content.body = rendered.subject, "".join(rendered.body).replace("\0", "")
        if content.extras and rendered.html is not None:
            content.extras.html, content.extras.body_is_derived = (
                "".join(rendered.html).replace("\0", ""),
                False,
            )

    def _explain(
        self, error: TemplateError, batch: Batch, offset: int, recipient: Mailbox, alone: bool
    ) -> TemplateError:
        columns = (
            f". {batch.describe_columns(error.missing)}" if isinstance(batch, Rows) and error.missing else ""
        )
        place = "" if alone and not columns else _place(batch, offset, recipient)
        return TemplateError(f"{error}{place}{columns}", error.field)


def _own(entry: object) -> dict[str, Any] | None:
    return entry.get("vars") if isinstance(entry, dict) else None


def _read(entries: list[Any], names: set[str]) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in sorted(own.items()) if name in names and value is not None}
        if own
        else {}
        for own in map(_own, entries)
    ]


def _summary(value: object, decisive: bool) -> object:
    if not decisive and type(value) in (int, float) and abs(value) < 1e30:  # type: ignore[arg-type]
        return int
    data = _encode(value)
    return data if len(data) < _SHORT else hash(data)


def _place(batch: Batch, offset: int, recipient: Mailbox) -> str:
    line = f", on line {batch.lines[offset]} of the file" if isinstance(batch, Rows) else ""
    return f" (for {address_of(recipient)}{line})"
