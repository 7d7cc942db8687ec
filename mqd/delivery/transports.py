"""A transport for each relay that this machine sends through."""

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.delivery.command import CommandTransport
from mqd.delivery.interface import Transport
from mqd.delivery.smtp import SmtpTransport


def make_transports(config: Config, clock: Clock) -> dict[str, Transport]:
    state = None if config.worker else config.data_dir
    return {
        relay.name: CommandTransport(relay, clock) if relay.command else SmtpTransport(relay, clock, state)
        for relay in config.relays
        if relay.local
    }
