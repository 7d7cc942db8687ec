"""Reads sendmail's flags and a mail from standard input, and hands the mail to `courier.py`.

The exit status is 0 only if the mail is on disk. Any other status is one of sysexits.h.
"""

import os
import sys

from mqd.sendmail import Failure, courier, dialogue
from mqd.sendmail.settings import Settings

_USAGE = """\
usage: sendmail [-t] [-i] [-f SENDER] [-F NAME] [-C CONFIG] [RECIPIENT...] < MAIL
       sendmail -bs

  -t   also send to the addresses in To, Cc and Bcc
  -i   a line of one dot does not end the mail (also -oi)
  -bs  speak SMTP on standard input and output

The daemon is found by $MQD_URL and $MQD_KEY, $MQD_CONFIG, /etc/mqd/sendmail.toml or /etc/mqd/mqd.toml.
While it is away, the mail waits in its drop folder."""

_TAKE_A_VALUE = "ABCFLNORVXbefhor"
_IGNORED = "GUmnv"
_KEEP_DOTS = {"i", "oi", "oit", "oitrue", "Oignoredots", "Oignoredots=t", "Oignoredots=true"}


def _parse(arguments: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    flags, recipients = [], []
    while arguments:
        word = arguments.pop(0)
        if word == "--":
            break
        if not word.startswith("-"):
            recipients.append(word)
            continue
        letters = word[1:]
        while letters:
            letter, letters = letters[0], letters[1:]
            if letter in _TAKE_A_VALUE:
                if not (letters or arguments):
                    raise Failure(os.EX_USAGE, f"-{letter} needs a value")
                flags.append((letter, letters or arguments.pop(0)))
                break
            if letter not in f"it{_IGNORED}":
                raise Failure(os.EX_USAGE, f"{word} is not supported; see --help, or use mqctl for the queue")
            flags.append((letter, ""))
    return flags, recipients + arguments


def _read_mail(dot_ends: bool) -> bytes:
    if not dot_ends:
        return sys.stdin.buffer.read()
    lines = []
    for line in sys.stdin.buffer:
        if line in (b".\n", b".\r\n", b"."):
            break
        lines.append(line)
    return b"".join(lines)


def _run(arguments: list[str]) -> None:
    flags, recipients = _parse(arguments)
    given = dict(flags)
    if given.get("b", "m") not in ("m", "s"):
        raise Failure(os.EX_USAGE, f"-b{given['b']} is not supported; use mqctl for the queue")
    if given.get("b") == "s":
        dialogue.converse(Settings.find(given.get("C")), sys.stdin.buffer, sys.stdout.buffer)
        return
    if not (recipients or "t" in given):
        raise Failure(os.EX_USAGE, "name a recipient, or give -t to take them from the headers")
    settings = Settings.find(given.get("C"))
    mail = _read_mail(dot_ends=_KEEP_DOTS.isdisjoint(letter + value.lower() for letter, value in flags))
    envelope = {
        "recipient": recipients,
        "read_headers": "t" in given,
        "from": given.get("f", given.get("r")),
        "from_name": given.get("F"),
    }
    courier.deliver(settings, mail, envelope)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments in (["--help"], ["-h"]):
        print(_USAGE)
        return
    try:
        _run(arguments)
    except Failure as failure:
        print(f"sendmail: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    except KeyboardInterrupt:
        sys.exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main()
