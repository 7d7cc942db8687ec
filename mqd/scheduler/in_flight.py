"""The mails that one pool has on the wire, from which it can tell that a domain is stalling.

A relay may take half a minute over each mail for some domain, for example while it waits for DNS. Those mails
would soon hold every connection, long before the first answer shows that anything is wrong. So a domain gets
no further connection while it is *silent* and is being *overtaken*:

- A mail is silent if the relay has given no prompt answer for its domain since it was leased.
- It is overtaken if the relay has taken mail that was leased well after it.

Neither holds on a relay that is slow for all mail, or for a busy domain that has one slow mail. With no other
mail to overtake it, a domain that has never been answered is only kept off the last free connection, until a
silent mail's late answer shows that it is *slow*: far slower than is usual for other domains.
"""

from msgspec import Struct

from mqd.model.states import Lane
from mqd.model.times import SECOND
from mqd.scheduler.traits import NEW_MAIL_PROBE

# How many overtaken mails stop a domain, by lane. One large mail must not keep a password reset waiting.
STALLED_MAILS: dict[int, int] = {Lane.TRANSACTIONAL: 2, Lane.BULK: 1}

_SLOW_FROM = SECOND
_SLOW_FACTOR = 4  # times the usual duration
_MOST_DOMAINS = 2000


class Sending(Struct, gc=False):
    number: int  # leases are numbered in their order
    domain: str
    lane: int
    since: int


class InFlight:
    def __init__(self) -> None:
        self.mails: dict[int, Sending] = {}  # by the first delivery's id, the oldest first
        self.last_answer_at = 0
        self._leased = 0  # the last number given out
        self._last_passed = 0  # the highest number that the relay has taken
        self._answered: dict[str, int] = {}  # what `_leased` was at each domain's last prompt answer
        self._usual = 0.0  # milliseconds for a mail

    def begin(self, delivery_id: int, domain: str, lane: int, now: int) -> None:
        self._leased += 1
        self.mails[delivery_id] = Sending(self._leased, domain, lane, now)

    def end(self, delivery_id: int) -> None:
        """The lease has ended without an answer."""
        self.mails.pop(delivery_id, None)

    def answered(self, delivery_id: int, has_passed: bool, limited_since: int | None, now: int) -> int:
        """Returns how long the answer took if that makes its domain slow, and otherwise 0.

        `limited_since` is when its domain was found slow. If a mail that left after that was not overtaken,
        nothing quicker was there to send, and its time becomes the usual one.
        """
        if (mail := self.mails.pop(delivery_id, None)) is None:
            return 0
        took, is_first = now - mail.since, mail.number > self._last_passed
        self.last_answer_at = now
        if self.is_slow(took):
            has_comparison = len(self._answered) > (mail.domain in self._answered)
            is_all_there_is = is_first and limited_since is not None and mail.since > limited_since
            if is_all_there_is or not (self._usual and has_comparison):
                self._usual = took
            elif self._answered.get(mail.domain, 0) < mail.number:
                return took
        if len(self._answered) > _MOST_DOMAINS:
            busy = {each.domain for each in self.mails.values()}
            self._answered = {domain: at for domain, at in self._answered.items() if domain in busy}
        self._answered[mail.domain] = self._leased
        if has_passed and is_first:
            self._last_passed = mail.number
            self._usual += (max(took, 1) - self._usual) / 8
        return 0

    def may_be_stalling(self, now: int) -> bool:
        """A quick look at the oldest mail, which spares nearly every lease the other checks."""
        for oldest in self.mails.values():
            return oldest.number < self._last_passed and self.is_overtaken(oldest, now)
        return False

    def stalled(self, now: int) -> tuple[int, int | None]:
        """How many mails have taken far longer than is usual, and when the next one will have."""
        moments = [self._stalls_at(mail) for mail in self.mails.values()]
        return sum(moment <= now for moment in moments), min((at for at in moments if at > now), default=None)

    def all_stalled_at(self) -> int | None:
        newest = next(reversed(self.mails.values()), None)
        return self._stalls_at(newest) if newest else None

    def has_answered(self, domain: str) -> bool:
        return domain in self._answered

    def silent(self, domain: str) -> list[Sending]:
        answered = self._answered.get(domain, 0)
        if answered == self._leased:
            return []
        return [mail for mail in self.mails.values() if mail.domain == domain and mail.number > answered]

    def is_overtaken(self, mail: Sending, now: int) -> bool:
        """Mails pass out of order all the time, but not by more than those that are on the wire together."""
        lead = self._last_passed - mail.number
        return lead > 2 * len(self.mails) or (lead > 0 and self.is_slow(now - mail.since))

    def is_slow(self, took: int) -> bool:
        return took >= _SLOW_FROM and took >= _SLOW_FACTOR * self._usual

    def _stalls_at(self, mail: Sending) -> int:
        return mail.since + max(NEW_MAIL_PROBE, round(_SLOW_FACTOR * self._usual))
