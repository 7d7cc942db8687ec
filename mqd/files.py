"""Replaces files atomically, so that a crash leaves either the old file or the whole new one."""

import os
from pathlib import Path


def write_private(path: Path, data: bytes) -> None:
    """Replace a file whole, readable by its owner alone, and sync it."""
    partial = path.with_name(path.name + ".new")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(partial: Path, path: Path) -> None:
    """Rename a finished file to `path`. Both its content and its new name are synced to disk."""
    _sync(partial)
    partial.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
