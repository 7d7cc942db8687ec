"""Decides what one pool of connections may send next, and what each of its relay's answers means.

A local pool and a remote worker each have a source for their relay. The source asks the dispatcher for mail
only while the relay's routes, rates and health allow it. It passes each refusal to the relay's evidence
(`mqd/scheduler/evidence.py`), which says whose fault that was, and then to the recorder.

While a relay is paused, its source gives out one lease at a time, as a *probe*.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mqd.clock import Alarm, Clock
from mqd.model.records import Abilities, Delivery, Lease
from mqd.model.states import Blame, Lane, Outcome, State
from mqd.scheduler.flow import RouteQueue
from mqd.scheduler.health import RelayHealth
from mqd.scheduler.health_log import HealthLog
from mqd.scheduler.lanes import Scheduler
from mqd.scheduler.limits import UNLIMITED
from mqd.scheduler.retests import Suspect
from mqd.scheduler.retry import RetryRules
from mqd.scheduler.routes import Route, Router
from mqd.sending.activity import Activity
from mqd.sending.dispatch import Dispatcher
from mqd.sending.leases import Leases
from mqd.sending.recorder import Recorder
from mqd.sending.relay_state import RelayState
from mqd.sending.window import Window
from mqd.services.incidents import Incidents

# While both lanes have mail ready, bulk gets one turn in this many, unless a rate makes turns scarce.
BULK_TURN = 10

_URGENT_FIRST = (int(Lane.TRANSACTIONAL), int(Lane.BULK))
_BULK_FIRST = _URGENT_FIRST[::-1]


class SendingParts(NamedTuple):
    """The parts that every source uses. Sources come and go with reloads and workers, and these stay."""

    scheduler: Scheduler[Delivery]
    router: Router
    window: Window
    leases: Leases
    dispatcher: Dispatcher
    recorder: Recorder
    rules: RetryRules
    activity: Activity
    incidents: Incidents


class RelaySource:
    """Implements `mqd.delivery.interface.Source`."""

    def __init__(
        self,
        state: RelayState,
        all_relays: Mapping[str, RelayState],
        connections: int,
        worker: str | None,
        parts: SendingParts,
        clock: Clock,
    ) -> None:
        self.name = state.name
        self.state = state
        self.health = RelayHealth(connections, parts.rules.policy, clock.now())
        self.is_connected: Callable[[], bool] = lambda: True  # the pool knows; a worker is taken at its word
        self.title = f"{state.name} of worker {worker}" if worker else state.name
        self._all_relays = all_relays
        self._scheduler = parts.scheduler
        self._router = parts.router
        self._window = parts.window
        self._leases = parts.leases
        self._dispatcher = parts.dispatcher
        self._recorder = parts.recorder
        self._rules = parts.rules
        self._activity = parts.activity
        self._incidents = parts.incidents
        self._evidence = state.evidence
        self._clock = clock
        self._listener: Callable[[], None] = lambda: None
        self._alarm = Alarm(clock, self._notify)
        self._log = HealthLog(self.title)
        self._probe: Lease | None = None
        self._probed_through = 0
        self._was_paused = False
        self._turn = self._since_bulk = 0
        # As of the last look for a delivery:
        self._allowance = (UNLIMITED, UNLIMITED)
        self._lanes: tuple[int, ...] = _URGENT_FIRST
        self._queues: list[RouteQueue] = []
        state.sources.append(self)

    def listen(self, listener: Callable[[], None]) -> None:
        self._listener = listener
        self._window.listen(self._notify)

    def retire(self) -> None:
        """It no longer speaks for its relay, though its last mails may be on the wire."""
        if self in self.state.sources:
            self.state.sources.remove(self)
            self.state.since = self._clock.wall()

    def close(self) -> None:
        self.retire()
        self._window.stop_listening(self._notify)
        self._listener = lambda: None
        self._alarm.cancel()

    def connection_limit(self) -> int:
        return self.health.connections(self._clock.now())

    def wants_connection(self, existing: int) -> bool:
        now, pause = self._clock.now(), self.health.pause
        if self.state.paused_at:
            return False
        if pause is None:
            # The first connection is made at once, so that a wrong setting shows before any mail waits.
            untested = self.health.up_since is None and not existing
            return untested or self._next_delivery(now) is not None
        if existing or not self._probe_is_due(now):
            return False
        # Where others take the mail as it comes, only a connection that stands ready ever gets a probe.
        others = any(each.is_up for each in self._all_relays.values())
        return not pause.needs_mail or others or self._next_delivery(now) is not None

    def connected(self) -> None:
        self.health.connected(self._clock.now())
        self._note_change()

    def connect_failed(self, outcome: Outcome, others: int) -> None:
        self.health.connect_failed(outcome, self._clock.now(), others)
        self._note_change()

    def crowded(self, others: int) -> None:
        self.health.shrink(others, self._clock.now())

    def note_error(self, what: str, error: Exception) -> None:
        self._incidents.note(what, error, about=f"relay {self.name}")

    def lease(self, abilities: Abilities) -> Lease | None:
        if self._window.is_drained:
            return None
        now, pause = self._clock.now(), self.health.pause
        if (pause and not self._probe_is_due(now)) or not (delivery := self._next_delivery(now)):
            return None
        if pause:
            delivery = min(
                [delivery, *self._scheduler.candidates(now, self._queues, self._lanes)],
                key=self.health.probe_order,
            )
        if self._evidence.retests.wanted and not (delivery := self._after_retest(delivery, now)):
            return None
        lane = delivery.lane
        lease = self._dispatcher.lease(
            delivery, now, abilities, min(abilities.most_recipients, self._allowance[lane])
        )
        if lease is None:
            return None
        self._evidence.leased(lease, now)
        if pause and not self._evidence.retests.is_under_way(delivery.id):
            self._probe, self._probed_through = lease, self._activity.newest_message
        self._turn += 1
        self._since_bulk = 0 if lane else self._since_bulk + 1
        count = 1 + len(lease.others)
        if recorded := self.state.begin(count, now):
            lease.preparations += (recorded,)
        if self._router.weighs:
            route = self._router.route(lane, lease.author, delivery.address)
            if self.name in route.weights:
                route.took(self.name, count)
                self._window.notify_soon()
        return lease

    def may_send(self, lease: Lease) -> bool:
        return self.state.paused_at is None and self._dispatcher.may_send(lease)

    def settle(self, lease: Lease, outcome: Outcome, on_commit: Callable[[], None]) -> None:
        if lease is self._probe:
            self._probe = None
        if not lease.others:
            self._settle(lease, lease.delivery, outcome, on_commit, True)
            return
        left, counted = len(lease.deliveries), set()

        def one_committed() -> None:
            nonlocal left
            if not (left := left - 1):
                on_commit()

        for delivery in lease.deliveries:
            own = (lease.refused or {}).get(delivery.id, outcome)
            # To the relay's health, one transaction is one refusal, however many recipients it had.
            self._settle(lease, delivery, own, one_committed, own.blame not in counted)
            counted.add(own.blame)

    def give_back(self, lease: Lease, blame: Blame | None) -> None:
        """With no outcome. `blame` is None if the relay never saw the mail."""
        if lease is self._probe:
            self._probe = None
        for delivery in lease.deliveries:
            self.state.end(blame, lease.since, self._clock.now())
            self._recorder.give_back(delivery, lease.message)

    def _next_delivery(self, now: int) -> Delivery | None:
        state, router = self.state, self._router
        if state.paused_at or (state.settings is None and state.was_configured):
            return None
        if state.limiter.windows:
            self._allowance = state.limiter.room(now)
            self._lanes = tuple(lane for lane in _URGENT_FIRST if self._allowance[lane] > 0)
            for lane in _URGENT_FIRST[len(self._lanes) :]:
                self._alarm.ring_by(state.limiter.opens_at(lane))
        else:
            self._allowance = (UNLIMITED, UNLIMITED)
            self._lanes = _BULK_FIRST if self._since_bulk >= BULK_TURN - 1 else _URGENT_FIRST
        if router.is_plain:
            self._queues = router.unsorted_only
        else:
            self._queues = [route.queue for route in router.routes if self._may_take(route, now)]
        known = len(router.routes)
        delivery = self._dispatcher.next_delivery(now, self._queues, self._lanes, self._turn)
        return self._next_delivery(now) if delivery is None and len(router.routes) > known else delivery

    def _after_retest(self, delivery: Delivery, now: int) -> Delivery | None:
        """Give a suspect to lease in the place of `delivery`, or None while a suspect's answer is awaited."""
        evidence, retests = self._evidence, self._evidence.retests
        if retests.current is None and not evidence.awaits_next_mail(now):
            wanted = (
                each for each in retests.wanted.values() if not evidence.has_had(delivery, each.wording)
            )
            retests.begin(next(wanted, None), now)
        if (suspect := retests.current) is None:
            return delivery
        if now < retests.deadline:
            if suspect.delivery_id in self._leases.active:  # on the wire, or being recorded
                self._alarm.ring_by(retests.deadline)
                return None
            if found := self._find(suspect):
                return found
        retests.forget(suspect.delivery_id)
        return delivery

    def _find(self, suspect: Suspect) -> Delivery | None:
        """Give a held delivery ahead of its time, if it is in memory and may take this relay now."""
        delivery = self._scheduler.find(suspect.flow, suspect.delivery_id)
        if delivery is None or delivery.lane not in self._lanes:
            return None
        route = self._router.route(delivery.lane, suspect.sender, delivery.address)
        return delivery if route.queue in self._queues else None

    def _may_take(self, route: Route, now: int) -> bool:
        if self.state.settings is None:
            return self._router.takes_guests
        if self.name not in route.first:
            return self.name in route.backups and not any(
                self._all_relays[name].is_up for name in route.first
            )
        if not route.weights:
            return True
        if not (
            lanes := [lane for lane in _URGENT_FIRST if self._scheduler.peek(now, [route.queue], [lane])]
        ):
            route.clear_waits()
            return True

        def can_send(name: str) -> bool:
            return self._all_relays[name].is_up and self._all_relays[name].limiter.room(now)[lanes[0]] > 0

        until = route.wait_for_turn(self.name, now, can_send)
        self._alarm.ring_by(until)
        return until is None

    def _settle(
        self, lease: Lease, delivery: Delivery, outcome: Outcome, on_commit: Callable[[], None], counts: bool
    ) -> None:
        health, recorder, now = self.health, self._recorder, self._clock.now()
        self.state.end(outcome.blame, lease.since, lease.ended_at or now)
        if outcome.blame is Blame.SENT:
            self.state.recent.add(delivery.id, None, now)
            self._evidence.passed(delivery, lease.since, now)
            recorder.sent(delivery, lease.message, self.name, outcome, on_commit)
            health.passed(lease.since, now)
        elif outcome.blame is Blame.CONNECTION:
            delivery.lockstep = True
            self._recorder.give_back(delivery, lease.message)
            on_commit()
        else:
            self._settle_refusal(lease, delivery, outcome, on_commit, counts)
        if self._evidence.to_requeue:
            recorder.requeue(self._evidence.to_requeue, self.name)
            self._evidence.to_requeue = []
        if health.pause or self._was_paused:
            self._note_change()

    def _settle_refusal(
        self, lease: Lease, delivery: Delivery, outcome: Outcome, on_commit: Callable[[], None], counts: bool
    ) -> None:
        evidence, health, now = self._evidence, self.health, self._clock.now()
        is_retest = evidence.retests.is_under_way(delivery.id)
        is_separate = counts or outcome.blame is Blame.RECIPIENT  # each RCPT has a reply of its own
        ruling = evidence.refused(lease, delivery, outcome, now, self._rules.shortest_hold, is_separate)
        verdict = self._recorder.refused(delivery, lease.message, self.name, ruling, health, on_commit)
        self.state.recent.add(delivery.id, ruling.outcome, now)
        if verdict.state is not State.QUEUED:
            evidence.failed(delivery, ruling, now)
        if verdict.charged and verdict.singled_out:
            health.blamed_the_mail(now)
        elif counts and not is_retest:  # the mail that follows a retest speaks for the relay
            health.refused(delivery, ruling.outcome, lease.since, now, verdict.singled_out)

    def _notify(self) -> None:
        self._listener()

    def _probe_is_due(self, now: int) -> bool:
        pause = self.health.pause
        if pause is None or self._probe:
            return False
        if self._activity.newest_message != self._probed_through:
            self.health.new_mail()
        if now < pause.probe_at:
            self._alarm.ring_by(pause.probe_at)
        return now >= pause.probe_at

    def _note_change(self) -> None:
        self._log.note(self.health, self._clock.now())
        if self._was_paused != (paused := self.health.pause is not None):
            self._was_paused = paused
            self._window.notify_soon()
            if paused:  # it hears of new mail first, so that it gets its probe
                self._window.tell_first(self._notify)
