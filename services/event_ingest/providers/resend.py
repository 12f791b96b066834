"""Resend: one event in each request, signed by Svix."""

from collections.abc import Sequence

from counterfoil_chassis.http.standard_webhooks import signature
from counterfoil_contracts.causes import enhanced_status
from counterfoil_contracts.email_events import ATTEMPT_TAG, Cause
from counterfoil_contracts.receipts import ReceiptState
from event_ingest.domain.addresses import first_address
from event_ingest.domain.json_body import Document, member, parse_events, parse_time, required, text
from event_ingest.domain.provider_event import ProviderEvent, attempt_id_from
from event_ingest.domain.webhook import WebhookRequest
from event_ingest.providers import ses
from event_ingest.providers.authentication import require_match, unix_seconds

# Each retry is signed afresh.
TOLERANCE_SECONDS = 300

_STATES = {
    "email.sent": ReceiptState.API_ACCEPTED,
    "email.scheduled": ReceiptState.API_ACCEPTED,
    "email.delivered": ReceiptState.RECIPIENT_ACCEPTED,
    "email.delivery_delayed": ReceiptState.DELAYED,
}


def verify(request: WebhookRequest, keys: Sequence[bytes]) -> None:
    message_id = request.header("svix-id")
    timestamp = request.header("svix-timestamp")
    require_match(
        request.header("svix-signature").split(),
        (signature(key, message_id, timestamp, request.body) for key in keys),
        "RESEND_WEBHOOK_SECRETS",
    )
    request.require_recent(unix_seconds(timestamp), TOLERANCE_SECONDS)


def parse(body: bytes, svix_id: str = "") -> list[ProviderEvent]:
    """The `svix-id` header is what stays the same when an event is sent again."""
    return parse_events(body, lambda event: _parse_event(event, svix_id))


def _parse_event(event: Document, svix_id: str) -> ProviderEvent:
    kind = required(event, "type")
    data = member(event, "data")
    state, cause = _outcome(kind, data)
    return ProviderEvent(
        kind,
        dedupe_key=svix_id,
        state=state,
        cause=cause,
        complaint=kind == "email.complained",
        attempt_id=attempt_id_from(_tag(data), text(data, "message_id")),
        provider_message_id=text(data, "email_id") or None,
        recipient=first_address(text(data, "to").rpartition("<")[2]),
        occurred_at=parse_time(text(event, "created_at")),
    )


def _outcome(kind: str, data: object) -> tuple[ReceiptState | None, Cause | None]:
    diagnostic = text(data, "bounce", "message")
    # Older events say that the address was suppressed only in their message.
    if kind == "email.suppressed" or (kind == "email.bounced" and "suppression list" in diagnostic):
        return ReceiptState.SUPPRESSED, Cause.SUPPRESSION_LIST
    if kind == "email.bounced":
        # Resend passes on SES's classification, in which an automatic reply is a transient bounce:
        # https://resend.com/docs/dashboard/emails/email-bounces
        # Its message is advice to the sender, and gives a cause only if it quotes a status code.
        older_type = "Permanent" if "hard bounce" in diagnostic else ""
        return ses.bounce_outcome(
            text(data, "bounce", "type") or older_type,
            text(data, "bounce", "subType"),
            enhanced_status(diagnostic),
            text(data, "bounce", "diagnosticCode"),
        )
    if kind == "email.failed":
        over_quota = "quota" in text(data, "failed", "reason")
        return ReceiptState.FAILED, Cause.QUOTA if over_quota else Cause.OTHER
    return _STATES.get(kind), None


def _tag(data: object) -> str:
    """Tags return as an object; the list in which they were sent is understood too."""
    tags = data.get("tags") if isinstance(data, dict) else None
    if isinstance(tags, list):
        return next((text(tag, "value") for tag in tags if text(tag, "name") == ATTEMPT_TAG), "")
    return text(tags, ATTEMPT_TAG)
