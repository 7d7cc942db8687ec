"""Webhook requests in the shape that each provider sends."""

import base64
import hmac
import json
import secrets
import time
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_SENDGRID_KEY = ec.derive_private_key(0x6D7164, ec.SECP256R1())
_SENDGRID_PUBLIC = _SENDGRID_KEY.public_key().public_bytes(
    serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
)
SECRETS = {
    "ses": "a-password-for-ses-events",
    "postmark": "a-password-for-postmark-events",
    "mailgun": "a-signing-key-for-mailgun-events",
    "sendgrid": base64.b64encode(_SENDGRID_PUBLIC).decode(),
}
NO_SUCH_USER = "550 5.1.1 user unknown"


class Request(NamedTuple):
    headers: dict[str, str]
    body: bytes


def signed(provider, payload, now=None, dumps=json.dumps):
    """Any payload, with the proof that SECRETS[provider] accepts."""
    timestamp = str(int(time.time() if now is None else now))
    headers = {"Content-Type": "text/plain; charset=UTF-8" if provider == "ses" else "application/json"}
    if provider == "mailgun":
        token = secrets.token_hex(25)
        digest = hmac.new(SECRETS[provider].encode(), (timestamp + token).encode(), "sha256").hexdigest()
        payload = {"signature": {"timestamp": timestamp, "token": token, "signature": digest}, **payload}
    body = dumps(payload).encode()
    if provider == "sendgrid":
        body += b"\r\n"
        signature = _SENDGRID_KEY.sign(timestamp.encode() + body, ec.ECDSA(hashes.SHA256()))
        headers["X-Twilio-Email-Event-Webhook-Signature"] = base64.b64encode(signature).decode()
        headers["X-Twilio-Email-Event-Webhook-Timestamp"] = timestamp
    elif provider != "mailgun":
        headers["Authorization"] = "Basic " + base64.b64encode(f"mqd:{SECRETS[provider]}".encode()).decode()
    return Request(headers, body)


def ses_event(name, relay_id, message_id, recipient, **parts):
    mail = {"messageId": relay_id, "source": "shop@example.com", "destination": [recipient]}
    if message_id:
        mail["headers"] = [{"name": "Message-ID", "value": message_id}]
    return {"notificationType": name, "mail": mail, **parts}


def sns_envelope(message):
    return {"Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:1:mail", "Message": message}


def sns_confirmation(url="https://sns.eu-west-1.amazonaws.com/?Action=ConfirmSubscription&Token=ab12"):
    return signed("ses", {"Type": "SubscriptionConfirmation", "Message": "Confirm.", "SubscribeURL": url})


def ses_bounce(recipient, relay_id, message_id, *, reply=NO_SUCH_USER, now=None, raw=False, **changes):
    bounced = {"emailAddress": recipient, "action": "failed", "diagnosticCode": f"smtp; {reply}"}
    bounce = {"bounceType": "Permanent", "bounceSubType": "General", "bouncedRecipients": [bounced]}
    event = ses_event("Bounce", relay_id, message_id, recipient, bounce=bounce | changes)
    return signed("ses", event if raw else sns_envelope(json.dumps(event)), now)


def postmark_bounce(recipient, relay_id, message_id, *, reply=NO_SUCH_USER, now=None, **changes):
    """Postmark's events do not hold the relay id."""
    event = {
        "RecordType": "Bounce",
        "Type": "HardBounce",
        "MessageID": "5f0c1c7e-0000-4000-8000-3b1d2a9c4e77",
        "Email": recipient,
        "Description": "A fixed text that says user unknown whatever the cause.",
        "Details": f"smtp;{reply}",
        "Metadata": {"message-id": message_id.strip("<>")} if message_id else {},
    }
    return signed("postmark", event | changes, now)


def mailgun_bounce(recipient, relay_id, message_id, *, reply=NO_SUCH_USER, now=None, **changes):
    """Mailgun gives no relay id."""
    event = {
        "event": "failed",
        "severity": "permanent",
        "reason": "bounce",
        "recipient": recipient,
        "delivery-status": {"code": 550, "message": reply, "description": ""},
        "message": {"headers": {"message-id": message_id.strip("<>")} if message_id else {}},
    }
    return signed("mailgun", {"event-data": event | changes}, now)


def sendgrid_bounce(recipient, relay_id, message_id, *, reply=NO_SUCH_USER, now=None, **changes):
    event = {
        "event": "bounce",
        "type": "bounce",
        "email": recipient,
        "status": "5.0.0",
        "reason": reply,
        "sg_message_id": f"{relay_id}.recvd-5c9d-k2x7-1-6A01B2C3-4.0",
    }
    if message_id:
        event["smtp-id"] = message_id
    return signed("sendgrid", [event | changes], now)


BOUNCES = {
    "ses": ses_bounce,
    "postmark": postmark_bounce,
    "mailgun": mailgun_bounce,
    "sendgrid": sendgrid_bounce,
}
