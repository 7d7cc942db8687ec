"""Serves the paths that need no API key: unsubscribe links, and the events that providers post.

Each request carries its own proof. A link has a signed token, and an event has the provider's signature or
password.
"""

from html import escape

from aiohttp import web

from mqd.model.errors import NotFound, TooLarge, Unauthorized, Unavailable
from mqd.servers.backend import Backend
from mqd.servers.http.body import Upload
from mqd.servers.http.json_size import JsonSize
from mqd.servers.http.reply import reply

PREFIX = "/public/"

_LARGEST_EVENTS = 4 << 20
_MOST_VALUES = 300_000
_EVENT_COPIES = 30  # Amazon's events are JSON inside a string, where values cannot be counted
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 1.05rem/1.5 system-ui, sans-serif }}
body {{ max-width: 28rem; margin: 18vh auto; padding: 0 1.5rem; overflow-wrap: anywhere }}
button {{ font: inherit; padding: .6rem 1.4rem; border: 0; border-radius: .5rem; cursor: pointer }}
button {{ background: #2457d6; color: #fff }}
</style>
<h1>{title}</h1><p>{words}</p>{form}
"""
_FORM = '<form method="post"><button name="List-Unsubscribe" value="One-Click">Unsubscribe</button></form>'


class PublicPaths:
    def __init__(self, backend: Backend) -> None:
        self._reports = backend.reports
        self._suppression = backend.suppression
        self._tokens = backend.tokens

    async def handle(self, upload: Upload) -> web.Response:
        request = upload.request
        kind, _, rest = request.path.removeprefix(PREFIX).partition("/")
        if kind == "unsubscribe":
            return await self._unsubscribe(request.method, rest)
        if kind != "events" or request.method != "POST":
            raise NotFound("there is no such page")
        self._reports.accounts(rest)
        upload.limit_to(_LARGEST_EVENTS, "for a provider's events")
        try:
            await self._reports.take_events(rest, request.headers, await upload.read_json(_memory_for))
        except Unauthorized as refusal:  # Amazon SNS sends its password only when it is asked in this way
            error = {"code": refusal.code, "message": str(refusal)}
            return reply(401, {"error": error}, {"WWW-Authenticate": 'Basic realm="mqd"'})
        return reply(200, {"ok": True})

    async def _unsubscribe(self, method: str, token: str) -> web.Response:
        tokens = self._tokens
        if tokens.is_from_a_preview(token):
            words = "It unsubscribes nobody. Only the link in a mail that was really sent does that."
            return _page(403 if method == "POST" else 200, "This link is from a preview", words)
        subscription = tokens.open_link(token)
        if subscription is None:
            return _page(
                404,
                "This link does not work",
                "It may have been cut short. Try the whole link from the mail.",
            )
        address, name = f"<b>{escape(subscription.address)}</b>", f"<b>{escape(subscription.list)}</b>"
        if method != "POST":  # a GET must change nothing, as scanners open every link in a mail
            return _page(200, "Unsubscribe", f"Stop sending {name} to {address}?", _FORM)
        try:
            await self._suppression.unsubscribe(subscription)
        except Unavailable:
            return _page(503, "That did not work", "Please try again in a few minutes.", _FORM)
        return _page(200, "You are unsubscribed", f"{address} will get no more of {name}.")


def _memory_for(upload: Upload, measured: JsonSize) -> int:
    if measured.values > _MOST_VALUES:
        raise TooLarge(f"a provider's events may have {_MOST_VALUES:,} values")
    return _EVENT_COPIES * upload.size


def _page(status: int, title: str, words: str, form: str = "") -> web.Response:
    text = _PAGE.format(title=title, words=words, form=form)
    return web.Response(status=status, text=text, content_type="text/html", headers=_HEADERS)
