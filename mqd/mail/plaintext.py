"""Derives the plain-text alternative of an HTML mail.

Paragraphs, lists and the addresses of links are kept, and hidden elements are left out. Any input is
accepted, and takes linear time. `html.parser` is not used, because it is slower, and quadratic on some broken
pages.
"""

import re
from html import unescape

# Every branch also ends at the end of the text, so that nothing is scanned twice.
_MARKUP = re.compile(
    r"""<(?:
        !--.*?(?:-->|\Z)
        | [!?][^>]*+>?
        | (script|style|title|template)\b.*?(?:</\1\s*+>|\Z)
        | (/?[a-z][^\s/>]*+)((?:[^>=]++|=\s*+"[^"]*+"|=\s*+'[^']*+'|=)*+)>?
    )""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_SPACE = re.compile(r"[ \t\r\n\f]{2,}|[\t\r\n\f]")
_ENTITY = re.compile(r"&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z][A-Za-z0-9]{1,31})(?:;|(?![\w=]))")
_FILLER = re.compile("[ \xa0\xad\u034f\u2007\u200b\u200c\ufeff]+")  # pads the preview in an inbox

_PADDING = re.compile("(?:[ \xa0\u2007]?[\xad\u034f\u200b\u200c\ufeff]){3,}+[ \xa0]?")
_HIDDEN = re.compile(r"""display\s*+:\s*+none|^[^"']*?\shidden(?:[\s=]|$)""", re.IGNORECASE)
_BLOCK = re.compile(r"display\s*+:\s*+block", re.IGNORECASE)

# Without a mark, a price that is struck out would look valid, and $30<sup>99</sup> would be $3099.
_MARKS = {"s": "~", "/s": "~", "del": "~", "/del": "~", "strike": "~", "/strike": "~", "sup": "^"}
_MAY_HIDE = ("div", "span", "p", "table", "tr", "td", "a", "section", "center")
_PARAGRAPHS = ["p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "ul", "ol", "dl", "table", "hr"]
_BETWEEN_CELLS = " | "
_LINES = ["div", "tr", "li", "dt", "dd", "section", "article", "header", "footer", "center", "address"]
_BREAKS = dict.fromkeys(_LINES, 1) | dict.fromkeys(_PARAGRAPHS, 2)
_MOST_PIECES = 10_000  # of text, before they are joined; each takes some sixty bytes


def from_html(html: str) -> str:
    page = _Page()
    start = 0
    for found in _MARKUP.finditer(html):
        if found.start() > start:
            page.text(html[start : found.start()])
        start = found.end()
        if found[2]:
            page.tag(found[2].lower(), found[3])
            if len(page.written) > page.joined + _MOST_PIECES:
                page.join_pieces()
    page.text(html[start:])
    text = "".join(page.written).rstrip()
    return text and text + "\n"


class _Page:
    def __init__(self) -> None:
        self.written: list[str] = []
        self.joined = 0  # how many of those are joined from smaller ones
        self._breaks = 0  # line breaks to write before the next word
        self._lead = ""  # a space or a list item's mark to write before the next word
        self._preformatted = 0
        self._hidden: tuple[str, int] | None = None  # the element, and how deep in its kind
        self._numbers: list[int | None] = []  # of each open list's last item; None for bullets
        self._link: tuple[str, int] | None = None  # the address, and where its words begin

    def text(self, source: str) -> None:
        if self._hidden:
            return
        if self._preformatted:
            self._write(_decode(source))
            return
        text = "" if source.isspace() else _decode(_SPACE.sub(" ", source))
        text = text if text.isascii() else _PADDING.sub(" ", text)
        words = text.strip(" ")
        if not words or _FILLER.fullmatch(words):
            self._lead = self._lead or " "
            return
        if text[0] == " ":
            self._lead = self._lead or " "
        self._write(words.replace("\xa0", " "))
        self._lead = " " if text[-1] == " " else ""

    def tag(self, name: str, attributes: str) -> None:
        closes, kind = name[0] == "/", name.lstrip("/")
        if self._hidden:
            if kind == self._hidden[0]:
                depth = self._hidden[1] + (-1 if closes else 1)
                self._hidden = (kind, depth) if depth else None
        elif attributes and name in _MAY_HIDE and _HIDDEN.search(attributes):
            self._hidden = (kind, 1)
        elif name in _MARKS:
            self._write(_MARKS[name])
        elif name == "span" and _BLOCK.search(attributes):
            self._breaks = max(self._breaks, 1)
        elif kind in ("ul", "ol"):
            if closes:
                del self._numbers[-1:]
            self._breaks = max(self._breaks, 1 if self._numbers else 2)
            if not closes:
                start = _attribute(attributes, "start")
                first = int(start) if start.isdecimal() and len(start) < 9 else 1
                self._numbers.append(first - 1 if kind == "ol" else None)
        elif kind in _BREAKS:
            self._breaks = max(self._breaks, _BREAKS[kind])
            if kind == "pre":
                self._preformatted = max(0, self._preformatted + (-1 if closes else 1))
            elif kind == "li":
                self._lead = "" if closes else self._next_mark()
        elif kind == "br":
            self._breaks = min(self._breaks + 1, 2)
        elif kind in ("td", "th"):
            self._lead = _BETWEEN_CELLS if self._lead in ("", " ") else self._lead
        elif name == "img":
            self.text(_attribute(attributes, "alt"))
        elif kind == "a":
            if not closes and self.written and self.written[-1].endswith(">"):
                self._lead = self._lead or " "
            self._end_link()
            address = "" if closes else _decode(_attribute(attributes, "href")).strip()
            if address and not address.lower().startswith(("#", "cid:", "data:", "javascript:")):
                self._link = (address, len(self.written))

    def join_pieces(self) -> None:
        """The words of an open link stay apart from what came before them."""
        written, link = self.written, self._link
        if link and link[1] >= self.joined:
            written[self.joined : link[1]] = before = ["".join(written[self.joined : link[1]])] * (
                link[1] > self.joined
            )
            self.joined += len(before)
            self._link = (link[0], self.joined)
        if len(written) > self.joined:
            written[self.joined :] = ["".join(written[self.joined :])]
        self.joined = len(written)

    def _next_mark(self) -> str:
        indent = "  " * min(len(self._numbers) - 1, 8)
        if not self._numbers or self._numbers[-1] is None:
            return f"{indent}- "
        self._numbers[-1] += 1
        return f"{indent}{self._numbers[-1]}. "

    def _end_link(self) -> None:
        if self._link is None:
            return
        (address, start), self._link = self._link, None
        words = "".join(self.written[start:]).strip()
        if not words:
            self._lead = self._lead or " "
            self._write(address)
            self._lead = " "
        elif not words.endswith(address.removeprefix("mailto:").removeprefix("tel:")):
            self.written.append(f" <{address}>")

    def _write(self, words: str) -> None:
        at_line_start = self._breaks or not self.written
        breaks = "\n" * self._breaks if self.written else ""
        self.written.append(
            breaks + ("" if at_line_start and self._lead in (" ", _BETWEEN_CELLS) else self._lead) + words
        )
        self._breaks, self._lead = 0, ""


def _attribute(attributes: str, wanted: str) -> str:
    for name, *value in _ATTRIBUTE.findall(attributes):
        if name.lower() == wanted:
            return "".join(value)
    return ""


def _decode(text: str) -> str:
    """Decode HTML entities. `unescape` alone would turn the `&copy=1` of a link into a copyright sign."""
    return _ENTITY.sub(_decode_entity, text) if "&" in text else text


def _decode_entity(found: re.Match[str]) -> str:
    return unescape(found[0])
