"""This package is `mqctl`, a client of the HTTP API. Its modules import little, so that it starts fast.

Replies stay plain JSON values here, so `--json` also prints fields that this release does not know.
"""
