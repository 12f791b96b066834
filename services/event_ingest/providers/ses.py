"""Amazon SES: one record inside an SNS envelope, whose signature `sns.py` verifies."""

from counterfoil_contracts.causes import cause_of
from counterfoil_contracts.email_events import ATTEMPT_TAG, Cause
from counterfoil_contracts.receipts import ReceiptState
from event_ingest.domain.addresses import first_address
from event_ingest.domain.json_body import (
    Document,
    json_values,
    member,
    parse_events,
    parse_time,
    text,
)
from event_ingest.domain.provider_event import ProviderEvent, Unreadable, attempt_id_from

_OUTCOMES = {
    "Send": (ReceiptState.API_ACCEPTED, None),
    "Delivery": (ReceiptState.RECIPIENT_ACCEPTED, None),
    "Reject": (ReceiptState.FAILED, Cause.CONTENT),
    "Rendering Failure": (ReceiptState.FAILED, Cause.CONTENT),
}
# SES reports these as permanent bounces, although it never tried to deliver the message.
_NEVER_SENT = (
    "Suppressed",
    "OnAccountSuppressionList",
    "OnTenantSuppressionList",
    "EmailValidationSuppressed",
    "UnsubscribedRecipient",
)
_SUBTYPES = {
    "CustomTimeoutExceeded": Cause.EXPIRED,
    "MailboxFull": Cause.MAILBOX_FULL,
    "MessageTooLarge": Cause.CONTENT,
    "ContentRejected": Cause.CONTENT,
    "AttachmentRejected": Cause.CONTENT,
}
_NOT_COMPLAINTS = ("not-spam", "auth-failure", "virus")
_RECIPIENTS = ("bouncedRecipients", "complainedRecipients", "delayedRecipients")


def parse(body: bytes) -> list[ProviderEvent]:
    """Records, with or without their envelopes."""
    return parse_events(body, _parse_event)


def parse_envelope(envelope: Document) -> list[ProviderEvent]:
    """Keeps only the record: the envelope holds a token and a link that ends the subscription."""
    if envelope["Type"] == "Notification" and envelope["Message"].lstrip().startswith("{"):
        events = parse(envelope["Message"].encode())
    else:
        events = [_parse_event(envelope)]
    for event in events:
        event.dedupe_key = envelope["MessageId"]  # The same on every retry.
    return events


def _parse_event(document: Document) -> ProviderEvent:
    if "TopicArn" not in document:
        return _parse_record(document)
    message = text(document, "Message")
    if not message.startswith("{"):
        # A confirmation, or the sentence with which SES tests a new topic.
        return ProviderEvent(text(document, "Type"))
    return _parse_record(json_values(message.encode(errors="replace"))[0])


def _parse_record(record: Document) -> ProviderEvent:
    # Only a configuration set's records (`eventType`) carry our tag.
    if not (kind := text(record, "eventType") or text(record, "notificationType")):
        raise Unreadable("the record has neither `eventType` nor `notificationType`")
    mail = member(record, "mail")
    detail = member(record, kind[0].lower() + kind[1:])
    # We send to one recipient at a time, so the first is the only one.
    recipient = next((found for name in _RECIPIENTS if (found := member(detail, name))), None)
    state, cause = _outcome(kind, detail, recipient)
    named, ours = _address(recipient, "emailAddress"), _address(mail, "destination")
    # SES names the bounce's Final-Recipient, which may be just one target of an alias or a forward.
    if cause and cause.suppresses_address and named and ours and named != ours:
        cause = Cause.OTHER
    return ProviderEvent(
        kind,
        state=state,
        cause=cause,
        complaint=kind == "Complaint"
        and state is None
        and text(detail, "complaintFeedbackType") not in _NOT_COMPLAINTS,
        attempt_id=attempt_id_from(
            text(mail, "tags", ATTEMPT_TAG), text(mail, "commonHeaders", "messageId")
        ),
        provider_message_id=text(mail, "messageId") or None,
        recipient=named or ours,
        occurred_at=parse_time(text(detail, "timestamp") or text(mail, "timestamp")),
    )


def _address(document: object, name: str) -> str | None:
    return first_address(text(document, name).rpartition("<")[2])


def _outcome(
    kind: str, detail: object, recipient: object
) -> tuple[ReceiptState | None, Cause | None]:
    status, diagnostic = text(recipient, "status"), text(recipient, "diagnosticCode")
    if kind == "Bounce":
        bounce_type, subtype = text(detail, "bounceType"), text(detail, "bounceSubType")
        return bounce_outcome(bounce_type, subtype, status, diagnostic)
    if kind == "DeliveryDelay":
        return ReceiptState.DELAYED, cause_of(status, diagnostic, final=False)
    if kind == "Complaint" and text(detail, "complaintSubType") in _NEVER_SENT:
        return ReceiptState.SUPPRESSED, Cause.SUPPRESSION_LIST
    return _OUTCOMES.get(kind, (None, None))


def bounce_outcome(
    bounce_type: str, subtype: str, status: str | None, diagnostic: str
) -> tuple[ReceiptState | None, Cause | None]:
    """A `Transient` bounce is final too: SES has stopped trying, but does not blame the address."""
    if (bounce_type, subtype) == ("Transient", "General") and not (status or diagnostic):
        # SES reports an out-of-office reply in this way. A real refusal has a DSN's fields.
        return None, None
    if subtype in _NEVER_SENT:
        return ReceiptState.SUPPRESSED, Cause.SUPPRESSION_LIST
    hard = bounce_type == "Permanent"
    if hard and subtype == "NoEmail":
        return ReceiptState.BOUNCED, Cause.NO_SUCH_MAILBOX
    cause = _SUBTYPES.get(subtype) or cause_of(status, diagnostic, final=hard, hard=hard)
    return ReceiptState.BOUNCED, cause
