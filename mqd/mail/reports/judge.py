"""Decides whether a failure means that the address does not exist, which makes it a hard bounce.

The decision uses the status codes and the words of the remote server. A doubtful failure is soft, because a
hard bounce suppresses the address, and a real person may be behind it.
"""

import re

from mqd.mail.reports import Kind, wordings

MOST_JUDGED = 2000
AFTER_DATA = "end of data"  # as Postfix and Exim name that step

# Neither pattern may match within an IP address or a version number.
_STATUS = re.compile(r"(?<![\w.])([245]\.[0-7]\.\d{1,3})(?!\w|\.\d)")
_REPLY_CODE = re.compile(r"(?:^|(?<=[\s;:(\['\"#]))([45][0-7]\d)(?=[ :-]|$)")
# Words in addresses, host names and links say nothing: think of spam@example.com.
_NAME = re.compile(r"https?://\S++|(?<![\w.+=-])[\w.+=-]++@[\w.-]++|(?<![\w.-])[\w-]++(?:\.[\w-]++)++", re.A)
_CONTINUATION = re.compile(r"(?<=\s)[45]\d\d[ -][45]\.\d\.\d{1,3}(?=\s)")

# RFC 3463 3.2: no such mailbox, no such system, bad syntax, moved away. RFC 7505 4.1: null MX.
_NO_ADDRESS = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10"}
# RFC 3463 3.2 to 3.4: the sender's address, no space. RFC 7372 3: the sender's authentication.
_NEVER_HARD = re.compile(r"5\.(?:1\.[78]|2\.[23]|3\.[14]|7\.2\d)")


def kind_of_failure(status: str | None, reason: str) -> Kind:
    """HARD if the mailbox or its domain does not exist, else SOFT."""
    reason = reason[:MOST_JUDGED]
    statuses = [*_STATUS.findall(reason), *_STATUS.findall((status or "")[:100])]
    said = _plain_words(reason)
    if wordings.OTHER_CAUSE.search(said) or any(_NEVER_HARD.fullmatch(code) for code in statuses):
        return Kind.SOFT
    reply_code = _REPLY_CODE.search(reason)
    if any(code.startswith("4") for code in statuses) or (reply_code and reply_code[1].startswith("4")):
        return Kind.SOFT  # RFC 3463 3.1: whatever the words, the server expects it to pass
    # A server that took RCPT knew the mailbox, so a later "unknown user" is often its owner's filter.
    # Yahoo, though, looks its accounts up only then.
    if AFTER_DATA in said and _NO_ADDRESS.isdisjoint(statuses) and "user doesn't have a" not in said:
        return Kind.SOFT
    if wordings.NO_MAILBOX.search(said) or wordings.NO_DOMAIN.search(said):
        return Kind.HARD
    # The refusing server's own code comes first, as some relays report any refusal as 5.1.1.
    telling = next((code for code in statuses if not code.endswith(".0.0")), "")
    if telling == "5.4.1" and "recipient address rejected: access denied" in said:
        return Kind.HARD  # Exchange Online's words for an address that is not in its directory
    if telling.startswith("5.7.") or wordings.REFUSAL.search(said):
        return Kind.SOFT
    return Kind.HARD if telling in _NO_ADDRESS or wordings.LIKELY_NO_MAILBOX.search(said) else Kind.SOFT


def status_in(text: str) -> str | None:
    """Give the first enhanced status code (RFC 3463 2), preferring a specific one to one such as 5.0.0."""
    found: list[str] = _STATUS.findall(text[:MOST_JUDGED])
    return min(found, key=lambda code: code.endswith(".0.0"), default=None)


def has_code(text: str) -> bool:
    return bool(status_in(text) or _REPLY_CODE.search(text[:MOST_JUDGED]))


def names_a_cause(text: str) -> bool:
    said = _plain_words(text[:MOST_JUDGED])
    return any(
        pattern.search(said) for pattern in (wordings.OTHER_CAUSE, wordings.NO_MAILBOX, wordings.NO_DOMAIN)
    )


def _plain_words(reason: str) -> str:
    """Give the text in lower case on one line, with @ in place of each address, host name and link."""

    def mask(name: re.Match[str]) -> str:
        is_exchange_error = name[0].startswith(("resolver.", "storedrv.", "queue.", "routing."))
        return name[0] if is_exchange_error and "@" not in name[0] else "@"

    said = _NAME.sub(mask, _CONTINUATION.sub(" ", reason).lower().replace("\u2019", "'"))
    return wordings.BOILERPLATE.sub(" ", " ".join(re.sub(r'[<>"\[\]()]', " ", said).split()))
