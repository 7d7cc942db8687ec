"""Writes a request's fields as JSON, a form or a query, and now and then damages the encoding itself."""

import gzip
from urllib.parse import quote_from_bytes

from tests.e2e.fuzz.mutate import encode, to_json


def as_json(random, fields):
    return _with_headers(random, b"application/json", encode(to_json(fields)))


def as_query(random, fields):
    # Some clients leave bytes above 127 as they are, and servers let them through.
    bare = bytes(range(128, 256)) if random.chance(0.3) else b""

    def quote(data):
        return (
            b"".join(
                bytes([each]) if each in bare else quote_from_bytes(bytes([each])).encode() for each in data
            )
            if bare
            else quote_from_bytes(data).encode()
        )

    return b"&".join(b"%b=%b" % (quote(name), quote(value)) for name, value in _pairs(random, fields))


def as_form(random, fields):
    return _with_headers(random, b"application/x-www-form-urlencoded", as_query(random, fields))


def as_multipart(random, fields, files=()):
    """Each of `files` is a field's name and the content."""
    parts = [(b'name="%b"' % name, value) for name, value in _pairs(random, fields)]
    about = b'filename="a.csv"\r\nContent-Type: text/csv; charset=utf-8\r\nContent-ID: <a>'
    parts += [(b'name="%b"; %b' % (name, random.sometimes(0.3, about)), content) for name, content in files]
    body = b"".join(b"--edge\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return _with_headers(random, b"multipart/form-data; boundary=edge", body + b"--edge--\r\n")


def as_any(random, fields):
    return random.choice([as_json, as_json, as_form, as_multipart])(random, fields)


def _pairs(random, fields):
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            named = [(name, each) for each in value]
        elif isinstance(value, dict) and random.chance(0.5):
            named = [(f"{name}[{key}]", each) for key, each in value.items()]
        else:
            named = [(name, value)]
        yield from (
            (encode(key), encode(each if isinstance(each, str) else to_json(each))) for key, each in named
        )


def _with_headers(random, content_type, body):
    headers = {"Content-Type": random.sometimes(0.06, content_type)}
    body = random.sometimes(0.1, body)
    if random.chance(0.05):
        headers["Content-Encoding"], body = "gzip", random.sometimes(0.3, gzip.compress(body, mtime=0))
    if random.chance(0.03):
        headers["X-Mqd-Lane"] = random.sometimes(0.7, b"bulk")
    if random.chance(0.2):
        headers["Idempotency-Key"] = random.sometimes(0.3, b"key") + b"%d" % random.getrandbits(64)
    return body, headers
