"""The one way in: checks a submission, journals it all or not at all, and answers after the sync."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.daemon.housekeeper import Housekeeper
from mqd.intake import loops, raw, reading, receipts
from mqd.intake import recipient_reader as audience
from mqd.intake import submission as submissions
from mqd.intake.raw import RawMail
from mqd.intake.staging import Staging
from mqd.intake.submission import Draft, Submission
from mqd.mail import recipients
from mqd.model import times
from mqd.model.errors import Invalid, TooLarge, Unavailable
from mqd.model.ids import POSITION_BITS, message_id_header
from mqd.model.keys import Key
from mqd.model.records import LIST_ABOVE, Delivery, Message, Piece, Recipient
from mqd.model.states import Lane, StopFlag
from mqd.sending.dispatch import Dispatcher
from mqd.sending.stops import Stops
from mqd.services.disk_guard import RECORD_SIZE, DiskGuard
from mqd.status import preview
from mqd.status.estimates import Estimates
from mqd.storage import reads, writes
from mqd.storage.journal import Journal
from mqd.storage.reads import Waiting
from mqd.storage.writes import NewMessage, Receipt

_TURNS_OF_A_REQUEST = 3  # of the loop, from its bytes to its handler
_encode = msgspec.json.encode

Checked = NewMessage


class Accepted(Struct, gc=False):
    id: str
    accepted: int
    duplicates: int
    rejected_count: int
    rejected: list[recipients.Rejected]
    estimated_finish_at: str | UnsetType | None = UNSET  # for lists
    warnings: list[str] | UnsetType = UNSET


class Intake:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        dispatcher: Dispatcher,
        housekeeper: Housekeeper,
        halts: Stops,
        estimates: Estimates,
        disk_guard: DiskGuard,
        clock: Clock,
        last_message: int,
    ) -> None:
        self.config = config
        self._journal = journal
        self._dispatcher = dispatcher
        self._housekeeper = housekeeper
        self._halts = halts
        self._estimates = estimates
        self._disk_guard = disk_guard
        self._clock = clock
        self._last_message = last_message
        self._newest_commit: asyncio.Future[Any] | None = None

    def accept(self, key: Key, submission: Submission) -> Coroutine[Any, Any, Accepted]:
        draft = self._draft(submission)
        if only := reading.lone_address(submission, draft):
            return self._accept_for_one(key, draft, only)
        return self._accept(key, submission, draft)

    async def accept_raw(self, key: Key, mail: RawMail) -> Accepted:
        arguments = (mail, self.config, self._dispatcher.mail_cache.default_sender)
        slow = raw.is_slow_to_prepare(mail)
        prepared = await asyncio.to_thread(raw.prepare, *arguments) if slow else raw.prepare(*arguments)
        if prepared.earlier_ids:
            leased, tokens = self._dispatcher.scheduler.leased, self._dispatcher.mail_cache.tokens
            await loops.refuse(self._journal, tokens, leased, prepared.earlier_ids, prepared.recipients)
        return await self._accept(key, prepared.submission, prepared.draft)

    async def accept_all(self, key: Key, news: list[Checked], once: str | None, digest: bytes) -> list[str]:
        """What `check` gave, all or none. Gives their ids."""
        for new in news:
            self._last_message = new.message.id = self._last_message + 1
            new.message.created_at = self._clock.wall()
        ids = [new.message.public_id for new in news]
        receipt = news[0].receipt = Receipt(once, digest, _encode(ids)) if once else None

        def committed(_: object, earlier: Receipt | None) -> None:
            for new in news:
                self._committed(new, earlier)

        def write() -> Awaitable[Receipt | None]:
            return self._journal.writer.ask(writes.add_batches, list(map(self._placed, news)), committed)

        async def commit() -> Receipt | None:
            for new in news:
                _check_deadline(new.message)
            return await self._with_room(max(new.message.lane for new in news), sum(map(_size, news)), write)

        earlier = await self._or_earlier(commit(), key, receipt)
        return receipts.first_reply(earlier, receipt, list[str]) if earlier and receipt else ids

    async def check(self, key: Key, submission: Submission) -> Checked:
        """A small message for `accept_all`, in which a bad address is an error."""
        draft = self._draft(submission)
        people, kept = await self._read(submission, draft, _refuse_as_too_many)
        if bad := next(iter(people.recipient_filter.rejected), None):
            raise Invalid(f"{bad.field or 'recipient'}: {bad.value!r}: {bad.reason}", bad.field)
        message = self._message(0, key, draft, len(kept), *_moments(submission))
        return NewMessage(message, draft.content, kept, 0, 0, None, draft.tags)

    async def _accept_for_one(self, key: Key, draft: Draft, address: str) -> Accepted:
        """The commonest mail, which needs none of the steps that `_accept` has beyond these."""
        self._last_message += 1
        message = self._message(self._last_message, key, draft, 1, None, None)
        await self._commit(NewMessage(message, draft.content, [address], 0, 0, None))
        return Accepted(message.public_id, 1, 0, 0, [])

    async def _accept(self, key: Key, submission: Submission, draft: Draft) -> Accepted:
        send_at, expires_at = _moments(submission)
        self._last_message = message_id = self._last_message + 1
        began = self._clock.wall()  # ids and times of acceptance rise together, which searches rely on
        digest = None
        if submission.idempotency_key is not None:
            digest = hashlib.sha256(receipts.asked_for(submission, draft, send_at, expires_at))
        staging: Staging | None = None

        async def store(kept: list[Recipient]) -> list[Recipient]:
            nonlocal staging
            if staging is None:
                self._housekeeper.being_written.add(message_id)
                lane = _lane(draft, key, len(kept))
                staging = Staging(
                    self._journal, self._disk_guard, message_id, lane, digest.update if digest else None
                )
            return await staging.take(kept)

        try:
            people, kept = await self._read(submission, draft, store)
            recipient_filter = people.recipient_filter
            if staging:
                await staging.finish(kept)
            message = self._message(message_id, key, draft, recipient_filter.accepted, send_at, expires_at)
            message.created_at = began
            reply = _reply(message, recipient_filter, draft)
            if self._estimates.applies_to(message):
                reply.estimated_finish_at = await self._finish_at(message, draft)
            receipt = None
            if digest and submission.idempotency_key:
                digest.update(receipts.addressed_to(people, kept, draft.content))
                receipt = Receipt(submission.idempotency_key, digest.digest(), _encode(reply))
            rows = None if staging else kept
            is_final = not (draft.content.extras and draft.content.extras.values)
            if rows and not isinstance(only := rows[0], str) and recipient_filter.accepted == 1 and is_final:
                rows = [(only[0], only[1]) if only[1] else only[0]]  # its values are in the text by now
            new = NewMessage(message, draft.content, rows, 0, 0, receipt, draft.tags)

            async def commit() -> Receipt | None:
                if staging and staging.refusal:
                    raise staging.refusal
                return await self._commit(new)

            earlier = await self._or_earlier(commit(), key, receipt)
        except Exception:  # not cancellation: the message may be committed yet, and needs its chunks
            self._housekeeper.list_ended(message_id)
            raise
        if staging:
            self._housekeeper.list_ended(message_id)
        return receipts.first_reply(earlier, receipt, Accepted) if earlier and receipt else reply

    async def rehearse(self, key: Key, submission: Submission) -> dict[str, Any]:
        """All the checks of `accept`, and the first mail. Nothing is stored."""
        mail_cache = self._dispatcher.mail_cache
        draft = self._draft(submission)
        send_at, expires_at = _moments(submission)

        async def keep_the_first(kept: list[Recipient]) -> list[Recipient]:
            return kept[:1]

        people, kept = await self._read(submission, draft, keep_the_first)
        recipient_filter = people.recipient_filter
        message = self._message(0, key, draft, recipient_filter.accepted, send_at, expires_at)
        _check_deadline(self._placed(NewMessage(message, draft.content, None, 0, 0, None)).message)
        mail = await preview.show(
            message, draft.content, Delivery.of(kept[0], 0, 0, 0), mail_cache, self._dispatcher.signer
        )
        lane = Lane(message.lane).name.lower()
        return dict(msgspec.to_builtins(_reply(message, recipient_filter, draft))) | {
            "id": None,
            "dry_run": True,
            "send_at": times.iso(message.send_at),
            "estimated_finish_at": await self._finish_at(message, draft),
            "lane": lane,
            "mail": mail,
        }

    async def count_first(self, pieces: Iterable[Piece]) -> None:
        """Refuse a list that is too long without the time and memory that checking its addresses takes."""
        count = 0
        for batch in recipients.batches(pieces, "recipient"):
            self.check_count(count := count + len(batch))
            await self.make_way()

    def check_count(self, count: int) -> None:
        audience.check_count(count, self.config.limits.recipients)

    async def make_way(self) -> None:
        """Between the slices of long work: lets other requests be read, and new mail be committed."""
        for _ in range(_TURNS_OF_A_REQUEST):
            await asyncio.sleep(0)
        if self._newest_commit and not self._newest_commit.done():
            await asyncio.wait([self._newest_commit])

    def _read(
        self, submission: Submission, draft: Draft, store: reading.Store
    ) -> Awaitable[tuple[audience.RecipientReader, list[Recipient]]]:
        return reading.read(submission, draft, self.config.limits.recipients, store, self.make_way)

    def _message(
        self, number: int, key: Key, draft: Draft, count: int, send_at: int | None, expires_at: int | None
    ) -> Message:
        token, wall = secrets.token_hex(7), self._clock.wall()
        send_at = send_at if send_at and send_at > wall else None
        lane = _lane(draft, key, count)
        return Message(number, token, key.id, lane, count, wall, expires_at, send_at, draft.message_id)

    async def _finish_at(self, message: Message, draft: Draft) -> str | None:
        return await self._estimates.finish_at(
            Waiting(message, draft.content.sender, "", message.accepted, StopFlag(0))
        )

    def _draft(self, submission: Submission) -> Draft:
        return submissions.check(submission, self.config, self._dispatcher.mail_cache.default_sender)

    def _placed(self, new: NewMessage) -> NewMessage:
        """With its flow and its ready time, once its id is final."""
        message, content = new.message, new.content
        if content.extras and content.extras.together and not message.message_id:
            message.message_id = message_id_header(
                message.token, message.id << POSITION_BITS, content.id_domain
            )
        new.flow, new.ready_at = (
            self._dispatcher.first_flow(message, content, new.recipients),
            self._clock.now(),
        )
        return new

    def _commit(self, new: NewMessage) -> Awaitable[Receipt | None]:
        _check_deadline(new.message)
        return self._with_room(new.message.lane, _size(new), partial(self._write, new))

    def _write(self, new: NewMessage) -> Awaitable[Receipt | None]:
        is_plain = new.receipt is None and new.content.size <= writes.STAGED_UP_TO
        step = writes.stage_messages if is_plain else writes.add_messages
        self._newest_commit = self._journal.writer.ask(step, self._placed(new), self._committed)
        return self._newest_commit

    async def _with_room(
        self, lane: int, size: int, write: Callable[[], Awaitable[Receipt | None]]
    ) -> Receipt | None:
        """Write once the disk has room. If the disk fills up under the write, wait for room once more."""
        await self._disk_guard.claim(lane, size)
        try:
            return await write()
        except Unavailable:
            if not self._disk_guard.has_run_out(lane):
                raise
        await self._disk_guard.wait_for(lane, size)
        return await write()

    async def _or_earlier(
        self, commit: Awaitable[Receipt | None], key: Key, receipt: Receipt | None
    ) -> Receipt | None:
        """A client that is only asking again must get its first answer, whatever has changed."""
        try:
            return await commit
        except (Unavailable, Invalid):
            if receipt and (
                earlier := await self._journal.read(reads.receipt, key.id, receipt.idempotency_key)
            ):
                return earlier
            raise

    def _committed(self, new: NewMessage, earlier: Receipt | None) -> None:
        if earlier is None:
            self._dispatcher.accepted(new)
            if new.message.expires_at is not None:
                self._housekeeper.expect_expiry(new.message.expires_at)
            if new.message.send_at is not None:
                self._halts.expect(new.message.send_at)


def _moments(submission: Submission) -> tuple[int | None, int | None]:
    send_at, expires_at = submission.features.send_at if submission.features else None, submission.expires_at
    return (
        None if send_at is None else times.parse(send_at, "send_at"),
        None if expires_at is None else times.parse(expires_at, "expires_at"),
    )


def _check_deadline(message: Message) -> None:
    if message.expires_at is not None and message.expires_at <= message.due_at:
        raise Invalid(
            f"expires_at {'must be after send_at' if message.send_at else 'has already passed'}", "expires_at"
        )


def _size(new: NewMessage) -> int:
    return new.content.size + RECORD_SIZE * len(new.recipients or ())


def _lane(draft: Draft, key: Key, count: int) -> int:
    named = key.lane if draft.lane is None else draft.lane
    return int(draft.is_bulk or count > LIST_ABOVE) if named is None else int(named)


def _reply(message: Message, recipient_filter: recipients.RecipientFilter, draft: Draft) -> Accepted:
    return Accepted(
        message.public_id,
        message.accepted,
        recipient_filter.duplicates,
        recipient_filter.rejected_count,
        recipient_filter.rejected,
        UNSET,
        draft.warnings or UNSET,
    )


async def _refuse_as_too_many(kept: list[Recipient]) -> list[Recipient]:
    if len(kept) > 10 * LIST_ABOVE:
        raise TooLarge(f"such a mail may have {10 * LIST_ABOVE:,} recipients", "to")
    return kept
