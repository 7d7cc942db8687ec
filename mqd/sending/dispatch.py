"""Chooses the next delivery for a route, and makes a lease of it with its copy of the mail."""

import re
from collections.abc import Iterator, Sequence

from mqd.clock import Alarm, Clock
from mqd.feedback.suppression import Suppression
from mqd.mail.compose import ComposedMail
from mqd.mail.templates import TemplateError
from mqd.model.ids import POSITION_BITS, route_flow
from mqd.model.records import Abilities, Content, Delivery, Lease, Message, Recipient, address_of
from mqd.model.states import State
from mqd.model.times import SECOND
from mqd.scheduler.lanes import Scheduler
from mqd.scheduler.retests import Suspect
from mqd.scheduler.retry import Judge
from mqd.scheduler.routes import Route, Router
from mqd.scheduler.turns import RouteQueue
from mqd.sending.feed import Feed
from mqd.sending.loader import Loader
from mqd.sending.mail_cache import MailCache
from mqd.sending.recorder import Recorder
from mqd.sending.signer import Signer
from mqd.sending.window import Window
from mqd.services.incidents import Incidents
from mqd.services.rates import Rate
from mqd.shortage import is_shortage
from mqd.storage import writes
from mqd.storage.database import is_damage
from mqd.storage.journal import Journal
from mqd.storage.upkeep import EXPIRY_REPLY
from mqd.storage.writes import NewMessage

_FAILED = "mqd could not compose this mail; its log says why"

_is_echoable = re.compile(r"[!-~]{1,80}").fullmatch


class Dispatcher:
    def __init__(
        self,
        journal: Journal,
        clock: Clock,
        judge: Judge,
        mail_cache: MailCache,
        signer: Signer,
        router: Router,
        suppression: Suppression,
        incidents: Incidents,
    ) -> None:
        self.router = router
        self.suppression = suppression
        self.incidents = incidents
        self.judge = judge
        self.mail_cache = mail_cache
        self.signer = signer
        self.return_path: str | None = None
        self.echoed_header: str | None = None  # that a provider needs the Message-ID in
        self.last_leased_at = 0
        self.newest_message = 0
        self.rates = {name: Rate() for name in ("accepted", "sent", "deferred", "failed")}
        self.scheduler = Scheduler[Delivery](router.unsorted)
        self.feed = Feed()
        self.window = Window(self.scheduler, journal.writer, self.feed, incidents)
        self.recorder = Recorder(journal.writer, self.window, judge, self.feed, self.rates, clock)
        self.loader = Loader(journal, mail_cache, self.window, incidents, clock)
        self._writer = journal.writer
        self._clock = clock
        self._alarm = Alarm(clock, self.window.notify)

    async def load_mail(self) -> None:
        try:
            await self.loader.run()
        finally:
            self._alarm.cancel()

    def accepted(self, new: NewMessage) -> None:
        message = new.message
        self.newest_message = message.id
        self.rates["accepted"].add(new.ready_at, message.accepted)
        flow = new.flow
        if new.recipients:
            self.feed.recent.extend(range(first := message.id << POSITION_BITS, first + message.accepted))
            self.feed.events += message.accepted
            self.window.on_new_rows()
        if message.send_at:
            return
        if new.recipients is None:
            self.scheduler.reload(flow, message.key)
            return
        in_window = False
        for delivery_id, recipient in enumerate(new.recipients, message.id << POSITION_BITS):
            delivery = Delivery.of(recipient, new.ready_at, delivery_id, flow)
            in_window |= self.scheduler.offer(delivery, message.key, new=True)
        if in_window:
            self.loader.compose_early(message, new.content)

    def reroute(self, router: Router) -> None:
        self.router = router
        self.scheduler.regroup(router.unsorted)
        self.window.notify_soon()

    def first_flow(self, message: Message, content: Content, recipients: list[Recipient] | None) -> int:
        """Mail that is known to take one route starts in its siding, and is spared the sorting."""
        router = self.router
        if recipients and (router.by_sender or router.by_recipient):
            sender = content.sender or self.mail_cache.default_sender[0]
            routes = {router.route(message.lane, sender, address_of(each)) for each in recipients}
            if len(routes) == 1:
                return route_flow(message.first_flow, routes.pop().number)
        return message.first_flow

    def route_of(self, lease: Lease) -> Route:
        return self.router.route(lease.message.lane, lease.author, lease.delivery.address)

    def has_mail(self, route: Route, lanes: Sequence[int] = (0, 1)) -> bool:
        return self.scheduler.peek(self._clock.now(), (route.queue,), lanes) is not None

    def next_delivery(
        self, now: int, queues: Sequence[RouteQueue], lanes: Sequence[int], turn: int = 0
    ) -> Delivery | None:
        """Of the mail in `lines`, which take turns by `turn`, or not yet sorted and bound for one of them."""
        if self._writer.is_behind:
            return None
        scheduler, router, searched = self.scheduler, self.router, queues
        if router.sorts:
            searched = [router.unsorted, *queues]
            turn %= len(searched)
            searched = searched[turn:] + searched[:turn]
        while delivery := scheduler.peek(now, searched, lanes):
            if (self.window.halted or self.window.frozen) and self.window.is_stopped(delivery):
                scheduler.pass_over(delivery, now)
            elif not router.sorts or scheduler.queue_of(delivery) is not router.unsorted:
                return delivery
            elif mail := self.mail_cache.get(delivery.id >> POSITION_BITS):
                if self._sort(delivery, mail, queues, now):
                    return delivery
            else:
                self._load(delivery, now)
                return None
            self.window.refill()
        self.window.is_drained = router.is_plain and len(lanes) > 1
        self._alarm.ring_by(scheduler.next_ready_at())
        return None

    def candidates(self, now: int, queues: Sequence[RouteQueue], lanes: Sequence[int]) -> Iterator[Delivery]:
        deliveries = self.scheduler.candidates(now, queues, lanes)
        return (delivery for delivery in deliveries if not self.window.is_stopped(delivery))

    def find(self, suspect: Suspect, queues: Sequence[RouteQueue], lanes: Sequence[int]) -> Delivery | None:
        """A held delivery, ahead of its time, if it is in memory and may take one of `lines`."""
        delivery = self.scheduler.find(suspect.flow, suspect.delivery_id)
        if delivery is None or delivery.flow & 1 not in lanes or self.window.is_stopped(delivery):
            return None
        return (
            delivery
            if self.router.route(delivery.flow & 1, suspect.sender, delivery.address).queue in queues
            else None
        )

    def lease(self, delivery: Delivery, now: int, abilities: Abilities, most: int) -> Lease | None:
        """For up to `most` recipients. After None, listeners are told when to ask again."""
        mail = self.mail_cache.get(delivery.id >> POSITION_BITS)
        if mail is None:
            self._load(delivery, now)
            return None
        taken: list[Delivery] = []
        try:
            if mail.is_slow_to_copy(delivery, abilities):
                self.loader.copy_ahead(mail, delivery, abilities)
                return None
            by_domain = self.router.by_recipient and self.scheduler.queue_of(delivery) is self.router.unsorted
            self._take(delivery, now)
            taken.append(delivery)
            if (
                (lease := self._copy(mail, delivery, abilities, now))
                and mail.together
                and not self.window.frozen
            ):
                taken += self.scheduler.take_company(delivery, most - 1, by_domain)
                self.window.refill()
                reasons = [self._why_suppressed(each, mail) for each in taken[1:]]
                lease.others = [
                    each
                    for each, reason in zip(taken[1:], reasons, strict=True)
                    if not self._suppress(each, reason)
                ]
        except Exception as error:
            if not taken:
                self._take(delivery, now)
            if not isinstance(error, TemplateError):
                self.incidents.note("compose a mail", error, about=f"message {mail.message.public_id}")
            self._give_up(taken or [delivery], mail.message, error, now)
            return None
        if lease and self.window.reclaimable:
            for each in lease.deliveries:
                self.window.reclaimable.pop(each.id, None)
        return lease

    def _take(self, delivery: Delivery, now: int) -> None:
        self.scheduler.take(delivery, now)
        if self.scheduler.needs_refill:
            self.window.refill()

    def _copy(self, mail: ComposedMail, delivery: Delivery, abilities: Abilities, now: int) -> Lease | None:
        """The lease of a delivery that has been taken, or None if the delivery has ended instead."""
        message, self.last_leased_at = mail.message, now
        if message.accepted == 1:
            self.mail_cache.discard(message.id)
        if self._is_overdue(message):
            self.recorder.end(delivery, State.EXPIRED, EXPIRY_REPLY)
            return None
        if self._suppress(delivery, self._why_suppressed(delivery, mail)):
            self.window.notify_soon()
            return None
        sender = mail.envelope_sender
        if sender and self.return_path:
            sender = self.mail_cache.tokens.return_path(self.return_path, message.token, delivery.id)
        lease = Lease(delivery, message, sender, mail.copy(delivery, abilities), now)
        if self.echoed_header and _is_echoable(message_id := mail.message_id(delivery)):
            lease.pieces[0] = f"{self.echoed_header}: {message_id}\r\n".encode() + lease.pieces[0]
        lease.author, lease.extensions, lease.list_name = mail.sender, mail.extensions, mail.list_name
        if mail.effort:  # a heavy template gets half of the loop's time at most
            self.scheduler.rest(delivery.flow, self._clock.now() + mail.effort)
        if self.signer.keys and (signing := self.signer.sign(lease.author, lease.pieces)):
            lease.preparations = (signing,)
        return lease

    def _load(self, delivery: Delivery, now: int) -> None:
        """For a delivery whose composed mail is not in memory."""
        if failure := self.loader.failure(delivery.id >> POSITION_BITS, now):
            self._take(delivery, now)
            self._give_up([delivery], failure.message, failure.error, now)
        else:
            self.loader.load(delivery)

    def _give_up(
        self, deliveries: list[Delivery], message: Message | None, error: Exception, now: int
    ) -> None:
        """For deliveries whose mail cannot be made. They wait if the error may pass, and otherwise they fail."""
        may_pass = is_shortage(error) or is_damage(error)
        if may_pass and deliveries[0].flow > 0:
            self.scheduler.rest(
                deliveries[0].flow, now + SECOND
            )  # or a long list would be postponed mail by mail
        for delivery in deliveries:
            if may_pass and message:
                self.recorder.postpone(delivery, message)
            else:
                self.recorder.end(
                    delivery, State.FAILED, str(error) if isinstance(error, TemplateError) else _FAILED
                )
        self.window.notify_soon()

    def may_send(self, lease: Lease) -> bool:
        for delivery in lease.deliveries:
            if delivery.id in self.window.withdrawn or self.suppression.reason(
                delivery.address, lease.message.lane, lease.list_name
            ):
                return False
        return lease.message.id not in self.window.halted and not self._is_overdue(lease.message)

    def _sort(self, delivery: Delivery, mail: ComposedMail, wanted: Sequence[RouteQueue], now: int) -> bool:
        """Say that an unsorted delivery is for the one who asks, or else get it out of the way of those behind."""
        router, scheduler = self.router, self.scheduler
        route = router.route(delivery.flow & 1, mail.sender, delivery.address)
        number = route_flow(delivery.flow, route.number)
        if delivery.flow == number or not (router.by_recipient or (router.by_sender and delivery.flow < 0)):
            scheduler.assign(delivery.flow, route.queue)
            self.window.notify_soon()
        elif route.queue in wanted and not route.weights:
            return True
        else:
            scheduler.take(delivery, now)
            delivery.flow = number
            self._writer.submit(writes.move_to_flows, (delivery, mail.message.key), self._moved)
        return False

    def _moved(self, move: tuple[Delivery, int], _: object) -> None:
        del self.scheduler.leased[move[0].id]
        self.window.offer_again(*move)

    def _why_suppressed(self, delivery: Delivery, mail: ComposedMail) -> str | None:
        return self.suppression.reason(delivery.address, mail.message.lane, mail.list_name)

    def _suppress(self, delivery: Delivery, reason: str | None) -> bool:
        """Mark the delivery as suppressed, if there is a reason. Returns whether it was."""
        if reason:
            self.recorder.end(delivery, State.SUPPRESSED, reason)
        return bool(reason)

    def _is_overdue(self, message: Message) -> bool:
        return message.expires_at is not None and message.expires_at <= self._clock.wall()
