"""Addresses that mean something only on this machine, as cron and PHP write them."""

import pwd
import re
import socket

from mqd.config.settings import Config
from mqd.model.errors import Invalid

_LOCAL_NAME = re.compile(r"[\w.+-]{1,64}", re.ASCII)
_LOCAL_DOMAINS = {"localhost", socket.gethostname().lower()}


class NoAlias(Invalid):
    """For a real user of this machine."""

    code = "no_alias"


def has_domain(written: str) -> bool:
    """`localhost` and a machine's short name mean nothing to anybody else."""
    _, at, domain = written.strip().strip("<>").rpartition("@")
    return bool(at) and ("." in domain or domain.lower() not in _LOCAL_DOMAINS)


def resolve(recipient: str, config: Config) -> list[str]:
    """A user of this machine, as cron names one, is whoever `[mail.aliases]` says."""
    name, at, domain = recipient.strip().strip("<>").partition("@")
    if (at and domain.lower() not in _LOCAL_DOMAINS) or not _LOCAL_NAME.fullmatch(name):
        return [recipient]
    aliases, is_user = config.mail.aliases, _is_user(name)
    if found := aliases.get(name) or (aliases.get("*") if is_user else None):
        return [found] if isinstance(found, str) else found
    if at and (has_domain(recipient) or not is_user):
        return [recipient]
    problem = f'{name} has no domain; to say who gets its mail, write {name} = "you@example.com"'
    raise (NoAlias if is_user else Invalid)(f"{problem} under [mail.aliases]", "recipient")


def _is_user(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False
