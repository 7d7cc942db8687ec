"""Commits each attempt's outcome. Only then does its lease end, and a retry re-enter the window."""

import logging
from collections.abc import Callable

from mqd.clock import Clock
from mqd.model import (
    MINUTE,
    POSITION_BITS,
    Blame,
    Job,
    Message,
    Outcome,
    State,
)
from mqd.queue.feed import Feed
from mqd.queue.rates import Rate
from mqd.queue.window import Window
from mqd.scheduler.evidence import Ruling
from mqd.scheduler.health import RelayHealth
from mqd.scheduler.retry import Judge, Verdict
from mqd.storage import rowwise, writes
from mqd.storage.writer import Writer, call_each
from mqd.storage.writes import Sent, Setback

log = logging.getLogger(__name__)


class Recorder:
    def __init__(
        self, writer: Writer, window: Window, judge: Judge, feed: Feed, rates: dict[str, Rate], clock: Clock
    ) -> None:
        self._writer = writer
        self._window = window
        self._scheduler = window.scheduler
        self._judge = judge
        self._feed = feed
        self._rates = rates
        self._clock = clock
        writer.on_set_aside.append(self._cannot_record)

    def sent(
        self, job: Job, message: Message, relay: str, outcome: Outcome, on_commit: Callable[[], None]
    ) -> None:
        if message.accepted > 1:
            self._judge.streaks.pop(message.id, None)
            self._scheduler.lift_hold(message.first_flow)
        sent = Sent(job, self._clock.wall(), relay, outcome, on_commit)
        self._writer.submit(writes.stage_sent, sent, self._sent_committed)

    def refused(
        self,
        job: Job,
        message: Message,
        relay: str,
        ruling: Ruling,
        health: RelayHealth,
        on_commit: Callable[[], None],
    ) -> Verdict:
        now, wall = self._clock.now(), self._clock.wall()
        verdict = self._judge.rule(job, message, ruling, health, now)
        if verdict.list_hold and job.flow > 0:
            self._scheduler.hold(job.flow, now, verdict.list_hold)
        job.flow = message.shared_flow
        setback = Setback(
            job, wall, relay, ruling.outcome, on_commit, verdict.state, verdict.charged, message.key
        )
        self._writer.submit(writes.record_setbacks, setback, self._setback_committed)
        return verdict

    def end(self, job: Job, state: State, reason: str) -> None:
        """For a job that no relay will see."""
        outcome = Outcome(Blame.MESSAGE, reason)
        setback = Setback(job, self._clock.wall(), "", outcome, lambda: None, state, state is State.FAILED, 0)
        self._writer.submit(writes.record_setbacks, setback, self._setback_committed)

    def postpone(self, job: Job, message: Message) -> None:
        """For a job that mqd cannot prepare just now. It spends no attempt."""
        state, job.flow = self._judge.hold(job, self._clock.now(), wait=True), message.shared_flow
        outcome = Outcome(Blame.SHORTAGE, "mqd was short of memory, file descriptors or threads")
        setback = Setback(job, self._clock.wall(), "", outcome, lambda: None, state, False, message.key)
        self._writer.submit(writes.record_setbacks, setback, self._setback_committed)

    def requeue(self, deliveries: list[int], relay: str) -> None:
        """Put back mail that failed for what has proved to be the relay's fault."""

        def requeued(_: object, changed: rowwise.Changed) -> None:
            log.info("%d failed mails are queued again, as relay %s was at fault", changed.recipients, relay)
            self._window.changed(changed.flows)
            self._feed.note(deliveries)

        arguments = (deliveries, self._clock.wall(), self._clock.now())
        # A failure that has not been committed yet must be written first, and steps run in no fixed order.
        self._writer.submit(
            call_each,
            (lambda db: None, ()),
            lambda *_: self._writer.submit(call_each, (rowwise.retry, arguments), requeued),
        )

    def _cannot_record(self, item: object) -> None:
        """The job stays leased, so it is not sent again, but its connection may go on to other mail."""
        if isinstance(item, Sent):
            on_commit, item.on_commit = item.on_commit, lambda: None
            on_commit()
            if item.job.flow > 0:  # the rest of its list would most likely go unrecorded too
                self._scheduler.rest(item.job.flow, self._clock.now() + 2 * MINUTE)

    def _sent_committed(self, sent: Sent, _: object) -> None:
        del self._scheduler.leased[sent.job.id]
        self._window.withdrawn.discard(sent.job.id)
        self._feed.recent.append(sent.job.id)
        self._feed.events += 1
        self._rates["sent"].add(self._clock.now())
        sent.on_commit()
        if self._feed.watchers:
            self._feed.tell(sent.job.id >> POSITION_BITS)

    def _setback_committed(self, setback: Setback, _: object) -> None:
        del self._scheduler.leased[setback.job.id]
        self._feed.recent.append(setback.job.id)
        self._feed.events += 1
        if setback.state is State.QUEUED:
            self._window.offer_again(setback.job, setback.key)
        self._window.withdrawn.discard(setback.job.id)
        if setback.state is not State.SUPPRESSED:
            self._rates["deferred" if setback.state is State.QUEUED else "failed"].add(self._clock.now())
        setback.on_commit()
        self._feed.tell(setback.job.id >> POSITION_BITS)
