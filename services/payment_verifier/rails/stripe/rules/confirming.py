"""When we may confirm an intent, and under which key.

https://docs.stripe.com/api/idempotent_requests and https://docs.stripe.com/error-low-level
"""

from datetime import datetime, timedelta
from enum import StrEnum
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, ConfigDict

from counterfoil_contracts.payments import PaymentState, Reason
from payment_verifier.domain.verdict import Verdict
from payment_verifier.rails.stripe.rules.objects import Failure, Intent, as_datetime

KEY_LIFETIME = timedelta(hours=23)
"""Stripe keeps a key for at least 24 hours. We leave an hour for clocks that disagree."""


class Confirm(BaseModel):
    """A request to confirm an intent. It is stored before it is first sent."""

    model_config = ConfigDict(frozen=True)

    idempotency_key: str
    body: str
    first_sent_at: datetime
    sends: int = 0
    answered: bool = False
    """A repeat could only replay what Stripe has already said."""
    refusal: str | None = None
    step: int = 1
    """With `confirmation_method=manual`, each authentication needs one more confirm."""
    authenticating: str | None = None
    """The payment method that Stripe's answer asked the customer to authenticate."""


class WhyNotConfirm(StrEnum):
    """Why we only read, in words for the operator."""

    ANSWERED = (
        "Stripe has answered our confirm, and a repeat would only replay that answer. "
        "The checkout can confirm or cancel the intent."
    )
    KEY_EXPIRED = (
        "The idempotency key may have expired, so we no longer confirm. "
        "The checkout can confirm or cancel the intent."
    )
    PAUSED = "Confirming is paused by COUNTERFOIL_SUBMITTING_PAUSED."


def why_not_confirm(
    sent: Confirm | None, intent: Intent, *, submitted_at: datetime, now: datetime, paused: bool
) -> WhyNotConfirm | None:
    if sent and sent.answered and not _is_authenticated(sent, intent):
        return WhyNotConfirm.ANSWERED
    # A restored database may have forgotten a send, but none came before the request or the intent.
    earliest_send = max(submitted_at, as_datetime(intent.created))
    if now >= min(earliest_send, sent.first_sent_at if sent else now) + KEY_LIFETIME:
        return WhyNotConfirm.KEY_EXPIRED
    return WhyNotConfirm.PAUSED if paused else None


def verdict_while_not_confirming(why: WhyNotConfirm, sent: Confirm | None) -> Verdict:
    refusal = sent.refusal if sent else None
    return Verdict(
        PaymentState.CONFIRMATION_PENDING,
        Reason.SUBMISSION_REFUSED if refusal else None,
        result_code=refusal or f"confirm_{why.name.lower()}",
        explanation=why.value,
    )


def next_send(
    sent: Confirm | None,
    intent_id: str,
    amount_minor: int,
    *,
    return_url: str | None,
    off_session: bool = False,
    now: datetime,
) -> Confirm:
    """Call it only if `why_not_confirm` gives no reason.

    A key depends on nothing but the intent and the step. So a restored database, or a second
    payment that names the same intent, arrives at the same keys and is given Stripe's replays.

    The request names the amount, because Stripe would otherwise charge whatever the intent says
    when the request arrives, and someone may have changed that since we read it.
    """
    key = f"counterfoil:confirm:{intent_id}"
    amount = {"amount_to_confirm": str(amount_minor)}
    if sent is None:
        fields = {"expand[]": "latest_charge"} | ({"return_url": return_url} if return_url else {})
        fields |= {"off_session": "true"} if off_session else {}
        sent = Confirm(idempotency_key=key, body=urlencode(fields | amount), first_sent_at=now)
    elif sent.answered:
        step, body = sent.step + 1, urlencode(dict(parse_qsl(sent.body)) | amount)
        sent = Confirm(idempotency_key=f"{key}:{step}", body=body, first_sent_at=now, step=step)
    return sent.model_copy(update={"sends": sent.sends + 1})


def after_reply(sent: Confirm, intent: Intent) -> Confirm:
    """`intent` is Stripe's answer, or its replay of that answer."""
    comes_back = intent.status == "requires_action" and intent.confirmation_method == "manual"
    authenticating = intent.payment_method if comes_back else None
    return sent.model_copy(update={"answered": True, "authenticating": authenticating})


def after_failure(sent: Confirm, failure: Failure) -> Confirm:
    """A failure decides nothing about the payment, only whether to send the confirm again."""
    if _worth_repeating(failure):
        return sent
    # These two mean that the intent has moved on, and the next read will say where to.
    moved_on = failure.status == 402 or failure.cause == "payment_intent_unexpected_state"
    cause = None if moved_on or failure.is_outage else failure.cause
    return sent.model_copy(update={"answered": True, "refusal": cause})


def _worth_repeating(failure: Failure) -> bool:
    if failure.replayed:
        return False
    # These come before the idempotency layer, so a later try can succeed.
    if failure.status in (401, 403, 409, 429):
        return True
    if failure.should_retry is not None:
        return failure.should_retry
    # A reply without Stripe's error object came from a proxy on the way.
    return failure.is_outage or failure.cause is None


def _is_authenticated(sent: Confirm, intent: Intent) -> bool:
    """Whether the intent has come back to us from the authentication that our confirm started.

    If the checkout has attached another payment method, that try is the checkout's to confirm.
    """
    return sent.authenticating is not None and sent.authenticating == intent.payment_method
