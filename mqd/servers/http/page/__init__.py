"""Serves the files of the operator's web page.

The files hold no data, so they need no key. The page's script asks for the admin key and calls the API.
"""

from collections.abc import Callable
from functools import partial
from importlib import resources

from mqd.servers.http.routes import Document

# A mail's preview inherits this, and its frame allows no script. preview.js removes what could still connect.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_SCRIPTS = (
    "app",
    "api",
    "dom",
    "words",
    "actions",
    "overview",
    "chart",
    "mail",
    "detail",
    "preview",
    "suppressions",
)
_NAMES = ("style.css", "icon.svg", *(f"{name}.js" for name in _SCRIPTS))


def files(dev: bool) -> dict[str, Callable[[], Document]]:
    return {"/": partial(_read, "index.html", dev)} | {
        f"/page/{name}": partial(_read, name, dev) for name in _NAMES
    }


def _read(name: str, dev: bool) -> Document:
    body = (resources.files(__name__) / name).read_bytes()
    if dev and name == "index.html":
        body = body.replace(b"<body>", b'<body class="dev">')
    return Document(body, _HEADERS | {"Content-Type": f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"})
