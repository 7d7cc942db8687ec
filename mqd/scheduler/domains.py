"""Finds the destination domains that one relay has trouble with, and says when each may be tried.

A relay may refuse or throttle mail for one domain while it takes all other mail. Such a domain is *backed
off*, as Postfix does with a destination: its mail spends no attempts, and one mail at a time is sent as a
probe.

1. A domain is *suspected* after one refusal that the reply table knows as a limit, or after five unclear
   refusals of different mails with none taken. So far the trouble may be the relay's, and is treated as such.
2. When the relay then takes a mail for another domain, the suspected one is backed off.
3. If its first probe passes, the relay's own limit had merely lifted, and the domain is forgotten. Otherwise
   the trouble is *confirmed* and shown in stats, and the probes slow down.
4. Each mail that passes lets one more go at a time, and a refusal brings it back to probes.
5. If it lasts longer than a limit could while other mail passes, it is *overdue*, and spends attempts.

A domain can also be *slow*, which `in_flight.py` finds out. All of this is in memory, for the thousand
domains that last had trouble. A domain that is forgotten only has to be found again.
"""

from dataclasses import dataclass

from mqd.model.records import Delivery
from mqd.model.states import Blame, Lane, Outcome
from mqd.model.times import MINUTE, SECOND
from mqd.scheduler.evidence import DAILY_LIMIT, MONTHLY_LIMIT
from mqd.scheduler.traits import FEW, FIRST_PROBE, NEW_MAIL_PROBE, TRAITS
from mqd.scheduler.wording import is_conclusive

MOST_DOMAINS = 1000

_LIMITS = (Blame.THROTTLED, Blame.QUOTA, Blame.CROWDED, Blame.BUSY)
_RECOVERED_AFTER = MINUTE  # with no refusal
_SHOWN_FOR = 5 * SECOND  # after its mail last had to wait


@dataclass(slots=True)
class DomainTrouble:
    since: int
    refusal: Outcome | None = None  # the latest
    refused_at: int = 0
    refusals: int = 0  # that count towards suspecting it
    is_backed_off: bool = False
    is_confirmed: bool = False
    is_overdue: bool = False
    at_once: int = 0  # mails that may be on the wire together, while backed off; 0 allows only a probe
    delay: int = FIRST_PROBE
    probe_at: int = 0
    slow_answer: int = 0  # while it is slow: how long a mail had waited for its answer
    blocked_at: int = 0  # when its mail last had to wait


class Domains:
    def __init__(self) -> None:
        self.troubled: dict[str, DomainTrouble] = {}  # the most recent last
        self.improvements = 0  # changes whenever waiting mail may go sooner than `opens_at` said
        self._suspected: dict[str, int] = {}  # since when
        self._paused_at = self._passed_at = 0

    def opens_at(self, trouble: DomainTrouble, delivery: Delivery) -> int:
        """When this mail may next be a probe. New transactional mail never has to wait long for that."""
        if not trouble.is_backed_off or trouble.at_once:
            return 0
        if delivery.lane == Lane.TRANSACTIONAL and delivery.is_untried:
            return min(trouble.probe_at, trouble.refused_at + NEW_MAIL_PROBE)
        return trouble.probe_at

    def passed(self, delivery: Delivery, domain: str, leased_at: int, was_prompt: bool, now: int) -> None:
        self._passed_at = now
        if trouble := self.troubled.get(domain):
            self._improve(domain, trouble, leased_at, was_prompt, now)
        for suspect, since in list(self._suspected.items()):
            if delivery.held_since and not (trouble and trouble.is_backed_off):
                del self._suspected[suspect]  # the relay has relented, so the limit was its own
            elif leased_at >= since:
                del self._suspected[suspect]
                self.troubled[suspect].is_backed_off, self.troubled[suspect].since = True, since
                self.troubled[suspect].probe_at = now + FIRST_PROBE

    def refused(
        self, delivery: Delivery, domain: str, outcome: Outcome, leased_at: int, now: int, longest_delay: int
    ) -> DomainTrouble | None:
        """Returns the domain's trouble if the refusal is part of it, and so says nothing of mail or relay."""
        if not _may_be_domain_fault(outcome):
            return None
        trouble, is_limit = self._touch(domain, now), outcome.blame in _LIMITS
        was_probe = leased_at >= trouble.refused_at
        earlier, trouble.refused_at, trouble.refusal = trouble.refused_at, now, outcome
        if not trouble.is_backed_off:
            # Only first refusals count, because scattered bad addresses all come round again together.
            trouble.refusals += FEW if is_limit else delivery.is_untried
            if trouble.refusals >= FEW:
                self._suspected.setdefault(domain, now)
            return None
        if was_probe and self._paused_at <= earlier + FIRST_PROBE // 2:
            trouble.is_confirmed, trouble.delay = True, min(2 * trouble.delay, longest_delay)
        longest = MONTHLY_LIMIT if is_limit else DAILY_LIMIT
        trouble.is_overdue = now > trouble.since + longest and now < self._passed_at + DAILY_LIMIT
        trouble.at_once, trouble.probe_at = 0, now + (0 if trouble.is_overdue else trouble.delay)
        return trouble

    def relay_paused(self, now: int) -> None:
        """While the whole relay keeps pausing, a refused probe proves nothing about its domain."""
        self._paused_at = now

    def note_slow(self, domain: str, waited: int, now: int) -> DomainTrouble:
        trouble = self._touch(domain, now)
        trouble.slow_answer = max(trouble.slow_answer, waited)
        return trouble

    def probe_now(self) -> None:
        self.improvements += 1
        for trouble in self.troubled.values():
            trouble.probe_at = 0

    def to_show(self, now: int) -> list[tuple[str, DomainTrouble]]:
        """The domains whose mail is waiting, the longest troubled first."""
        shown = [
            (domain, trouble)
            for domain, trouble in self.troubled.items()
            if (trouble.is_confirmed and now < trouble.probe_at + _SHOWN_FOR)
            or (trouble.slow_answer and now < trouble.blocked_at + _SHOWN_FOR)
        ]
        return sorted(shown, key=lambda item: item[1].since)

    def _improve(
        self, domain: str, trouble: DomainTrouble, leased_at: int, was_prompt: bool, now: int
    ) -> None:
        self.improvements += 1
        self._suspected.pop(domain, None)
        trouble.refusals = 0
        if was_prompt:
            trouble.slow_answer = 0
        if not trouble.is_confirmed or now > trouble.refused_at + _RECOVERED_AFTER:
            trouble.is_backed_off = trouble.is_confirmed = False
        elif leased_at >= trouble.refused_at:
            trouble.at_once, trouble.delay, trouble.since = trouble.at_once + 1, FIRST_PROBE, now
            trouble.probe_at = min(trouble.probe_at, now)
        if not (trouble.is_backed_off or trouble.slow_answer):
            del self.troubled[domain]

    def _touch(self, domain: str, now: int) -> DomainTrouble:
        trouble = self.troubled.pop(domain) if domain in self.troubled else DomainTrouble(now)
        self.troubled[domain] = trouble
        if len(self.troubled) > MOST_DOMAINS:
            del self.troubled[oldest := next(iter(self.troubled))]
            self._suspected.pop(oldest, None)
        return trouble


def _may_be_domain_fault(outcome: Outcome) -> bool:
    blame = outcome.blame
    if blame in _LIMITS or blame is Blame.UNCONFIRMED:
        return True
    if blame is Blame.RECIPIENT:  # a mistyped domain must fail promptly, so "no such user" is left out
        return not (outcome.permanent or is_conclusive(outcome))
    return TRAITS[blame].doubtful and blame is not Blame.SENDER
