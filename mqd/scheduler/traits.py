"""What each kind of refusal means for the mail and for the relay."""

from typing import NamedTuple

from mqd.model.states import Blame
from mqd.model.times import SECOND

# So many unexplained refusals in a row point at what the mails share: the relay, or their list.
FEW = 5

FIRST_PROBE = (
    SECOND // 4
)  # after a relay is paused or a domain is backed off; each later wait is twice as long
NEW_MAIL_PROBE = SECOND // 2  # the longest that new transactional mail waits after a refusal, to be a probe


class Traits(NamedTuple):
    charged: bool = False  # it is presumed to be the mail's fault, and spends an attempt
    doubtful: bool = False  # it may be the mail's fault; comparing with other mail will tell
    pauses_after: int | None = None  # how many in a row pause the relay


TRAITS = {
    Blame.RECIPIENT: Traits(charged=True),
    Blame.MESSAGE: Traits(charged=True),
    Blame.UNCONFIRMED: Traits(charged=True, pauses_after=FEW),
    Blame.SENDER: Traits(doubtful=True),
    Blame.UNCLEAR: Traits(doubtful=True, pauses_after=FEW),
    Blame.DROPPED: Traits(doubtful=True, pauses_after=FEW),
    Blame.DENIED: Traits(doubtful=True, pauses_after=1),
    Blame.BUSY: Traits(pauses_after=FEW),
    Blame.CROWDED: Traits(pauses_after=FEW),
    Blame.SHORTAGE: Traits(pauses_after=FEW),
    Blame.THROTTLED: Traits(pauses_after=1),
    Blame.QUOTA: Traits(pauses_after=1),
    Blame.LOGIN: Traits(pauses_after=1),
    Blame.TLS: Traits(pauses_after=1),
    Blame.UNREACHABLE: Traits(pauses_after=1),
}
