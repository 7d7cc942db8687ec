"""The API's methods. Each takes a checked key and a request, and gives a status and a JSON value."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, astuple

from mqd.intake.accept import Accepted
from mqd.model import protocol
from mqd.model.errors import Fault, Invalid
from mqd.model.keys import Key, Scope
from mqd.model.times import SECOND
from mqd.sending.actions import Verb
from mqd.servers.backend import Backend
from mqd.servers.http import metrics, requests, send, send_raw
from mqd.servers.http.body import Upload
from mqd.servers.http.jobs import JobMethods
from mqd.servers.http.outcomes import Outcomes
from mqd.servers.http.routes import Document, Reply, Route
from mqd.servers.http.send_fields import Send
from mqd.status.records import Choice

_CHECKED_IN_TURN_ABOVE = 1 << 20


class Sent(Accepted):
    """With `wait`, also `counts` and `results`. With `dry_run`, a null id, and `mail`."""

    id: str | None  # type: ignore[assignment]


class Api:
    def __init__(self, backend: Backend, reload: Callable[[], list[str]]) -> None:
        self._backend = backend
        self._reload = reload
        relays, apps, admin, worker = backend.relays, Scope.SEND, Scope.ADMIN, Scope.WORKER
        methods = {
            "msg.send": Route("POST", apps, self._send, "Queue a mail", Send, Sent),
            "msg.send_raw": Route("POST", apps, self._send_raw, "Queue a whole mail", send_raw.SendRaw, Sent),
            "msg.get": Route("GET", apps, self._get, "Count a message's recipients by state", requests.Get),
            "msg.list": Route("GET", apps, self._list, "List recipients", requests.List),
            "msg.tail": Route("GET", apps, self._tail, "Follow what happens", requests.Tail),
            "msg.preview": Route("GET", apps, self._preview, "Show one copy", requests.Preview),
            **{
                f"msg.{verb}": Route("POST", apps, partial(self._act, verb), verb.title(), requests.Action)
                for verb in Verb
            },
            **Outcomes(backend).methods,
            **JobMethods(backend).methods,
            "stats": Route("GET", Scope.MONITOR, self._stats, "Show what is wrong, and the counts"),
            "stats.history": Route("GET", Scope.MONITOR, self._history, "Chart data", requests.History),
            "key.create": Route("POST", admin, self._create_key, "Make a key", requests.NewKey),
            "key.list": Route("GET", admin, self._list_keys, "List the keys"),
            "key.update": Route("POST", admin, self._update_key, "Set a key's lane", requests.KeyLane),
            "key.revoke": Route("POST", admin, self._revoke_key, "Revoke a key", requests.KeyName),
            "relay.pause": Route(
                "POST", admin, partial(self._switch, relays.pause), "Pause", requests.RelayName
            ),
            "relay.resume": Route(
                "POST", admin, partial(self._switch, relays.resume), "Resume", requests.RelayName
            ),
            "worker.lease": Route("POST", worker, self._lease, "Lease mail", protocol.Ask, protocol.Granted),
            "worker.report": Route("POST", worker, self._report, "Report", protocol.Report, protocol.Noted),
            "worker.fetch": Route(
                "POST", worker, self._fetch, "Get pieces", protocol.Fetch, protocol.Fetched
            ),
            "config.reload": Route("POST", admin, self._reload_config, "Apply the config file"),
        }
        self.routes = {f"/api/{name}": route for name, route in methods.items()}

    async def _send(self, key: Key, upload: Upload) -> Reply:
        intake, once = self._backend.intake, requests.idempotency_key(upload)
        submission, wait, dry_run, most, list_size = astuple(await send.read(upload, intake.check_count))
        submission.lane = submission.lane or upload.request.headers.get("X-Mqd-Lane")
        submission.idempotency_key = once
        if most > upload.limits.recipients:
            await intake.count_first(submission.recipients or ())
        if dry_run or list_size > _CHECKED_IN_TURN_ABOVE:
            async with self._backend.uploads.turn if list_size > _CHECKED_IN_TURN_ABOVE else nullcontext():
                if dry_run:
                    return 200, await intake.dry_run(key, submission)
                accepted = await intake.accept(key, submission)
        else:
            accepted = await intake.accept(key, submission)
        del submission
        return await self._with_results(key, upload, accepted, wait) if wait else (202, accepted)

    async def _send_raw(self, key: Key, upload: Upload) -> Reply:
        once, asked = requests.idempotency_key(upload), await send_raw.read(upload)
        asked.lane, wait = asked.lane or upload.request.headers.get("X-Mqd-Lane"), asked.wait
        accepted = await self._backend.intake.accept_raw(key, send_raw.as_raw_mail(asked, once))
        del asked
        return await self._with_results(key, upload, accepted, wait) if wait else (202, accepted)

    async def _with_results(self, key: Key, upload: Upload, accepted: Accepted, wait: float) -> Reply:
        upload.release()
        results = await self._backend.records.first_results(key, accepted.id, round(wait * SECOND))
        return (200, to_builtins(accepted) | results) if results else (202, accepted)

    async def _get(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, requests.Get)
        return 200, await self._backend.records.get(key, asked.id)

    async def _list(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, requests.List)
        chosen = await self._backend.records.choose(key, asked)
        return 200, await self._backend.records.page(chosen, asked.cursor, asked.limit)

    async def _tail(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, requests.Tail)
        chosen = await self._backend.records.choose(key, asked)
        return 200, await self._backend.records.tail(chosen, asked.cursor, round(asked.wait * SECOND))

    async def _preview(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, requests.Preview)
        return 200, await self._backend.records.preview(key, asked.id, asked.position)

    async def _act(self, verb: Verb, key: Key, upload: Upload) -> Reply:
        asked, backend = await requests.read(upload, requests.Action), self._backend
        named = [name for name in Choice.__struct_fields__ if getattr(asked, name) is not None]
        if not (named or asked.all):
            raise Invalid(f"say what to {verb}: {', '.join(Choice.__struct_fields__)}, or all", "id")
        chosen = await backend.records.choose(key, asked)
        message = (
            (await backend.records.find(key, asked.id)).message if asked.id and named == ["id"] else None
        )
        done = await backend.actions.apply(verb, chosen, message, asked.dry_run)
        about = (
            await backend.records.get(key, message.public_id) if message and verb is not Verb.RETRY else {}
        )
        about |= {"retried": done.changed} if verb is Verb.RETRY and not asked.dry_run else {}
        return 200, about | done._asdict() | {"dry_run": asked.dry_run}

    async def _history(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, requests.History)
        return 200, {"points": await self._backend.history.points(asked.span)}

    async def metrics(self, key: Key, upload: Upload) -> Reply:
        return 200, Document(
            metrics.render(await self._backend.stats.gather()), {"Content-Type": metrics.CONTENT_TYPE}
        )

    async def _stats(self, key: Key, upload: Upload) -> Reply:
        return 200, await self._backend.stats.gather()

    async def _create_key(self, key: Key, upload: Upload) -> Reply:
        asked = await requests.read(upload, requests.NewKey)
        return 200, asdict(asked) | {
            "key": await self._backend.keys.create(asked.name, asked.scope, asked.lane)
        }

    async def _list_keys(self, key: Key, upload: Upload) -> Reply:
        return 200, {"items": self._backend.keys.list()}

    async def _revoke_key(self, key: Key, upload: Upload) -> Reply:
        asked = await requests.read(upload, requests.KeyName)
        await self._backend.keys.revoke(asked.name)
        return 200, {"revoked": asked.name}

    async def _update_key(self, key: Key, upload: Upload) -> Reply:
        asked = await requests.read(upload, requests.KeyLane)
        await self._backend.keys.set_lane(asked.name, asked.lane)
        return 200, asked

    async def _switch(self, verb: Callable[[str | None], Awaitable[Any]], key: Key, upload: Upload) -> Reply:
        state = await verb((await requests.read(upload, requests.RelayName)).name)
        return 200, self._backend.relay_reporter.relay(state)

    async def _lease(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_json_field(await upload.read(), "request", protocol.Ask)

        def is_there() -> bool:
            return upload.is_connected and self._backend.keys.is_active(key)

        return 200, await self._backend.workers.lease(key, asked, is_there)

    async def _report(self, key: Key, upload: Upload) -> Reply:
        report = requests.from_json_field(await upload.read(), "request", protocol.Report)
        return 200, await self._backend.workers.report(key, report)

    async def _fetch(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_json_field(await upload.read(), "request", protocol.Fetch)
        return 200, self._backend.workers.fetch(key, asked)

    async def _reload_config(self, key: Key, upload: Upload) -> Reply:
        try:
            return 200, {"needs_restart": self._reload()}
        except Fault as fault:
            raise Invalid(f"{fault}; the old settings are still in use") from None
