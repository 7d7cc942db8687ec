"""Bytes become text by their BOM, else by the declared charset, else as UTF-8."""

import io

import pytest

from mqd import text
from mqd.mail import table
from mqd.model.errors import Unreadable
from mqd.model.records import RecipientFile

READABLE = [
    ("Zoë", "utf-8", None),
    ("Zoë", "utf-8", "us-ascii"),
    ("Zoë", "utf-8-sig", "windows-1252"),
    ("Zoë", "utf-16", "utf-8"),
    ("Zoë €", "cp1252", "latin-1"),
    ("Zoë €", "cp1252", "ISO-8859-1"),
    ("Zoë", "cp850", "cp850"),
    ("Zoë", "mac-roman", "mac-roman"),
    ("朱镕基", "gbk", "gb2312"),
    ("髙橋", "cp932", "Shift_JIS"),
    ("똠방", "cp949", "euc_kr"),
    ("한국", "iso2022_kr", "iso-2022-kr"),
    ("ไทย", "cp874", "windows-874"),
]


def names_in(data, charset=None):
    return [
        name for rows in table.read(RecipientFile(io.BytesIO(data), charset), "to") for name in rows.names
    ]


@pytest.mark.parametrize(("name", "written_as", "declared"), READABLE)
def test_a_field_and_a_file_are_decoded_alike(name, written_as, declared):
    assert text.decode(bytearray(name.encode(written_as)), declared) == name
    assert names_in(f"email,name\na@example.com,{name}".encode(written_as), declared) == [name]


@pytest.mark.parametrize("charset", ["made-up", "hex", "rot13", "utf-7", "punycode", "a\0", "é", "\ud800"])
def test_what_is_not_a_charset_is_refused_but_can_be_displayed(charset):
    with pytest.raises(ValueError, match="unknown charset"):
        text.decode(b"a", charset)
    assert text.decode_for_display(b"a\xff", charset) == "a\ufffd"


def test_an_error_names_its_line():
    with pytest.raises(ValueError, match="line 3"):
        text.decode(b"\xef\xbb\xbfa\nb\n\xe9")
    with pytest.raises(Unreadable, match="line 3"):
        names_in(b"\xef\xbb\xbfemail,name\na@example.com,A\nb@example.com,\xc3")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [3, 4, 5, 7])
def test_a_block_may_end_within_a_character_or_a_line_end(monkeypatch, line_end, block):
    monkeypatch.setattr(table, "_BLOCK", block)
    data = line_end.join(["email,name", *["a@example.com,Zoë"] * 9]).encode()
    (rows,) = table.read(RecipientFile(io.BytesIO(data)), "to")
    assert rows.names == ["Zoë"] * 9
    assert list(rows.lines) == list(range(2, 11))
