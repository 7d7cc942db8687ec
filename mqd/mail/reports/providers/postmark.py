"""Reads Postmark's events, which come one to a request.

The mail is identified by the metadata that Postmark copies from `POSTMARK_HEADER`.
"""

from msgspec import Struct

from mqd.mail.reports import Finding, Kind
from mqd.mail.reports.providers.events import finding, parsed, shaped

# Postmark's events hold neither the Message-ID nor the id in its 250, but they repeat this header.
POSTMARK_HEADER = "X-PM-Metadata-message-id"


class _Record(Struct, rename="pascal"):
    record_type: str


class _Event(Struct, rename="pascal"):
    type: str | None = None
    email: str | None = None
    recipient: str | None = None  # the same, in a delivery
    details: str | None = None  # Description is of no use: it says "unknown user" of every HardBounce
    metadata: dict[str, str | None] | None = None


_NOT_FAILURES = {"Subscribe", "Unsubscribe", "AddressChange", "OpenRelayTest", "InboundError"}
_HARD_TYPES = {"HardBounce", "BadEmailAddress"}
_KINDS: dict[str | None, Kind | None] = {  # any other type is soft
    "HardBounce": None,
    "BadEmailAddress": None,
    "DnsError": None,
    "Unknown": None,
    "Transient": Kind.DELAYED,
    "AutoResponder": Kind.AUTO_REPLY,
    "ChallengeVerification": Kind.AUTO_REPLY,
    "SpamComplaint": Kind.COMPLAINT,
}


def read(text: str) -> list[Finding]:
    content = parsed(text)
    record = shaped(content, _Record, "a Postmark event").record_type
    if record not in ("Bounce", "SpamComplaint", "Delivery"):
        return []
    event = shaped(content, _Event, "a Postmark event")
    if event.type in _NOT_FAILURES:
        return []
    kind = _KINDS.get(event.type, Kind.SOFT)
    if record != "Bounce":
        kind = Kind.DELIVERED if record == "Delivery" else Kind.COMPLAINT
    # A header's name may change case on its way.
    metadata = {key.lower(): value for key, value in (event.metadata or {}).items()}
    return [
        finding(
            kind,
            event.email or event.recipient,
            event.details,
            message_id=metadata.get("message-id"),
            label=event.type,
            if_unexplained=Kind.HARD if event.type in _HARD_TYPES else Kind.SOFT,
        )
    ]
