"""Chooses the next job for a route, and makes a lease of it with its copy of the mail."""

import re
from collections.abc import Iterator, Sequence

from mqd.clock import Alarm, Clock
from mqd.mail.compose import Letter
from mqd.mail.templates import TemplateError
from mqd.model import (
    POSITION_BITS,
    SECOND,
    Abilities,
    Content,
    Job,
    Lease,
    Message,
    Recipient,
    State,
    address_of,
    siding_flow,
)
from mqd.queue.feed import Feed
from mqd.queue.incidents import Incidents
from mqd.queue.letters import Letters
from mqd.queue.loader import Loader
from mqd.queue.rates import Rate
from mqd.queue.recorder import Recorder
from mqd.queue.signer import Signer
from mqd.queue.suppression import Suppression
from mqd.queue.window import Window
from mqd.scheduler.lanes import Scheduler
from mqd.scheduler.retests import Suspect
from mqd.scheduler.retry import Judge
from mqd.scheduler.routes import Route, Router
from mqd.scheduler.turns import Line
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
        letters: Letters,
        signer: Signer,
        router: Router,
        suppression: Suppression,
        incidents: Incidents,
    ) -> None:
        self.router = router
        self.suppression = suppression
        self.incidents = incidents
        self.judge = judge
        self.letters = letters
        self.signer = signer
        self.return_path: str | None = None
        self.echoed_header: str | None = None  # that a provider needs the Message-ID in
        self.last_leased_at = 0
        self.newest_message = 0
        self.rates = {name: Rate() for name in ("accepted", "sent", "deferred", "failed")}
        self.scheduler = Scheduler[Job](router.entry)
        self.feed = Feed()
        self.window = Window(self.scheduler, journal.writer, self.feed, incidents)
        self.recorder = Recorder(journal.writer, self.window, judge, self.feed, self.rates, clock)
        self.loader = Loader(journal, letters, self.window, incidents, clock)
        self._writer = journal.writer
        self._clock = clock
        self._alarm = Alarm(clock, self.window.notify)

    async def load_letters(self) -> None:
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
        for delivery, recipient in enumerate(new.recipients, message.id << POSITION_BITS):
            job = Job.of(recipient, new.ready_at, delivery, flow)
            in_window |= self.scheduler.offer(job, message.key, new=True)
        if in_window:
            self.loader.compose_early(message, new.content)

    def reroute(self, router: Router) -> None:
        self.router = router
        self.scheduler.regroup(router.entry)
        self.window.notify_soon()

    def first_flow(self, message: Message, content: Content, recipients: list[Recipient] | None) -> int:
        """Mail that is known to take one route starts in its siding, and is spared the sorting."""
        router = self.router
        if recipients and (router.by_sender or router.by_recipient):
            sender = content.sender or self.letters.default_sender[0]
            routes = {router.route(message.lane, sender, address_of(each)) for each in recipients}
            if len(routes) == 1:
                return siding_flow(message.first_flow, routes.pop().siding)
        return message.first_flow

    def route_of(self, lease: Lease) -> Route:
        return self.router.route(lease.message.lane, lease.author, lease.job.address)

    def has_mail(self, route: Route, lanes: Sequence[int] = (0, 1)) -> bool:
        return self.scheduler.peek(self._clock.now(), (route.line,), lanes) is not None

    def next_job(self, now: int, lines: Sequence[Line], lanes: Sequence[int], turn: int = 0) -> Job | None:
        """Of the mail in `lines`, which take turns by `turn`, or not yet sorted and bound for one of them."""
        if self._writer.is_behind:
            return None
        scheduler, router, searched = self.scheduler, self.router, lines
        if router.sorts:
            searched = [router.entry, *lines]
            turn %= len(searched)
            searched = searched[turn:] + searched[:turn]
        while job := scheduler.peek(now, searched, lanes):
            if (self.window.halted or self.window.frozen) and self.window.is_stopped(job):
                scheduler.pass_over(job, now)
            elif not router.sorts or scheduler.line_of(job) is not router.entry:
                return job
            elif letter := self.letters.get(job.id >> POSITION_BITS):
                if self._sort(job, letter, lines, now):
                    return job
            else:
                self._load(job, now)
                return None
            self.window.refill()
        self.window.is_drained = router.is_plain and len(lanes) > 1
        self._alarm.ring_by(scheduler.next_ready_at())
        return None

    def candidates(self, now: int, lines: Sequence[Line], lanes: Sequence[int]) -> Iterator[Job]:
        jobs = self.scheduler.candidates(now, lines, lanes)
        return (job for job in jobs if not self.window.is_stopped(job))

    def find(self, suspect: Suspect, lines: Sequence[Line], lanes: Sequence[int]) -> Job | None:
        """A held job, ahead of its time, if it is in memory and may take one of `lines`."""
        job = self.scheduler.find(suspect.flow, suspect.delivery)
        if job is None or job.flow & 1 not in lanes or self.window.is_stopped(job):
            return None
        return job if self.router.route(job.flow & 1, suspect.sender, job.address).line in lines else None

    def lease(self, job: Job, now: int, abilities: Abilities, most: int) -> Lease | None:
        """For up to `most` recipients. After None, listeners are told when to ask again."""
        letter = self.letters.get(job.id >> POSITION_BITS)
        if letter is None:
            self._load(job, now)
            return None
        taken: list[Job] = []
        try:
            if letter.is_slow_to_copy(job, abilities):
                self.loader.copy_ahead(letter, job, abilities)
                return None
            by_domain = self.router.by_recipient and self.scheduler.line_of(job) is self.router.entry
            self._take(job, now)
            taken.append(job)
            if (
                (lease := self._copy(letter, job, abilities, now))
                and letter.together
                and not self.window.frozen
            ):
                taken += self.scheduler.take_company(job, most - 1, by_domain)
                self.window.refill()
                reasons = [self._why_suppressed(each, letter) for each in taken[1:]]
                lease.others = [
                    each
                    for each, reason in zip(taken[1:], reasons, strict=True)
                    if not self._suppress(each, reason)
                ]
        except Exception as error:
            if not taken:
                self._take(job, now)
            if not isinstance(error, TemplateError):
                self.incidents.note("compose a mail", error, about=f"message {letter.message.public_id}")
            self._give_up(taken or [job], letter.message, error, now)
            return None
        if lease and self.window.reclaimable:
            for each in lease.jobs:
                self.window.reclaimable.pop(each.id, None)
        return lease

    def _take(self, job: Job, now: int) -> None:
        self.scheduler.take(job, now)
        if self.scheduler.hungry:
            self.window.refill()

    def _copy(self, letter: Letter, job: Job, abilities: Abilities, now: int) -> Lease | None:
        """The lease of a job that has been taken, or None if the job has ended instead."""
        message, self.last_leased_at = letter.message, now
        if message.accepted == 1:
            self.letters.discard(message.id)
        if self._is_overdue(message):
            self.recorder.end(job, State.EXPIRED, EXPIRY_REPLY)
            return None
        if self._suppress(job, self._why_suppressed(job, letter)):
            self.window.notify_soon()
            return None
        sender = letter.envelope_sender
        if sender and self.return_path:
            sender = self.letters.seals.return_path(self.return_path, message.token, job.id)
        lease = Lease(job, message, sender, letter.copy(job, abilities), now)
        if self.echoed_header and _is_echoable(message_id := letter.message_id(job)):
            lease.pieces[0] = f"{self.echoed_header}: {message_id}\r\n".encode() + lease.pieces[0]
        lease.author, lease.extensions, lease.list_name = letter.sender, letter.extensions, letter.list_name
        if letter.effort:  # a heavy template gets half of the loop's time at most
            self.scheduler.rest(job.flow, self._clock.now() + letter.effort)
        if self.signer.keys and (signing := self.signer.sign(lease.author, lease.pieces)):
            lease.preparations = (signing,)
        return lease

    def _load(self, job: Job, now: int) -> None:
        """For a job whose letter is not in memory."""
        if failure := self.loader.failure(job.id >> POSITION_BITS, now):
            self._take(job, now)
            self._give_up([job], failure.message, failure.error, now)
        else:
            self.loader.load(job)

    def _give_up(self, jobs: list[Job], message: Message | None, error: Exception, now: int) -> None:
        """For jobs whose mail cannot be made. They wait if the error may pass, and otherwise they fail."""
        may_pass = is_shortage(error) or is_damage(error)
        if may_pass and jobs[0].flow > 0:
            self.scheduler.rest(jobs[0].flow, now + SECOND)  # or a long list would be postponed mail by mail
        for job in jobs:
            if may_pass and message:
                self.recorder.postpone(job, message)
            else:
                self.recorder.end(
                    job, State.FAILED, str(error) if isinstance(error, TemplateError) else _FAILED
                )
        self.window.notify_soon()

    def may_send(self, lease: Lease) -> bool:
        for job in lease.jobs:
            if job.id in self.window.withdrawn or self.suppression.reason(
                job.address, lease.message.lane, lease.list_name
            ):
                return False
        return lease.message.id not in self.window.halted and not self._is_overdue(lease.message)

    def _sort(self, job: Job, letter: Letter, wanted: Sequence[Line], now: int) -> bool:
        """Say that an unsorted job is for the one who asks, or else get it out of the way of those behind."""
        router, scheduler = self.router, self.scheduler
        route = router.route(job.flow & 1, letter.sender, job.address)
        siding = siding_flow(job.flow, route.siding)
        if job.flow == siding or not (router.by_recipient or (router.by_sender and job.flow < 0)):
            scheduler.assign(job.flow, route.line)
            self.window.notify_soon()
        elif route.line in wanted and not route.weights:
            return True
        else:
            scheduler.take(job, now)
            job.flow = siding
            self._writer.submit(writes.move_jobs, (job, letter.message.key), self._moved)
        return False

    def _moved(self, move: tuple[Job, int], _: object) -> None:
        del self.scheduler.leased[move[0].id]
        self.window.offer_again(*move)

    def _why_suppressed(self, job: Job, letter: Letter) -> str | None:
        return self.suppression.reason(job.address, letter.message.lane, letter.list_name)

    def _suppress(self, job: Job, reason: str | None) -> bool:
        """Mark the job as suppressed, if there is a reason. Returns whether it was."""
        if reason:
            self.recorder.end(job, State.SUPPRESSED, reason)
        return bool(reason)

    def _is_overdue(self, message: Message) -> bool:
        return message.expires_at is not None and message.expires_at <= self._clock.wall()
