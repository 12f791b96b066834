"""Turns a provider event into a row to store and a message to publish.

Addresses and the provider's own text stay in the row's `raw`, and never reach the message.
"""

import hashlib
import re
from datetime import UTC, datetime
from typing import NamedTuple

from counterfoil_contracts.email_events import EmailEvent, address_hash
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.message import Event
from counterfoil_contracts.redaction import without_secrets
from event_ingest.domain.provider_event import ProviderEvent

# A body with more addresses than this is not kept, because each must be indexed for erasure.
MAX_ADDRESSES = 200

_KIND = re.compile(r"\w[\w./ -]{0,63}", re.ASCII)
_MESSAGE_ID = re.compile(r"[ -~]{1,255}")


class EventRow(NamedTuple):
    event_id: str
    provider: str
    kind: str
    state: str | None
    cause: str | None
    attempt_id: str | None
    provider_message_id: str | None
    published: bool
    problem: str | None
    raw: bytes | None
    address_marks: str | None
    occurred_at: datetime | None
    complaint: bool | None
    recipient_hash: str | None


class StorableEvent(NamedTuple):
    row: EventRow
    message: Event | None


def address_mark(keyed_hash: str) -> int:
    """The first 64 bits of an address's keyed hash, by which an erasure finds stored bodies."""
    return int.from_bytes(bytes.fromhex(keyed_hash[:16]), signed=True)


def to_storable(provider: str, event: ProviderEvent, address_key: str) -> StorableEvent:
    kind = event.kind if _is_safe_to_publish(event.kind, _KIND) else "unknown"
    recipient = event.original_recipient or event.recipient
    message_id = _message_id(provider, event, recipient)
    recipient_hash = address_hash(address_key, recipient) if recipient else None
    # Without an id of its own, an event is a repeat only if it is the same in every byte.
    dedupe_key = event.dedupe_key or hashlib.sha256(event.raw or b"").hexdigest()
    our_id = event_id(provider, ascii(dedupe_key), kind, message_id, recipient_hash, event.problem)

    message: Event | None = event.stripe
    if event.stripe:
        our_id = event.stripe.event_id
    elif _may_concern_a_receipt(provider, event):
        message = EmailEvent(
            event_id=our_id,
            occurred_at=event.occurred_at or datetime.now(UTC),
            provider=provider,
            kind=kind,
            state=event.state,
            cause=event.cause,
            complaint=event.complaint,
            attempt_id=event.attempt_id,
            provider_message_id=message_id,
            recipient_hash=recipient_hash,
        )

    raw = marks = None
    if event.raw is not None and len(event.addresses) <= MAX_ADDRESSES:
        hashes = {address_hash(address_key, a) for a in event.addresses if a != recipient}
        raw = event.raw
        marks = ",".join(str(address_mark(h)) for h in (*hashes, recipient_hash) if h)
    email = message if isinstance(message, EmailEvent) else None
    row = EventRow(
        *(our_id, provider, kind, event.state, event.cause, event.attempt_id, message_id),
        published=message is not None,
        problem=event.problem,
        raw=raw,
        address_marks=None if marks is None else f"{{{marks}}}",
        occurred_at=email.occurred_at if email else None,
        complaint=email.complaint if email else None,
        recipient_hash=email.recipient_hash if email else None,
    )
    return StorableEvent(row, message)


def _is_safe_to_publish(text: str, shape: re.Pattern[str]) -> bool:
    return bool(shape.fullmatch(text)) and without_secrets(text) == text


def _message_id(provider: str, event: ProviderEvent, recipient: str | None) -> str | None:
    """The provider's id for the message, unless it could hold an address.

    Mailgun's id is the Message-ID, which other senders on the account may build from anything.
    """
    found = event.send_id or event.provider_message_id or ""
    names_recipient = recipient and "@" in recipient and recipient.lower() in found.lower()
    if names_recipient or ("@" in found and provider != "mailgun"):
        return None
    return found if _is_safe_to_publish(found, _MESSAGE_ID) else None


def _may_concern_a_receipt(provider: str, event: ProviderEvent) -> bool:
    if provider == "dsn":
        # Without an attempt's id it is backscatter, a forgery, or about someone else's mail.
        return event.attempt_id is not None
    return bool(event.attempt_id or event.provider_message_id or event.state or event.complaint)
