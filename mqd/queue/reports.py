"""Matches what bounces, complaints and providers say to the recipients that it is about, and records it."""

import asyncio
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from mqd.clock import Clock
from mqd.config import Config, Provider
from mqd.mail.raw import entity
from mqd.mail.reports import Finding, Kind, proofs, providers
from mqd.mail.reports.parse import parse
from mqd.mail.reports.providers.postmark import POSTMARK_HEADER
from mqd.mail.reports.providers.ses import confirmation_url
from mqd.model import (
    POSITION_BITS,
    SECOND,
    Fault,
    NotFound,
    Trouble,
    Unauthorized,
    Unavailable,
)
from mqd.queue.brake import Brake
from mqd.queue.dispatch import Dispatcher
from mqd.queue.times import iso
from mqd.storage import reads, reports, search
from mqd.storage.journal import Journal
from mqd.storage.search import Filter, Row
from mqd.text import readable

_OWN_MESSAGE_ID = re.compile(r"<([0-9a-f]{14})\.([0-9a-f]{1,15})@")
_LATEST = 500  # of one address's mails, among which an id that is not mqd's own is looked for
_SHORTEST_ID = 6
_FOR_ITS_OUTCOME = 2 * SECOND
_TOKENS_KEPT = 50_000


def check_providers(config: Config) -> None:
    for each in config.providers:
        try:
            proofs.check_secret(each.kind, each.secret or "")
        except ValueError as error:
            raise Fault(f"the secret of the {each.kind} [[provider]]: {error}") from None


class Reports:
    def __init__(self, journal: Journal, dispatcher: Dispatcher, brake: Brake, clock: Clock) -> None:
        self._providers: list[Provider] = []
        self._journal = journal
        self._dispatcher = dispatcher
        self._brake = brake
        self._clock = clock
        self._confirmation: Trouble | None = None
        self._tokens: dict[int, int] = {}  # hashes of signed tokens, and of the bodies that they came with

    def configure(self, accounts: list[Provider]) -> None:
        self._providers, self._dispatcher.echoed_header = accounts, None
        if any(each.kind == "postmark" for each in accounts):
            self._dispatcher.echoed_header = POSTMARK_HEADER

    def is_return_path(self, address: str) -> bool:
        return self._dispatcher.letters.seals.open_return_path(address) is not None

    async def take_mail(self, data: bytes, source: str, envelope: list[str]) -> list[dict[str, Any]]:
        findings = await asyncio.to_thread(parse, data)
        if not findings:
            row = (self._clock.wall(), source, None, None, None, _subject(data), None, "it is no report")
            await self._journal.writer.call(reports.keep_unmatched, [row])
        for finding in findings:
            finding.addressed_to = envelope or finding.addressed_to
        return await self._take(findings, source)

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
        await self._take(providers.read(kind, body), kind)

    def accounts(self, kind: str) -> list[Provider]:
        if not (found := [each for each in self._providers if each.kind == kind]):
            raise NotFound("there is no [[provider]] of this kind in mqd's config")
        return found

    async def unmatched(self, count: int) -> list[dict[str, Any]]:
        return [row | {"at": iso(row["at"])} for row in await self._journal.read(reports.unmatched, count)]

    def trouble(self) -> list[Trouble]:
        return [self._confirmation] if self._confirmation else []

    async def _take(self, findings: list[Finding], source: str) -> list[dict[str, Any]]:
        results, wall, writer = [], self._clock.wall(), self._journal.writer
        matches = [await self._match(finding) for finding in findings]
        await self._outlast_leases({row.id for row in matches if row})
        writes, strays = [], []
        for finding, row in zip(findings, matches, strict=True):
            result = {
                "recipient": row.address if row else finding.recipient,
                "kind": finding.kind,
                "status": finding.status,
            }
            results.append(result | {"id": row and row.public_id})
            if row:
                is_own = (finding.recipient or row.address).lower() == row.address.lower()
                if finding.kind in (Kind.HARD, Kind.COMPLAINT):
                    self._dispatcher.suppression.expect([row.address])
                reason = finding.reason or finding.status or "no reason was given"
                writes.append(writer.call(reports.apply, row.id, finding.kind.value, reason, is_own, wall))
            # A provider also tells of mail that others sent through the account, which would bury the rest.
            elif source in ("smtp", "api") or finding.kind not in (Kind.DELIVERED, Kind.DELAYED):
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
        self._dispatcher.feed.note([row.id for row in matches if row])
        for message in {row.id >> POSITION_BITS for row in matches if row}:
            await self._brake.check(message)
        return results

    async def _outlast_leases(self, deliveries: set[int]) -> None:
        """A bounce can overtake the commit of the 250, or a remote worker's word of it."""
        deadline = self._clock.now() + _FOR_ITS_OUTCOME
        while not deliveries.isdisjoint(self._dispatcher.scheduler.leased):
            if self._clock.now() > deadline:
                raise Unavailable("the mail that this is about is still being sent")
            await asyncio.sleep(0.02)

    async def _match(self, finding: Finding) -> Row | None:
        """An address alone is never enough: anybody can claim that one bounced."""
        seals = self._dispatcher.letters.seals
        named = [(*found, True) for found in map(seals.open_return_path, finding.addressed_to) if found]
        if own := _OWN_MESSAGE_ID.match(finding.message_id or ""):
            named.append((own[1], int(own[2], 16), False))
        for token, delivery, is_signed in named:
            summary = await self._journal.read(reads.summary, delivery >> POSITION_BITS)
            if summary and (message := summary.message).token.startswith(token):
                if message.accepted == 1:
                    chosen = Filter(message=message.id)
                elif is_signed and not message.message_id:
                    chosen = Filter(among=[delivery])
                elif not finding.recipient:
                    return None
                else:  # one reader can guess another's Message-ID, so the address must agree
                    among = None if message.message_id else [delivery]
                    chosen = Filter(message=message.id, address=finding.recipient, among=among)
                return next(iter(await self._tried(chosen, 1)), None)
        ids = [re.escape(each) for each in finding.relay_ids if len(each) >= _SHORTEST_ID]
        if not (finding.recipient and (ids or finding.message_id)):
            return None
        in_reply = re.compile(rf"(?<![\w-])(?:{'|'.join(ids) or '(?!)'})(?![\w-])")
        for count in (5, _LATEST):
            rows = await self._tried(Filter(address=finding.recipient), count)
            found = [row for row in rows if row.sent_at and in_reply.search(row.reply or "")]
            if found := found or [
                row for row in rows if row.message_id and row.message_id == finding.message_id
            ]:
                return found[0]
        return None

    async def _tried(self, chosen: Filter, count: int) -> list[Row]:
        """Those that may have reached a relay."""
        chosen.rows_only, leased = True, set(self._dispatcher.scheduler.leased)
        rows = await self._journal.search(search.page, chosen, None, count)
        return [row for row in rows if row.sent_at or row.possible_repeat or row.id in leased]


def _subject(data: bytes) -> str:
    mail = entity.Entity(entity.with_crlf(data[: 64 << 10]))
    return readable(entity.words(mail.header_text(mail.get(b"subject")[:500])))
