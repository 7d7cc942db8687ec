"""Implements `sendmail -bs`, which speaks SMTP on standard input and output.

It must work while the daemon is down. So RCPT checks only the form of an address, and the daemon's refusal of
a recipient comes as the reply to DATA.
"""

import os
import re

from mqd.sendmail import Failure, courier
from mqd.sendmail.settings import Settings

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from typing import BinaryIO

_PATH = re.compile(r'(?:MAIL FROM|RCPT TO):\s*(?:<((?:"[^"]*"|[^<>"])*)>|([^\s<>]+))(?:\s.*)?', re.IGNORECASE)
_ADDRESS = re.compile(r'(?:"[^"]*"|[^\s@,"]+)(?:@[^\s@,]+)?')
_REFUSALS = {os.EX_NOUSER: "550 5.1.1", os.EX_DATAERR: "554 5.6.0", os.EX_NOPERM: "554 5.7.1"}
_SIMPLE = {
    "EHLO": "250-localhost\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SMTPUTF8",
    "HELO": "250 localhost",
    "RSET": "250 2.0.0 Ok",
}


def converse(settings: Settings, commands: "BinaryIO", replies: "BinaryIO") -> None:
    def say(reply: str) -> None:
        replies.write(f"{reply}\r\n".encode(errors="replace"))
        replies.flush()

    sender: str | None = None
    recipients: list[str] = []
    say("220 localhost ESMTP mqd")
    for raw in commands:
        line = raw.decode(errors="replace").strip()
        verb, path = line[:4].upper(), _PATH.fullmatch(line)
        address = (path[1] or path[2] or "") if path else ""
        if verb in _SIMPLE:
            sender, recipients = None, []
            say(_SIMPLE[verb])
        elif verb == "MAIL" and path and sender is None:
            sender = address
            say("250 2.1.0 Ok")
        elif verb == "RCPT" and path and sender is not None:
            recipients += [address] if (good := _ADDRESS.fullmatch(address)) else []
            say("250 2.1.5 Ok" if good else "553 5.1.3 That is no address")
        elif verb == "DATA" and recipients:
            say("354 End data with <CR><LF>.<CR><LF>")
            if (mail := _read_data(commands, raw.endswith(b"\r\n"))) is None:
                raise Failure(os.EX_PROTOCOL, "the input ended in mid-mail, so that mail was not sent")
            say(_hand_in(settings, mail, {"recipient": recipients, "from": sender}))
            sender, recipients = None, []
        elif verb == "QUIT":
            say("221 2.0.0 Bye")
            return
        else:
            say(
                "250 2.0.0 Ok"
                if verb == "NOOP"
                else "503 5.5.1 That command is unknown, malformed or out of order"
            )


def _read_data(commands: "BinaryIO", uses_crlf: bool) -> bytes | None:
    lines = [b"\r\n"]
    for line in commands:
        # With a client that writes CRLF, a dot between bare LFs is part of the text.
        if (line == b".\r\n" and lines[-1].endswith(b"\r\n")) if uses_crlf else line.rstrip(b"\r\n") == b".":
            return b"".join(lines[1:])
        lines.append(line[1:] if line[:1] == b"." and line.rstrip(b"\r\n") != b"." else line)
    return None


def _hand_in(settings: Settings, mail: bytes, envelope: dict[str, object]) -> str:
    try:
        return f"250 Ok: queued as {courier.deliver(settings, mail, envelope)}"
    except Failure as failure:
        return f"{_REFUSALS.get(failure.status, '451 4.3.0')} {' '.join(str(failure).split())}"
