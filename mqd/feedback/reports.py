"""Takes in bounces, complaints and providers' events, and records what they say of each recipient."""

import asyncio
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from mqd.clock import Clock
from mqd.config.settings import Config, Provider
from mqd.feedback.bounce_guard import BounceGuard
from mqd.feedback.matching import Matcher
from mqd.mail.raw import entity
from mqd.mail.reports import Finding, Kind, proofs, providers
from mqd.mail.reports.parse import parse
from mqd.mail.reports.providers.postmark import POSTMARK_HEADER
from mqd.mail.reports.providers.ses import confirmation_url
from mqd.model.errors import Fault, NotFound, Trouble, Unauthorized, Unavailable
from mqd.model.ids import POSITION_BITS
from mqd.model.times import SECOND, iso
from mqd.sending.dispatch import Dispatcher
from mqd.storage import reports
from mqd.storage.journal import Journal
from mqd.text import readable

_FOR_ITS_OUTCOME = 2 * SECOND
_TOKENS_KEPT = 50_000
_READ_IN_A_THREAD_ABOVE = 64 << 10


def check_providers(config: Config) -> None:
    for each in config.providers:
        try:
            proofs.check_secret(each.kind, each.secret or "")
        except ValueError as error:
            raise Fault(f"the secret of the {each.kind} [[provider]]: {error}") from None


class Reports:
    def __init__(
        self, journal: Journal, dispatcher: Dispatcher, bounce_guard: BounceGuard, clock: Clock
    ) -> None:
        self._providers: list[Provider] = []
        self._journal = journal
        self._dispatcher = dispatcher
        self._matcher = Matcher(journal, dispatcher.mail_cache.tokens, dispatcher.scheduler.leased)
        self._bounce_guard = bounce_guard
        self._clock = clock
        self._confirmation: Trouble | None = None
        self._tokens: dict[int, int] = {}  # hashes of signed tokens, and of the bodies that they came with

    def configure(self, accounts: list[Provider]) -> None:
        self._providers, self._dispatcher.echoed_header = accounts, None
        if any(each.kind == "postmark" for each in accounts):
            self._dispatcher.echoed_header = POSTMARK_HEADER

    def is_return_path(self, address: str) -> bool:
        return self._dispatcher.mail_cache.tokens.open_return_path(address) is not None

    async def take_mail(self, data: bytes, source: str, envelope: list[str]) -> list[dict[str, Any]]:
        findings = await asyncio.to_thread(parse, data)
        if not findings:
            row = (self._clock.wall(), source, None, None, None, _subject(data), None, "it is no report")
            await self._journal.writer.call(reports.keep_unmatched, [row])
        for finding in findings:
            finding.addressed_to = envelope or finding.addressed_to
        return await self._take(findings, source, from_provider=False)

    async def take_events(self, kind: str, headers: Mapping[str, str], body: bytes) -> None:
        refusals: list[Unauthorized] = []
        for each in (accounts := self.accounts(kind)):
            try:
                proofs.check(kind, each.secret or "", headers, body, self._clock.wall() / SECOND)
            except Unauthorized as refusal:
                refusals.append(refusal)
        if len(refusals) == len(accounts):
            raise refusals[0]
        if token := proofs.replay_token(kind, body):
            if self._tokens.setdefault(hash(token), digest := hash(sha256(body).digest())) != digest:
                raise Unauthorized("this signature was used for another event")
            if len(self._tokens) > _TOKENS_KEPT:
                del self._tokens[next(iter(self._tokens))]
        if kind == "ses" and (url := confirmation_url(body)):
            fix = f"Open {readable(url)} in a browser; this clears with the first event."
            self._confirmation = Trouble(
                "Amazon SNS asks whether to send SES's events here", fix, iso(self._clock.wall())
            )
            return
        self._confirmation = None if kind == "ses" else self._confirmation
        if len(body) > _READ_IN_A_THREAD_ABOVE:
            findings = await asyncio.to_thread(providers.read, kind, body)
        else:
            findings = providers.read(kind, body)
        await self._take(findings, kind, from_provider=True)

    def accounts(self, kind: str) -> list[Provider]:
        if not (found := [each for each in self._providers if each.kind == kind]):
            raise NotFound("there is no [[provider]] of this kind in mqd's config")
        return found

    async def unmatched(self, count: int) -> list[dict[str, Any]]:
        return [row | {"at": iso(row["at"])} for row in await self._journal.read(reports.unmatched, count)]

    def trouble(self) -> list[Trouble]:
        return [self._confirmation] if self._confirmation else []

    async def _take(
        self, findings: list[Finding], source: str, *, from_provider: bool
    ) -> list[dict[str, Any]]:
        results, wall, writer = [], self._clock.wall(), self._journal.writer
        matches = [await self._matcher.match(each, from_provider=from_provider) for each in findings]
        delivery_ids = [match.row.id for match in matches if match]
        await self._outlast_leases(set(delivery_ids))
        writes, strays = [], []
        for finding, match in zip(findings, matches, strict=True):
            row, is_proven = match or (None, False)
            result = {
                "recipient": row.address if row else finding.recipient,
                "kind": finding.kind,
                "status": finding.status,
            }
            results.append(result | {"id": row and row.public_id, "proven": is_proven})
            if row:
                is_own = (finding.recipient or row.address).lower() == row.address.lower()
                if is_proven and finding.kind in (Kind.HARD, Kind.COMPLAINT):
                    self._dispatcher.suppression.expect([row.address])
                reason = finding.reason or finding.status or "no reason was given"
                report = reports.Report(row.id, finding.kind.value, reason, is_proven, is_own)
                writes.append(writer.call(reports.apply, report, wall))
            # A provider also tells of mail that others sent through the account, which would bury the rest.
            elif not from_provider or finding.kind in (Kind.HARD, Kind.SOFT, Kind.COMPLAINT):
                about = (
                    finding.kind.value,
                    finding.recipient,
                    finding.status,
                    finding.reason,
                    finding.message_id,
                )
                strays.append(
                    (
                        wall,
                        source,
                        *about,
                        "it matches no mail on record" if finding.recipient else "it names no recipient",
                    )
                )
        await asyncio.gather(*writes, *([writer.call(reports.keep_unmatched, strays)] if strays else []))
        self._dispatcher.feed.note(delivery_ids)
        for message in {delivery_id >> POSITION_BITS for delivery_id in delivery_ids}:
            await self._bounce_guard.check(message)
        return results

    async def _outlast_leases(self, delivery_ids: set[int]) -> None:
        """A bounce can overtake the commit of the 250, or a remote worker's word of it."""
        deadline = self._clock.now() + _FOR_ITS_OUTCOME
        while not delivery_ids.isdisjoint(self._dispatcher.scheduler.leased):
            if self._clock.now() > deadline:
                raise Unavailable("the mail that this is about is still being sent")
            await asyncio.sleep(0.02)


def _subject(data: bytes) -> str:
    mail = entity.Entity(entity.with_crlf(data[: 64 << 10]))
    return readable(entity.words(mail.header_text(mail.get(b"subject")[:500])))
