"""What a pool needs: a source of mail on one side, and a transport on the other."""

from collections.abc import Callable
from typing import Protocol

from mqd.model.records import Abilities, Lease, Vacancy
from mqd.model.states import Outcome


class Failed(Outcome):
    """A connection that could not be set up."""

    step: str = "connect"


class Source(Protocol):
    def listen(self, listener: Callable[[], None]) -> None:
        """Call `listener` whenever the answers below may have changed."""

    def close(self) -> None: ...

    def lease(self, abilities: Abilities, vacancy: Vacancy) -> Lease | None:
        """Give the next mail that the vacancy takes."""

    def may_send(self, lease: Lease) -> bool:
        """Asked at the last moment, as a lease can wait long behind a slow relay."""

    def settle(self, lease: Lease, outcome: Outcome, on_commit: Callable[[], None]) -> None: ...

    def connection_limit(self) -> int: ...

    def wants_connection(self, existing: int, vacancy: Vacancy) -> bool: ...

    def is_stuck(self) -> bool:
        """Whether every mail on the wire has stalled, while transactional mail for another domain waits."""

    def connected(self) -> None: ...

    def connect_failed(self, outcome: Outcome, others: int) -> None: ...

    def crowded(self, others: int) -> None: ...

    def note_error(self, what: str, error: Exception) -> None:
        """Report an unexpected error. `what` completes the sentence "mqd could not ..."."""


class Session(Protocol):
    """One connection. Every failure is an outcome, never an exception."""

    mails_left: float  # that it may be given
    good_until: float  # when its login runs out

    @property
    def usable(self) -> bool: ...

    @property
    def pipelines(self) -> bool: ...

    @property
    def abilities(self) -> Abilities: ...

    async def announce(self, lease: Lease) -> Outcome | None:
        """Do all that cannot yet deliver the mail. None means go on."""

    async def send(self, lease: Lease, following: Lease | None) -> Outcome:
        """Hand the mail over. `following` will be announced next, and may ride along.

        This must send nothing if the session is not `usable`, because the pool calls `abort` first to stop a
        mail that has been cancelled. The lease's pieces have doubled dots, which `as_received` undoes.
        """

    def abort(self) -> None:
        """Make whatever is waiting on the relay end now."""

    def close(self) -> None: ...


class Transport(Protocol):
    async def connect(self) -> Session | Failed: ...
