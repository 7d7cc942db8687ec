"""Requests past a limit, and clients that are slow, get a quick and clear refusal."""

import asyncio
import gzip
import json

import pytest

from tests.support.daemon import people

MAIL = {"subject": "Hi", "body": "Hello", "recipient": "ann@example.com"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def mqd(start):
    return await start(limits={"request_size": "1MB", "message_size": "100KB", "recipients": 1000})


@pytest.fixture
async def begin(mqd):
    """Sends a request's head, and gives the connection."""
    writers = []

    async def begin(length, *headers, key=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", mqd.port)
        writers.append(writer)
        lines = ["POST /api/msg.send HTTP/1.1", "Host: mqd", f"Authorization: Bearer {key or mqd.key}"]
        lines += ["Content-Type: application/json", f"Content-Length: {length}", *headers, "", ""]
        writer.write("\r\n".join(lines).encode())
        return reader, writer

    yield begin
    for writer in writers:
        writer.close()


async def status(reader):
    return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 20)).split()[1])


async def streamed(prefix=b""):
    yield prefix
    for _ in range(40):
        yield b" " * 50_000


PART = b"--b\r\nContent-Disposition: form-data; name=recipient\r\n\r\n"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (lambda: {"data": streamed(), "headers": JSON}, "request_size"),
        (lambda: {"data": streamed(PART), "headers": MULTIPART}, "request_size"),
        (lambda: {"data": gzip.compress(b" " * 50_000_000), "headers": JSON | GZIP}, "request_size"),
        (
            lambda: {"data": gzip.compress(PART + b" " * 50_000_000), "headers": MULTIPART | GZIP},
            "request_size",
        ),
        (lambda: {"json": MAIL | {"body": "é" * 60_000}}, "message_size"),
        (lambda: {"data": MAIL | {"body": "x" * 900_000}}, "message_size"),
        (lambda: {"json": MAIL | {"recipient": people(9000)}}, "limits.recipients"),
        (lambda: {"json": MAIL | {"subject": "x" * 2001}}, "subject"),
        (lambda: {"json": MAIL | {"recipient": people(1001)}}, "limits.recipients"),
        (lambda: {"data": [("recipient", address) for address in people(1001)]}, "limits.recipients"),
        (lambda: {"data": b'{"recipient": ' + b"[" * 200_000, "headers": JSON}, "nested"),
    ],
)
async def test_past_a_limit(mqd, request_, named):
    got, answer = await mqd.request("POST", "msg.send", **request_())
    assert got == 413
    assert named in answer["error"]["message"]
    assert await mqd.counts() == {}
    assert (await mqd.send(people(1000), body="x" * 102_400))["accepted"] == 1000


async def test_the_key_and_the_declared_size_are_checked_before_the_body(begin):
    assert await status((await begin(500_000, "Expect: 100-continue", key="wrong"))[0]) == 401
    assert await status((await begin(2_000_000, "Expect: 100-continue"))[0]) == 413
    body = json.dumps(MAIL).encode()
    reader, writer = await begin(len(body), "Expect: 100-continue")
    assert await status(reader) == 100
    writer.write(body)
    assert await status(reader) == 202


@pytest.mark.parametrize("trickle", [b"", b" "])
async def test_a_slow_body_is_cut_off(mqd, begin, trickle):
    reader, writer = await begin(50_000)
    answer = asyncio.create_task(status(reader))
    began = mqd.clock.now()
    await mqd.hurry(lambda: answer.done() or writer.write(trickle), 5)
    assert answer.result() == 408
    assert mqd.clock.now() - began < 60_000


@pytest.mark.parametrize("sent", [b"", b"POST /api/msg.send HTTP/1.1\r\nHost: mq"])
async def test_an_idle_client_is_disconnected(start, sent):
    mqd = await start(limits={"client_timeout": "200ms"})
    reader, writer = await asyncio.open_connection("127.0.0.1", mqd.port)
    writer.write(sent)
    assert await asyncio.wait_for(reader.read(), 20) == b""
    writer.close()


async def test_a_malformed_request_keeps_its_key_out_of_the_log(mqd, begin, caplog):
    await mqd.send()
    assert await status((await begin(0, key=mqd.key + "\x01"))[0]) == 400
    assert mqd.key not in caplog.text
