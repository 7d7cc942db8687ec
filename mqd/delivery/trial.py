"""Goes through a relay's steps as far as the envelope, and says where it stops. No mail is sent."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

import uvloop

from mqd.clock import Clock
from mqd.config.settings import Config, Relay
from mqd.delivery.blame import Stage
from mqd.delivery.interface import Failed, Transport
from mqd.delivery.session import SmtpSession
from mqd.delivery.transports import make_transports


class Trial(NamedTuple):
    relay: str
    steps: list[str]  # those that passed
    failure: Failed | None


def try_relays(
    config: Config, relays: list[Relay], sender: str | None = None, to: str | None = None
) -> Iterator[Trial]:
    transports = make_transports(config, Clock())
    for relay in (relay for relay in relays if relay.local):
        failure = uvloop.run(_try(transports[relay.name], sender, to))
        steps = _steps(relay, sender, to)
        yield Trial(relay.name, steps[: steps.index(failure.step)] if failure else steps, failure)


def _steps(relay: Relay, sender: str | None, to: str | None) -> list[str]:
    if relay.command:
        return ["command"]
    greeting = {"implicit": ["tls", "greeting"], "starttls": ["greeting", "tls"]}.get(
        relay.tls or "", ["greeting"]
    )
    steps = [
        relay.oauth and "token",
        "dns",
        "connect",
        *greeting,
        relay.username and "login",
        sender and "sender",
        sender and to and "recipient",
    ]
    return [step for step in steps if isinstance(step, str) and step]


async def _try(transport: Transport, sender: str | None, to: str | None) -> Failed | None:
    session = await transport.connect()
    if isinstance(session, Failed):
        return session
    try:
        commands = [("sender", Stage.MAIL, f"MAIL FROM:<{sender}>")] if sender else []
        commands += [("recipient", Stage.RCPT, f"RCPT TO:<{to}>")] if sender and to else []
        for step, stage, command in commands:
            if isinstance(session, SmtpSession) and (refusal := await session.try_command(stage, command)):
                return Failed(refusal.blame, refusal.reply, refusal.permanent, step)
        return None
    finally:
        session.close()
        await asyncio.sleep(0)  # lets QUIT leave
