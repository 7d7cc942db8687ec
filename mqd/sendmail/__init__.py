"""This package is the `sendmail` command, which hands one mail to the daemon.

It starts anew for each mail, so it must start fast. It imports only light parts of the standard library, and
bin/sendmail runs it without site-packages.
"""


class Failure(Exception):
    def __init__(self, status: int, words: str) -> None:
        super().__init__(words)
        self.status = status  # of sysexits.h
