"""Authenticates the webhook requests of mail providers.

Mailgun and SendGrid sign their requests, and an old signature is refused. SES and Postmark send a password by
Basic authentication.
"""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Mapping

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import load_der_public_key
from msgspec import Struct

from mqd.model.errors import Unauthorized

# A retry may carry the first attempt's timestamp. Mailgun retries for 8 hours, SendGrid for 24.
MAX_AGE_SECONDS = {"mailgun": 9 * 3600, "sendgrid": 25 * 3600}
MAX_AHEAD_SECONDS = 900
MIN_SECRET_LENGTH = 16

_SENDGRID_SIGNATURE = "X-Twilio-Email-Event-Webhook-Signature"
_SENDGRID_TIMESTAMP = "X-Twilio-Email-Event-Webhook-Timestamp"


class _MailgunProof(Struct):
    timestamp: str | int
    token: str
    signature: str


class _MailgunPost(Struct):
    signature: _MailgunProof


def check(provider: str, secret: str, headers: Mapping[str, str], body: bytes, now_seconds: float) -> None:
    """Raises Unauthorized. `headers` must ignore case."""
    try:
        check_secret(provider, secret)  # or an empty secret would let anyone in
    except ValueError:
        raise Unauthorized(f"mqd has no usable secret for {provider}") from None
    if provider == "mailgun":
        _check_mailgun(secret, body, now_seconds)
    elif provider == "sendgrid":
        _check_sendgrid(secret, headers, body, now_seconds)
    else:
        _check_password(secret, headers)


def check_secret(provider: str, secret: str) -> None:
    """Raises ValueError with words that can follow the name of the setting."""
    if provider == "sendgrid":
        _sendgrid_key(secret)
    elif provider not in ("ses", "postmark", "mailgun"):
        raise ValueError(f"is for an unknown provider, {provider!r}")
    elif len(secret) < MIN_SECRET_LENGTH:
        raise ValueError(f"must have at least {MIN_SECRET_LENGTH} characters")
    elif not re.fullmatch(r"[!-~]+", secret):
        raise ValueError("must be printable ASCII without spaces")


def replay_token(provider: str, body: bytes) -> str | None:
    """Give the token that the caller must not accept again with another body, while its timestamp is valid.

    Mailgun signs a timestamp and a token but not the event, so one request's signature would fit any event.
    """
    proof = _mailgun_proof(body) if provider == "mailgun" else None
    return proof.token if proof else None


def _check_password(secret: str, headers: Mapping[str, str]) -> None:
    scheme, _, encoded = headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        raise Unauthorized("the request has no Basic credentials; put user:password@ in the webhook's URL")
    try:
        password = base64.b64decode(encoded.strip(), validate=True).partition(b":")[2]
    except ValueError:
        raise Unauthorized("the Basic credentials are not base64") from None
    # Digests, so that the time taken does not tell the length.
    if not hmac.compare_digest(hashlib.sha256(password).digest(), hashlib.sha256(secret.encode()).digest()):
        raise Unauthorized("the password is wrong")


def _mailgun_proof(body: bytes) -> _MailgunProof | None:
    try:
        return msgspec.convert(json.loads(body), _MailgunPost).signature  # which allows lone surrogates
    except (ValueError, RecursionError):
        return None


def _check_mailgun(secret: str, body: bytes, now_seconds: float) -> None:
    proof = _mailgun_proof(body)
    if proof is None:
        raise Unauthorized("the body is not JSON with Mailgun's timestamp, token and signature")
    expected = hmac.new(
        secret.encode(), f"{proof.timestamp}{proof.token}".encode(errors="replace"), "sha256"
    ).hexdigest()
    if not hmac.compare_digest(expected.encode(), proof.signature.encode(errors="replace")):
        raise Unauthorized("the signature does not match; the secret must be Mailgun's webhook signing key")
    _check_age("mailgun", str(proof.timestamp), now_seconds)


def _sendgrid_key(secret: str) -> EllipticCurvePublicKey:
    try:
        key = load_der_public_key(base64.b64decode(secret))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("must be the verification key of SendGrid's signed event webhook, in base64")
    return key


def _check_sendgrid(secret: str, headers: Mapping[str, str], body: bytes, now_seconds: float) -> None:
    signature, timestamp = headers.get(_SENDGRID_SIGNATURE), headers.get(_SENDGRID_TIMESTAMP)
    if not signature or not timestamp:
        raise Unauthorized("the request is not signed; turn on SendGrid's signed event webhook")
    key = _sendgrid_key(secret)
    try:
        key.verify(base64.b64decode(signature), timestamp.encode() + body, ec.ECDSA(hashes.SHA256()))
    except (InvalidSignature, ValueError):
        raise Unauthorized("the signature does not match SendGrid's verification key") from None
    _check_age("sendgrid", timestamp, now_seconds)


def _check_age(provider: str, timestamp: str, now_seconds: float) -> None:
    # Digits only: nothing parts the timestamp from the rest of what is signed, so the cut must not move.
    if not re.fullmatch(r"[0-9]{1,12}", timestamp):
        raise Unauthorized("the signature's timestamp is not a number of seconds")
    age = now_seconds - int(timestamp)
    if age > MAX_AGE_SECONDS[provider]:
        raise Unauthorized(f"the signature is more than {MAX_AGE_SECONDS[provider] // 3600} hours old")
    if age < -MAX_AHEAD_SECONDS:
        raise Unauthorized("the signature is dated in the future; check this machine's clock")
