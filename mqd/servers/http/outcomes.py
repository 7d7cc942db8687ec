"""The methods for reports and for suppressed addresses."""

from typing import Annotated, Any

from msgspec import Meta

from mqd.model.errors import Invalid
from mqd.model.keys import Key, Scope
from mqd.servers.backend import Backend
from mqd.servers.http import forms, requests
from mqd.servers.http.body import Upload
from mqd.servers.http.recipients import FormRecipients
from mqd.servers.http.routes import Reply, Route
from mqd.services.uploads import SMALL

_ADDED = "added by the operator"


class Page(requests.Request):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Suppressed(Page):
    recipient: str | None = None
    cursor: str | None = None


class Suppress(requests.Request):
    recipient: str | list[str]
    scope: str = "all"
    reason: str = _ADDED


class Release(requests.Request):
    recipient: str | list[str]
    scope: str | None = None


class Outcomes:
    def __init__(self, backend: Backend) -> None:
        self._reports, self._suppression, admin = backend.reports, backend.suppression, Scope.ADMIN
        self.methods = {
            "bounce.report": Route(
                "POST", Scope.REPORT, self._report, "Hand in a bounce or a complaint, as a whole mail"
            ),
            "bounce.unmatched": Route(
                "GET", admin, self._unmatched, "List reports that matched no mail", Page
            ),
            "suppression.list": Route("GET", admin, self._list, "List suppressed addresses", Suppressed),
            "suppression.add": Route("POST", admin, self._add, "Suppress addresses", Suppress),
            "suppression.import": Route("POST", admin, self._import, "Suppress those in a multipart file"),
            "suppression.remove": Route(
                "POST", admin, self._remove, "Let addresses have mail again", Release
            ),
        }

    async def _report(self, key: Key, upload: Upload) -> Reply:
        upload.limit_to(2 * upload.limits.message_size, "limits.message_size")
        if upload.content_type in ("application/json", "multipart/form-data"):
            raise Invalid(
                "send the mail itself as the body, as curl --data-binary @FILE does", "Content-Type"
            )
        return 200, {"results": await self._reports.take_mail(bytes(await upload.read()), "api", [])}

    async def _unmatched(self, key: Key, upload: Upload) -> Reply:
        return 200, {
            "items": await self._reports.unmatched(requests.from_text(upload.request.query, Page).limit)
        }

    async def _list(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_text(upload.request.query, Suppressed)
        return 200, await self._suppression.page(asked.recipient, asked.cursor, asked.limit)

    async def _add(self, key: Key, upload: Upload) -> Reply:
        asked = await requests.read(upload, Suppress)
        return 200, await self._suppression.add([asked.recipient], asked.scope, asked.reason)

    async def _import(self, key: Key, upload: Upload) -> Reply:
        def vet(name: str, size: int) -> None:
            requests.vet(name, 0 if name == "recipient" else size, Suppress, SMALL)

        addresses = FormRecipients()
        values: dict[str, Any] = {"recipient": "-"}
        async for name, value in forms.fields(upload, vet):
            if name == "recipient":
                addresses.add(value)
            else:
                requests.set_once(values, name, value if isinstance(value, str) else value.text(name))
        asked = requests.from_text(values, Suppress)
        return 200, await self._suppression.add(addresses, asked.scope, asked.reason)

    async def _remove(self, key: Key, upload: Upload) -> Reply:
        asked = await requests.read(upload, Release)
        addresses = [asked.recipient] if isinstance(asked.recipient, str) else asked.recipient
        return 200, await self._suppression.remove(addresses, asked.scope or "all")
