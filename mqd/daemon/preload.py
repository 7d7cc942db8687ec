"""Loads at start-up what Python and the libraries would load on first use.

An import needs a file descriptor and memory, and the files that an upgrade may have replaced. If it fails in
the middle of a request or a mail, the library that tried it often reports bad input, such as an unknown
charset. So everything is loaded before mqd takes any work, and an import after that is logged as a bug.
"""

import _strptime  # type: ignore[import-not-found]  # noqa: F401 - for datetime.strptime
import asyncio
import concurrent.futures.thread  # noqa: F401 - for slow work
import encodings
import importlib.resources
import logging
import mimetypes
import pkgutil
import socket
import sys
import threading
import tracemalloc  # noqa: F401 - for showing a warning
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

import cryptography.hazmat.backends.openssl.backend  # noqa: F401 - for loading keys
import idna.uts46data  # noqa: F401 - for addresses that are not ASCII

from mqd.model.errors import Fault
from mqd.shortage import is_shortage

log = logging.getLogger(__name__)

_FEWEST_THREADS = 10  # four for libuv, three for the journal, and a few for slow work


def load_modules() -> None:
    # A request or a mail may name any charset.
    charsets = [f"encodings.{module.name}" for module in pkgutil.iter_modules(encodings.__path__)]
    for name in (*charsets, "_suggestions"):  # the last is for tracebacks, from Python 3.13
        with suppress(ImportError):  # some exist only on Windows
            importlib.import_module(name)
    importlib.resources.files("mqd").is_dir()  # its first use imports what reads the web page's files
    mimetypes.init()


async def start_resolver() -> None:
    """libuv starts its DNS threads at the first look-up, and aborts the process if it cannot.

    So that look-up is made now, after showing that threads can be had. The threads then last for good.
    """
    done = threading.Event()
    threads = [threading.Thread(target=done.wait) for _ in range(_FEWEST_THREADS)]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError as error:
        if not is_shortage(error):
            raise
        raise Fault(
            f"this process cannot start {_FEWEST_THREADS} threads; raise its limit on tasks or on memory "
            "(`ulimit -u` and `-v`, or TasksMax under systemd)"
        ) from None
    finally:
        done.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    # With these flags, no name server is asked.
    flags = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
    await asyncio.get_running_loop().getnameinfo(("127.0.0.1", 0), flags)


def watch_for_late_imports() -> None:
    sys.meta_path.insert(0, _LateImports())


class _LateImports:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("encodings."):
            # Every charset is loaded, so a client made this name up. Searching could fail for other reasons.
            raise ModuleNotFoundError(name=name)
        log.warning("the module %s was imported after start-up; please report this as a bug", name)
        return None
