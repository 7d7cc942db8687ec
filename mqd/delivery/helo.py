"""Chooses the name that mqd gives in EHLO when the relay's settings have none.

RFC 5321 section 4.1.1.1 asks for a fully qualified name, or else an address literal. Strict relays refuse a
bare name such as `web02`. DNS is not asked for a fuller name, because that look-up can block for long.
"""

import ipaddress
import re

_QUALIFIED = re.compile(r"(?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\.)+[a-z](?:[a-z0-9-]*[a-z0-9])?")
_PLACEHOLDER = re.compile(r"localhost\..*|.*\.(?:localhost|localdomain|local)")


def helo_name(hostname: str, local_address: str) -> str:
    """`hostname` is the machine's name, and `local_address` is mqd's end of the connection."""
    name = hostname.lower().removesuffix(".")
    if _QUALIFIED.fullmatch(name) and not _PLACEHOLDER.fullmatch(name):
        return name
    address = ipaddress.ip_address(local_address.partition("%")[0])  # a literal has no zone
    return f"[{address}]" if address.version == 4 else f"[IPv6:{address}]"  # RFC 5321 section 4.1.3
