"""The relays as a whole: their channels, the operator's verbs on them, and what stats say of them."""

from typing import Any

from mqd.advice import advice_for
from mqd.clock import Clock
from mqd.config import Config, Relay
from mqd.mail import address
from mqd.model import SECOND, Fault, Lane, NotFound, Trouble
from mqd.queue.channel import Channel
from mqd.queue.dispatch import Dispatcher
from mqd.queue.outlet import Outlet
from mqd.queue.submission import default_sender
from mqd.queue.times import iso
from mqd.scheduler.routes import Router, Rule
from mqd.scheduler.turns import Line
from mqd.storage import relays
from mqd.storage.journal import Journal

_TO_RECONNECT = 5 * SECOND


def make_router(config: Config) -> Router:
    def canonical(relay: Relay, setting: str) -> list[str]:
        found = []
        for domain in getattr(relay, setting):
            bare = domain.strip().removeprefix("*.")
            try:
                found.append(("*." if bare != domain.strip() else "") + address.ascii_domain(bare))
            except address.BadAddress:
                problem = f"{domain!r} is no domain; write it like example.com or *.example.com"
                raise Fault(f"relay {relay.name}: {setting}: {problem}") from None
        return found

    rules = [
        Rule(
            each.name,
            canonical(each, "from_domains"),
            canonical(each, "to_domains"),
            each.lane,
            each.backup,
            each.weight,
            each.local,
        )
        for each in config.relays
    ]
    return Router(rules, default_sender(config)[0])


class Relays:
    def __init__(self, journal: Journal, dispatcher: Dispatcher, clock: Clock) -> None:
        self.channels: dict[str, Channel] = {}
        self._journal = journal
        self._dispatcher = dispatcher
        self._clock = clock
        self._configured: list[Channel] = []

    def channel(self, name: str) -> Channel:
        if name not in self.channels:
            self.channels[name] = Channel(name, self._journal.writer, self._clock)
        return self.channels[name]

    def outlet(self, name: str, connections: int, worker: str | None = None) -> Outlet:
        return Outlet(self.channel(name), self.channels, connections, worker, self._dispatcher, self._clock)

    async def load(self, config: Config) -> None:
        """After the workers' leases: what else was in flight may have reached the relay, and counts from
        now."""
        sections = {relay.name: relay for relay in config.relays}
        now, wall = self._clock.now(), self._clock.wall()
        for name, in_flight, paused_at, special, stored in await self._journal.read(relays.remembered):
            channel, section = self.channel(name), sections.get(name)
            channel.paused_at, channel.is_special = paused_at, bool(special)
            usage = [(span, min(now, moment + now - wall), count) for span, moment, count in stored]
            if section and (unknown := in_flight - channel.limiter.in_flight) > 0:
                spans = {span for span, _, _ in usage} or {limit.span for limit in section.rate}
                usage += [(span, now, unknown) for span in spans]
            channel.configure(section, usage)
        self.configure(config)
        if awaited := [self.channels[relay.name] for relay in config.relays if not relay.local]:
            for channel in awaited:
                channel.is_expected = True
            self._clock.call_at(now + _TO_RECONNECT, self._expect_nobody)

    def configure(self, config: Config) -> None:
        self._configured = [self.channel(relay.name) for relay in config.relays]
        sections = {relay.name: relay for relay in config.relays}
        for name, channel in self.channels.items():
            if channel.settings != sections.get(name):
                channel.configure(sections.get(name))

    async def pause(self, name: str | None) -> dict[str, Any]:
        channel = self._find(name)
        return await self._set_paused(channel, channel.paused_at or self._clock.wall())

    async def resume(self, name: str | None) -> dict[str, Any]:
        """Also has a relay that paused itself tried at once."""
        channel = self._find(name)
        for outlet in channel.outlets:
            outlet.health.probe_now()
        return await self._set_paused(channel, None)

    def status(self, is_mail_deferred: bool) -> list[dict[str, Any]]:
        return [self._status(channel, is_mail_deferred) for channel in self._in_use()]

    def mostly_pass(self) -> bool:
        """Whether some relay took most of the last mails that it was given."""
        return any(channel.recent.mostly_pass for channel in self._in_use())

    def is_at_a_limit(self, line: Line, lane: int) -> bool:
        """Whether a `rate` is what keeps the mail of this line and lane waiting."""
        route = next((each for each in self._dispatcher.router.routes if each.line is line), None)
        names = route.first + route.backups if route and route.first else self.channels
        return any(self.channels[name].is_at_a_limit(lane) for name in names)

    def trouble(self, status: list[dict[str, Any]], waiting: bool) -> list[Trouble]:
        if not status:
            return [
                Trouble(
                    "no relay is configured, so mail is held", "Add a [[relay]], then run `mqctl reload`."
                )
            ]
        found = [
            Trouble(each["reason"], each["advice"], each["trouble_since"])
            for each in status
            if each["reason"]
        ]
        found += [
            Trouble(
                f"relay {each['name']} has used up its rate, so all "
                f"its mail waits until {each['full_until']}",
                "Raise `rate` if the provider allows it, or `reserve` "
                "for next time; then run `mqctl reload`.",
            )
            for each in status
            if each["full_until"] and waiting
        ]
        return found + [
            Trouble(
                f"no relay's rules cover {route.example}, so it is held",
                "Add a [[relay]] for it, or one with no rules, then run `mqctl reload`.",
            )
            for route in self._dispatcher.router.routes
            if not (route.first or route.backups) and self._dispatcher.has_mail(route)
        ]

    def _expect_nobody(self) -> None:
        for channel in self.channels.values():
            channel.is_expected = False
        self._dispatcher.window.notify()

    def _in_use(self) -> list[Channel]:
        guests = [each for each in self.channels.values() if each.settings is None and each.outlets]
        return self._configured + guests

    def _find(self, name: str | None) -> Channel:
        in_use = self._in_use()
        found = [channel for channel in in_use if name in (None, channel.name)]
        if len(found) != 1:
            names = ", ".join(channel.name for channel in in_use)
            raise NotFound(f"name one of the relays: {names}" if names else "there is no relay", "name")
        return found[0]

    async def _set_paused(self, channel: Channel, paused_at: int | None) -> dict[str, Any]:
        def apply(_: None) -> None:
            channel.paused_at = paused_at

        await self._journal.writer.call(relays.set_paused, channel.name, paused_at, then=apply)
        return self._status(channel)

    def _status(self, channel: Channel, is_mail_deferred: bool = False) -> dict[str, Any]:
        """That of its healthiest outlet. A worker's own trouble is listed with the worker."""
        name, each = channel.name, [outlet.status() for outlet in channel.outlets]
        if each:
            status = min(each, key=lambda one: (one["state"] != "up", one["reason"] is not None))
            status["connection_limit"] = sum(one["connection_limit"] for one in each)
            status |= {} if status["reason"] else self._refusals(channel)
            # mqd may not connect again for hours, and the relay could be down all that time.
            is_connected = any(outlet.is_connected() for outlet in channel.outlets)
            if status["state"] == "up" and is_mail_deferred and not is_connected:
                status["state"] = "unknown"
        else:
            status = dict.fromkeys(("cause", "next_probe_at", "last_error")) | {
                "name": name,
                "state": "down",
                "reason": f"relay {name} has local = false, and no worker of it is connected",
                "since": iso(channel.since),
                "trouble_since": iso(channel.since),
                "advice": "Start `mqd worker`, or look at its log.",
                "connection_limit": 0,
            }
        if channel.paused_at:
            status |= {
                "state": "paused",
                "reason": f"relay {name} was paused by an operator",
                "since": iso(channel.paused_at),
                "trouble_since": iso(channel.paused_at),
                "cause": "operator",
                "advice": f"Run `mqctl relay resume {name}` to go on.",
                "next_probe_at": None,
            }
        return status | {
            "limits": channel.limits(),
            "full_until": channel.full_until(Lane.TRANSACTIONAL),
            "bulk_full_until": channel.full_until(Lane.BULK),
        }

    def _refusals(self, channel: Channel) -> dict[str, Any]:
        """A relay that blames nearly every mail is not paused, but it is more likely wrong than they are."""
        now = self._clock.now()
        if (found := channel.recent.mostly_refused(now)) is None:
            return {}
        return {
            "reason": f"relay {channel.name} refused {found.refused} of the last {found.tried} mails, "
            f"most often with: {found.commonest.reply}",
            "cause": found.commonest.blame,
            "advice": advice_for(found.commonest),
            "trouble_since": iso(found.since + self._clock.wall() - now),
        }
