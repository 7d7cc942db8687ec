"""Tells a shortage in mqd's own process from other errors.

A shortage of memory, file descriptors or threads says nothing about the mail or the request that met it.
So that mail must wait, and that request must be told to come again. Neither may be failed or refused.
"""

import errno
import sqlite3

_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN}


def is_shortage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _OUT_OF_RESOURCES
    if isinstance(error, RuntimeError):
        return "can't start new thread" in str(error) or "can't allocate lock" in str(error)
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CANTOPEN
    return isinstance(error, MemoryError)
