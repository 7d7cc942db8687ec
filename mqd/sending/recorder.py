"""Commits each attempt's outcome. Only then does its lease end, and a retry re-enter the window."""

import logging
from collections.abc import Callable

from mqd.clock import Clock
from mqd.model.ids import POSITION_BITS
from mqd.model.records import Delivery, Message
from mqd.model.states import Blame, Outcome, State
from mqd.model.times import MINUTE
from mqd.scheduler.evidence import Ruling
from mqd.scheduler.health import RelayHealth
from mqd.scheduler.retry import Judge, Verdict
from mqd.sending.feed import Feed
from mqd.sending.window import Window
from mqd.services.rates import Rate
from mqd.storage import rowwise, writes
from mqd.storage.writer import Writer, call_each
from mqd.storage.writes import FailedAttempt, Sent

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
        self,
        delivery: Delivery,
        message: Message,
        relay: str,
        outcome: Outcome,
        on_commit: Callable[[], None],
    ) -> None:
        if message.accepted > 1:
            self._judge.streaks.pop(message.id, None)
            self._scheduler.lift_hold(message.first_flow)
        sent = Sent(delivery, self._clock.wall(), relay, outcome, on_commit)
        self._writer.submit(writes.stage_sent, sent, self._sent_committed)

    def refused(
        self,
        delivery: Delivery,
        message: Message,
        relay: str,
        ruling: Ruling,
        health: RelayHealth,
        on_commit: Callable[[], None],
    ) -> Verdict:
        now, wall = self._clock.now(), self._clock.wall()
        verdict = self._judge.rule(delivery, message, ruling, health, now)
        if verdict.list_hold and delivery.flow > 0:
            self._scheduler.hold(delivery.flow, now, verdict.list_hold)
        delivery.flow = message.shared_flow
        attempt = FailedAttempt(
            delivery, wall, relay, ruling.outcome, on_commit, verdict.state, verdict.charged, message.key
        )
        self._writer.submit(writes.record_failed_attempts, attempt, self._attempt_committed)
        return verdict

    def end(self, delivery: Delivery, state: State, reason: str) -> None:
        """For a delivery that no relay will see."""
        outcome = Outcome(Blame.MESSAGE, reason)
        attempt = FailedAttempt(
            delivery, self._clock.wall(), "", outcome, lambda: None, state, state is State.FAILED, 0
        )
        self._writer.submit(writes.record_failed_attempts, attempt, self._attempt_committed)

    def postpone(self, delivery: Delivery, message: Message) -> None:
        """For a delivery that mqd cannot prepare just now. It spends no attempt."""
        state, delivery.flow = self._judge.hold(delivery, self._clock.now(), wait=True), message.shared_flow
        outcome = Outcome(Blame.SHORTAGE, "mqd was short of memory, file descriptors or threads")
        attempt = FailedAttempt(
            delivery, self._clock.wall(), "", outcome, lambda: None, state, False, message.key
        )
        self._writer.submit(writes.record_failed_attempts, attempt, self._attempt_committed)

    def requeue(self, delivery_ids: list[int], relay: str) -> None:
        """Put back mail that failed for what has proved to be the relay's fault."""

        def requeued(_: object, changed: rowwise.Changed) -> None:
            log.info("%d failed mails are queued again, as relay %s was at fault", changed.recipients, relay)
            self._window.changed(changed.flows)
            self._feed.note(delivery_ids)

        arguments = (delivery_ids, self._clock.wall(), self._clock.now())
        # A failure that has not been committed yet must be written first, and steps run in no fixed order.
        self._writer.submit(
            call_each,
            (lambda db: None, ()),
            lambda *_: self._writer.submit(call_each, (rowwise.retry, arguments), requeued),
        )

    def _cannot_record(self, item: object) -> None:
        """The delivery stays leased, so it is not sent again, but its connection may go on to other mail."""
        if isinstance(item, Sent):
            on_commit, item.on_commit = item.on_commit, lambda: None
            on_commit()
            if item.delivery.flow > 0:  # the rest of its list would most likely go unrecorded too
                self._scheduler.rest(item.delivery.flow, self._clock.now() + 2 * MINUTE)

    def _sent_committed(self, sent: Sent, _: object) -> None:
        del self._scheduler.leased[sent.delivery.id]
        self._window.withdrawn.discard(sent.delivery.id)
        self._feed.recent.append(sent.delivery.id)
        self._feed.events += 1
        self._rates["sent"].add(self._clock.now())
        sent.on_commit()
        if self._feed.watchers:
            self._feed.tell(sent.delivery.id >> POSITION_BITS)

    def _attempt_committed(self, attempt: FailedAttempt, _: object) -> None:
        del self._scheduler.leased[attempt.delivery.id]
        self._feed.recent.append(attempt.delivery.id)
        self._feed.events += 1
        if attempt.state is State.QUEUED:
            self._window.offer_again(attempt.delivery, attempt.key)
        self._window.withdrawn.discard(attempt.delivery.id)
        if attempt.state is not State.SUPPRESSED:
            self._rates["deferred" if attempt.state is State.QUEUED else "failed"].add(self._clock.now())
        attempt.on_commit()
        self._feed.tell(attempt.delivery.id >> POSITION_BITS)
