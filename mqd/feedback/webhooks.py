"""Posts events to each webhook endpoint, in order and in batches, and bounds what waits for an endpoint.

The events are in the journal (see `mqd/storage/feedback/events.py`), and each endpoint has a cursor there.
The cursor moves only after the endpoint has taken a batch, so an event may be told twice but is not lost in a
crash.
"""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from mqd.clock import Clock
from mqd.config.settings import Config, Webhook
from mqd.mail.signed_tokens import SignedTokens
from mqd.model.errors import Trouble, Unavailable
from mqd.model.ids import message_of, public_id
from mqd.model.replies.stats import WebhookStatus
from mqd.model.times import DAY, MINUTE, SECOND, iso
from mqd.services.disk_guard import DiskGuard
from mqd.services.periodic import PeriodicTask
from mqd.storage.feedback import events
from mqd.storage.journal import Journal
from mqd.storage.writer import call_each

log = logging.getLogger(__name__)

MOST_WAITING = 2_000_000
MOST_WAITING_ON_A_LOW_DISK = 10_000
LONGEST_WAIT = 3 * DAY

_BATCH = 250  # events; this keeps a request under the 100 KB limit of some web frameworks
_DELAYS = (SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE)
_GATHERING = 0.05  # seconds
_TIDY_EVERY = 5 * SECOND
_FROM_REPORTS = ("mail.bounced", "mail.complained")

# Takes the endpoint, the request's id, its time and its body. Gives the status, or else why there is none.
Post = Callable[[Webhook, str, int, bytes], Awaitable[int | str]]


class _Endpoint:
    def __init__(self, settings: Webhook) -> None:
        self.settings = settings
        self.name = hashlib.sha256(settings.url.encode()).hexdigest()[:16]  # a URL may hold a secret
        self.cursor: int | None = None
        self.batch = _BATCH
        self.failures = self.dropped = 0
        self.error: str | None = None
        self.failing_since: int | None = None
        self.unjournalled: list[dict[str, Any]] = []
        self.news = asyncio.Event()


class Webhooks:
    def __init__(self, journal: Journal, disk_guard: DiskGuard, tokens: SignedTokens, clock: Clock) -> None:
        self.endpoints: list[_Endpoint] = []
        self.are_wanted = False
        self._journal = journal
        self._disk_guard = disk_guard
        self._tokens = tokens
        self._clock = clock
        self._reconfigured = asyncio.Event()
        self._tidying = PeriodicTask(clock, self._tidy)
        journal.writer.after_commit.append(self._wake)

    def reconfigure(self, config: Config) -> None:
        """Apply the new endpoints. They get the events of every commit after this call."""
        settings = config.webhooks
        endpoints, self.are_wanted = list(map(_Endpoint, settings)), bool(settings)

        def subscribed(_: object, cursors: dict[str, int]) -> None:
            for endpoint in endpoints:
                endpoint.cursor = cursors[endpoint.name]
            self.endpoints = endpoints
            self._reconfigured.set()
            self._tidying.due_in(0)

        arguments = (
            [endpoint.name for endpoint in endpoints],
            {kind for webhook in settings for kind in webhook.types},
        )
        self._journal.writer.submit(call_each, (events.subscribe, arguments), subscribed)

    async def run(self, post: Post) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tidying.run())
            while True:
                self._reconfigured.clear()
                serving = [tasks.create_task(self._serve(endpoint, post)) for endpoint in self.endpoints]
                await self._reconfigured.wait()
                for task in serving:
                    task.cancel()

    async def alert(self, kind: str, part: str, detail: dict[str, Any]) -> None:
        try:
            await self._journal.writer.call(events.alert, kind, part, detail)
        except Unavailable:  # the alert may be about the journal itself, so keep it in memory
            event = {
                "id": f"evt_{os.urandom(12).hex()}",
                "type": kind,
                "timestamp": iso(self._clock.wall()),
                "data": detail,
            }
            for endpoint in self.endpoints:
                if kind in endpoint.settings.types:
                    endpoint.unjournalled = [*endpoint.unjournalled[-100:], event]
                    endpoint.news.set()

    async def status(self) -> list[WebhookStatus]:
        if not self.endpoints:
            return []
        first, last, _ = await self._journal.read(events.span)
        return [
            WebhookStatus(
                host=endpoint.settings.host,
                waiting=max(0, last - max(endpoint.cursor or 0, first - 1)),
                dropped=endpoint.dropped + max(0, first - 1 - (endpoint.cursor or 0)),
                error=endpoint.error,
                failing_since=iso(endpoint.failing_since),
            )
            for endpoint in self.endpoints
        ]

    def trouble(self, status: list[WebhookStatus]) -> list[Trouble]:
        return [
            Trouble(
                f"the webhook at {endpoint.host} fails: {endpoint.error}; {endpoint.waiting:,} events wait"
                + (f", and {endpoint.dropped:,} were dropped" if endpoint.dropped else ""),
                "Mend the endpoint, or its [[webhook]]; `mqctl reload` tries it at once.",
                endpoint.failing_since,
            )
            for endpoint in status
            if endpoint.error
        ]

    def _wake(self) -> None:
        for endpoint in self.endpoints:
            endpoint.news.set()

    async def _serve(self, endpoint: _Endpoint, post: Post) -> None:
        settings, writer = endpoint.settings, self._journal.writer
        while True:
            endpoint.news.clear()
            if urgent := endpoint.unjournalled[:1]:
                await self._post_batch(endpoint, post, urgent[0]["id"], json.dumps(urgent), 1)
                del endpoint.unjournalled[0]
                continue
            cursor = endpoint.cursor or 0
            batch = await self._journal.search(events.after, cursor, endpoint.batch, settings.types)
            if batch is None:
                await endpoint.news.wait()
                continue
            data = msgspec.json.encode([self._as_posted(event) for event in batch.events])
            name = f"msg_{hashlib.sha256(data).hexdigest()[:24]}"
            if batch.events and not await self._post_batch(
                endpoint, post, name, data.decode(), len(batch.events)
            ):
                continue
            if dropped := batch.first - cursor - 1:
                endpoint.dropped += dropped
                log.warning(
                    "%d events waited too long for the webhook at %s, and were dropped",
                    dropped,
                    settings.host,
                )
            endpoint.cursor = batch.last
            writer.call(events.advance, endpoint.name, batch.last)  # if this is lost, events repeat
            if batch.last - batch.first + 1 < endpoint.batch:
                await asyncio.sleep(_GATHERING)

    def _as_posted(self, event: events.Event) -> dict[str, Any]:
        data: dict[str, Any] | msgspec.Raw
        if (mail := event.mail) is None:
            data = msgspec.Raw(event.detail or "null")
        else:
            data = {
                "id": public_id(message_of(mail.delivery_id), mail.token),
                "message_id": mail.message_id
                or self._tokens.message_id(mail.token, mail.accepted, mail.delivery_id, mail.id_domain),
                "recipient": mail.recipient,
                "tags": mail.tags,
                "relay": mail.relay,
                "reply": mail.reply,
                "report": mail.report_kind,
            }
            if event.type in _FROM_REPORTS:
                data["proven"] = not mail.is_unproven
        return {
            "id": f"evt_{event.id:x}_{event.at:x}",
            "type": event.type,
            "timestamp": iso(event.at),
            "data": data,
        }

    async def _post_batch(self, endpoint: _Endpoint, post: Post, name: str, data: str, count: int) -> bool:
        """Post a batch until the endpoint takes it. Return False if it must be split into smaller ones."""
        host = endpoint.settings.host
        body = f'{{"type":"events","timestamp":"{iso(self._clock.wall())}","data":{data}}}'.encode()
        while True:
            answer = await post(endpoint.settings, name, self._clock.wall() // SECOND, body)
            if isinstance(answer, int) and 200 <= answer < 300:
                if endpoint.error:
                    log.info("the webhook at %s works again", host)
                endpoint.failures, endpoint.error, endpoint.failing_since = 0, None, None
                return True
            if answer == 413 and count > 1:
                endpoint.batch = count // 2
                return False
            error = f"it answers {answer}" if isinstance(answer, int) else answer
            if endpoint.error is None:
                endpoint.failing_since = self._clock.wall()
                log.warning("the webhook at %s fails: %s", host, error)
            endpoint.error, endpoint.failures = error, endpoint.failures + 1
            await self._clock.sleep(_DELAYS[min(endpoint.failures, len(_DELAYS)) - 1])

    async def _tidy(self) -> int | None:
        first, last, oldest_at = await self._journal.read(events.span)
        most = MOST_WAITING_ON_A_LOW_DISK if self._disk_guard.status()[1] else MOST_WAITING
        through = max(last - most, min((endpoint.cursor or 0 for endpoint in self.endpoints), default=last))
        before = self._clock.wall() - LONGEST_WAIT
        if first < last and (first <= through or (oldest_at or 0) < before):
            while await self._journal.writer.call(events.prune, through, before):
                pass
        return _TIDY_EVERY if self.endpoints else None
