"""The name that mqd gives in EHLO."""

import asyncio
import socket

import pytest

from tests.support.daemon import smtp
from tests.support.relay import Session


def greetings(relay):
    heard = []
    relay.script = lambda stage, session: heard.append(session.line) if stage == "EHLO" else None
    return heard


@pytest.mark.parametrize(
    ("machine", "settings", "name"),
    [
        ("vm", {}, "[127.0.0.1]"),
        ("localhost.localdomain", {}, "[127.0.0.1]"),
        ("my_host.example.com", {}, "[127.0.0.1]"),
        ("Web02.example.com", {}, "web02.example.com"),
        ("web02.example.com", {"helo": "out"}, "out"),
    ],
)
async def test_the_name_before_and_after_starttls(
    start, make_relay, certificate, monkeypatch, machine, settings, name
):
    monkeypatch.setattr(socket, "gethostname", lambda: machine)
    relay = await make_relay(starttls=certificate.context)
    heard = greetings(relay)
    mqd = await start(smtp(relay.port, tls="starttls", ca_file=certificate.ca_file, **settings))
    await mqd.relay(state="up")
    assert heard == [f"EHLO {name}"] * 2


async def test_an_ipv6_address_has_its_tag(start, relay, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "vm")
    heard = greetings(relay)
    try:
        server = await asyncio.get_running_loop().create_server(lambda: Session(relay), "::1", 0)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback address")
    mqd = await start(smtp(server.sockets[0].getsockname()[1], host="::1"))
    await mqd.relay(state="up")
    server.close()
    assert heard == ["EHLO [IPv6:::1]"]
