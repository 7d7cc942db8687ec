"""Formats tables, times and counts for the terminal.

`table` and `one_line` remove control characters, so text from a mail cannot drive the terminal. Tables are
laid out here because importing a library for them slows mqctl by a third.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from mqd.text import for_terminal

COLOURS = {"sent": "green", "failed": "red", "bounced": "red", "expired": "red", "deferred": "yellow"}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: bool = False) -> None:
    lines = [headings, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            click.style(cell, fg=COLOURS[cell]) if cell in COLOURS and line is not headings else cell
            for cell in line
        ]
        text = "  ".join(gap + cell if numbers else cell + gap for cell, gap in zip(cells, gaps, strict=True))
        click.secho(text.rstrip(), bold=line is headings or None)


def one_line(text: str, most: int = 1000) -> str:
    text = for_terminal(" ".join(text.split()))
    return text if len(text) <= most else text[: most - 3] + "..."


def local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def until(moment: str) -> str:
    """Format a future moment, both as a wait and on the local clock."""
    then = datetime.fromisoformat(moment).astimezone()
    return f"in {span((then - datetime.now(UTC)).total_seconds())} ({then:%Y-%m-%d %H:%M %Z})"


def ago(moment: str) -> str:
    return span((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _width(text: str) -> int:
    return (
        len(text)
        if text.isascii()
        else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
    )
