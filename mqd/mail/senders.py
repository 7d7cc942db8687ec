"""Works out the sender of a mail whose request names none, and checks the addresses under [mail] in the
config.
"""

import re
import socket

from mqd.config.settings import Config
from mqd.mail import address
from mqd.mail.compose import Sender
from mqd.model.errors import Fault


def parse_sender(text: str) -> Sender:
    sender = address.parse(text)
    return (sender, None) if isinstance(sender, str) else sender


def default_sender(config: Config) -> Sender:
    """Without `[mail] from`, mail comes from this machine's name, as it does from any Unix mailer."""
    for name, alias in config.mail.aliases.items():
        try:
            list(map(address.parse, [alias] if isinstance(alias, str) else alias or [""]))
        except address.BadAddress as error:
            raise Fault(f"mail.aliases.{name}: {error}") from None
    if config.mail.sender is None:
        host = socket.gethostname().lower()
        return f"mqd@{host if re.fullmatch(r'[a-z0-9.-]+', host) else 'localhost'}", None
    try:
        return parse_sender(config.mail.sender)
    except address.BadAddress as error:
        raise Fault(f"mail.from: {error}") from None
