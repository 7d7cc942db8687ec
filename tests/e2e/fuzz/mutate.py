"""Damages good input at random. Most changes are small, so that much of the result is still accepted."""

import json
import random

# If this ever begins a header of a mail that mqd composed, or an SMTP command, input has escaped its field.
INJECTED = "X-Injected"

TEXTS = [
    *"\0\r\n\t\x0b\x0c\x1b\x1c\x7f\x85\xa0\u2028\u200b\u202e\ufeff\uffff\ud800\udc80\U0010ffff",
    *" \"'\\<>@,;:.()[]{}=?%&*/-_+|#éßİıſ²٣今😀＠。\u0301",  # noqa: RUF001
    *["", "\r\n", "\r\n ", "\r\n\r\n", "\r\r\n", "\r\n.\r\n", "\n.\n", "..", "--", "\r\n--b\r\n", "--b--"],
    *[f"{end}{INJECTED}: 1" for end in ("\r\n", "\n", "\r", "\u2028", ">\r\n", "\r\n.\r\n")],
    *[f"=?utf-8?q?a=0D=0A{INJECTED}:_1?=", "=?utf-8?b?AA==?=", "=?utf-16?b?ANg=?=", "=?x?q?=E9?=", "=?"],
    *["=?utf-7?q?+2AA-?=", "=?unicode-escape?q?\\ud800?=", "=?idna?q?xn--?=", "=?\0?q?a?=", "=\r\n", "=00"],
    *["%00", "%0D%0A", "%ED%A0%80", "%FF", "&#0;", "&#xD800;", "&#99999999;", "\\u0000", "\\ud800"],
    *["{{", "}}", "{%", "%}", "{{ name }}", "{{ x }}", "<!--", "<pre>", "<ol start=9>", "<a href='", "cid:"],
    *["nan", "inf", "-1", "0", "1e400", "1e-400", "9" * 19, "9" * 400, "9" * 5000, "null", "true"],
    *["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2030-02-30T00:00:00Z", "99999999999.9"],
    *[
        "xn--",
        "@localhost",
        "root",
        "<>",
        "List-",
        '""@example.com',
        '"a\\"b c"@example.com',
        "a@[127.0.0.1]",
    ],
    *["zoë@bücher.example", "group: a@example.com;", "mailto:", "Bcc: hidden@example.com\r\n"],
    *[f"; charset={name}" for name in ("utf-16", "utf-32", "utf-7", "hex", "cp037", "iso-2022-jp", "é")],
    *["; name*=utf-8''%ED%A0%80", "; name*0*=x'y'%", "; name*1=a; name*=b", "; boundary=", "; é=é"],
]
_LENGTHS = [2, 3, 40, 70, 76, 200, 255, 900, 998, 1100, 2100, 17_000]
_NUMBERS = ["0", "-0.0", "-1", "0.0004", "1e308", "1e400", "5e-324", "NaN", "Infinity", "9" * 5000]
_NUMBERS += [
    str(sign * (1 << bits) + off)
    for bits in (31, 32, 53, 63, 64, 200)
    for sign, off in ((1, 0), (1, -1), (-1, -1))
]


class Literal(str):
    """JSON text that `json.dumps` would not write."""


class Mutator(random.Random):
    def chance(self, share):
        return self.random() < share

    def token(self):
        text = self.choice(TEXTS)
        if self.chance(0.15):
            text = self.choice([text, text, "x", "é", "x ", text + "x"])
            text *= self.choice(_LENGTHS) // (len(text) or 1) or 1
        return text

    def text(self, text):
        for _ in range(self.choice([1] * 8 + [2, 4])):
            text = self._splice(text, self.token())
        return text

    def data(self, data):
        for _ in range(self.choice([1, 1, 2, 3, 8])):
            if self.chance(0.2):
                lines = data.splitlines(keepends=True) or [b""]
                at = self.randrange(len(lines))
                lines[at : at + self.randrange(2)] = self.choices(lines, k=self.randrange(3))
                data = b"".join(lines)
            else:
                piece = self.randbytes(self.randint(1, 3)) if self.chance(0.2) else encode(self.token())
                data = self._splice(data, piece)
        return data

    def sometimes(self, share, data):
        return self.data(data) if self.chance(share) else data

    def value(self, value):
        """Changes one place in a JSON value."""
        if isinstance(value, dict) and value and self.chance(0.97):
            name = self.choice(list(value))
            others = {each: item for each, item in value.items() if each != name}
            if self.chance(0.06):
                return others | ({self.text(name): value[name]} if self.chance(0.6) else {})
            return value | {name: self.value(value[name])}
        if isinstance(value, list) and value and self.chance(0.9):
            at = self.randrange(len(value))
            return [*value[:at], self.value(value[at]), *value[at + self.choice([1, 1, 1, 0]) :]]
        if type(value) is str and self.chance(0.93):
            return self.text(value)
        if type(value) in (int, float) and self.chance(0.7):
            return Literal(self.choice(_NUMBERS))
        return self.anything()

    def anything(self):
        levels = self.choice([2, 49, 50, 51, 300, 970, 990, 1100, 20_000])
        nested = Literal("[" * levels + "]" * levels)
        number = Literal(self.choice(_NUMBERS))
        return self.choice([None, True, False, [], {}, [None], {"a": {}}, nested, number, self.token()])

    def fields(self, fields):
        for _ in range(self.choice([1] * 8 + [2, 3])):
            fields = self.value(fields)
        return fields

    def _splice(self, whole, piece):
        at = self.choice([0, len(whole), *[self.randint(0, len(whole))] * 6])
        cut = self.choice([0, 0, 0, 0, 1, 1, 5, 20] + [len(whole)] * (len(whole) < 60))
        return whole[:at] + piece + whole[at + cut :]


def encode(text):
    return text.encode(errors="surrogatepass")


def to_json(value):
    if isinstance(value, Literal):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{to_json(item)}" for name, item in value.items()) + "}"
    return "[" + ",".join(map(to_json, value)) + "]" if isinstance(value, list) else json.dumps(value)
