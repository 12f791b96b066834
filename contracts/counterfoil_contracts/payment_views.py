"""The verifier's HTTP replies, and what its operators send."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, Field

from counterfoil_contracts.adjustments import Adjustment
from counterfoil_contracts.fields import Id, Instant, Text
from counterfoil_contracts.orders import RevisionOutcome
from counterfoil_contracts.payments import (
    ExpectedIs,
    MessageCode,
    PaymentConfirmed,
    PaymentState,
    Reason,
    Received,
)
from counterfoil_contracts.refunds import RefundView
from counterfoil_contracts.review_views import Action

PaymentAction = Literal["recheck", "accept", "close"]
OrderAction = Literal["release", "redeliver"]
PaymentFigure = Literal["unsettled", "pending", "confirmed", "unacknowledged"]

RECENT_DAYS = 30


class NextAction(StrEnum):
    """What the checkout should do about an order."""

    NONE = "none"
    WAIT = "wait"
    PAY_AGAIN = "pay_again"
    PAY_REQUEST = "pay_request"
    COMPLETE_INTENT = "complete_intent"
    RETRY_OR_CANCEL_INTENT = "retry_or_cancel_intent"
    RETURN_TO_OR_EXPIRE_SESSION = "return_to_or_expire_session"
    PAY_OR_VOID_INVOICE = "pay_or_void_invoice"
    CONTACT_SUPPORT = "contact_support"


class DifferenceView(BaseModel):
    field: str
    expected: str
    observed: str


class PaymentView(BaseModel):
    payment_id: str
    order_id: str
    customer_id: str | None
    message_type: str
    description: str | None
    metadata: dict[str, str]
    state: PaymentState
    reason: Reason | None
    state_version: int = Field(description="Name it as `version` in an action on the payment.")
    message_code: MessageCode
    released: bool
    network: str
    tx_hash: str = Field(
        description="The inner hash; for a card, the PaymentIntent's id. It is empty for a request"
        " that has received nothing."
    )
    fee_bump_hash: str | None
    verify_key: str
    ledger: int | None
    closed_at: datetime | None
    payer: str | None
    result_code: str | None
    operation_codes: list[str]
    expected: list[Received]
    expected_is: ExpectedIs = Field(
        default="total", description="Only a total has to equal what was received."
    )
    received: list[Received]
    outstanding: str | None = Field(default=None, description="Requests only: what is still owed.")
    pay_uri: str | None = Field(
        default=None, description="While a request awaits the customer: a link that pays the rest."
    )
    differences: list[DifferenceView]
    explanation: str | None
    submitted_at: datetime
    stored_at: datetime
    updated_at: datetime
    expires_at: datetime | None


class PaymentPage(BaseModel):
    items: list[PaymentView]
    next_cursor: str | None = None


class RevisionView(BaseModel):
    revision_id: str
    payment_id: str
    amount: str
    asset: str
    description: str | None
    outcome: RevisionOutcome | None = Field(description="Null while the revision is held.")
    recorded_at: datetime


class FulfilmentView(BaseModel):
    fulfilment_key: str
    payment_id: str
    state: Literal["published", "awaiting_acknowledgement", "acknowledged"] = Field(
        description="`published` where acknowledgement is not in use."
    )
    created_at: datetime
    acknowledged_at: datetime | None


class OrderView(BaseModel):
    """What a checkout needs in order to decide what to show."""

    order_id: str
    paid: bool
    may_pay_again: bool
    next_action: NextAction
    next_action_payment_id: str | None = Field(description="The attempt that the action is about.")
    customer_message: str
    attempts: list[PaymentView] = Field(description="Oldest first.")
    revisions: list[RevisionView]
    fulfilment: FulfilmentView | None


class RefusalView(BaseModel):
    payment_id: str | None
    field: str | None
    detail: str
    refused_at: datetime
    released: bool
    mended: bool = False


class AttemptOutlook(BaseModel):
    payment_id: str
    what_happens_next: str
    could_still_land: bool
    next_check_at: datetime | None
    actions: list[PaymentAction]


class TimelineEntry(BaseModel):
    at: datetime
    payment_id: str | None = Field(description="Null for an entry about the whole order.")
    kind: str
    actor: str = Field(description="A source, `checkout`, `verifier` or an operator's name.")
    summary: str
    detail: dict[str, Any]


class WebhookDelivery(BaseModel):
    """An event that its webhook has not yet answered with a 2xx."""

    event_id: str
    webhook: str
    order_id: str
    queued_at: datetime
    tries: int
    next_try_at: datetime


class ConfirmationDelivery(BaseModel):
    """What still stands between an order's confirmation and fulfilment."""

    in_outbox_since: datetime | None = Field(default=None, description="Kafka does not have it.")
    webhook: WebhookDelivery | None = None


class OrderHistory(OrderView):
    """Everything known about an order, for support and operators."""

    version: int = Field(description="Name it as `version` in an action on the order.")
    what_happens_next: str
    outlooks: list[AttemptOutlook] = Field(description="One for each attempt, in the same order.")
    refusals: list[RefusalView]
    actions: list[OrderAction]
    release_warning: str | None = Field(
        description="Set if an attempt could still land. A release must then say `accept_risk`."
    )
    timeline: list[TimelineEntry] = Field(description="The latest 1,000 entries, oldest first.")
    delivery: ConfirmationDelivery = ConfirmationDelivery()
    refunds: list[RefundView] = Field(default=[], description="Those sent as `refund.submitted`.")


class SearchResults(BaseModel):
    payments: list[PaymentView] = Field(description="Newest first, at most 50.")
    order_ids: list[str] = Field(
        description="Their orders, and one that a refusal or refund names."
    )
    adjustments: list[Adjustment] = Field(default=[], description="Of those payments' orders.")
    credit_ids: list[str] = Field(default=[], description="Of money that is for no order so far.")


class PaymentList(PaymentPage):
    """The payments that one of the overview's figures counts."""

    bucket_label: str | None = Field(description="Of the histogram's row, if one was asked for.")
    adjustments: list[Adjustment] = Field(description="Of those payments' orders.")


class ConfirmationPage(BaseModel):
    items: list[PaymentConfirmed]
    next_cursor: str | None = None


class Movement(BaseModel):
    """Money that a refund or dispute took from a confirmed payment, or gave back."""

    movement_id: str
    adjustment_id: str
    kind: Literal["refund", "dispute"]
    tx_hash: str = Field(description="The one of the payment's transactions that it is about.")
    asset: str
    amount: str = Field(description="Negative if the money left, and positive if it came back.")
    moved_at: datetime
    counted_at: datetime = Field(
        description="When we read it or, if that was later, when its payment was confirmed."
    )
    payment: PaymentConfirmed


class MovementPage(BaseModel):
    items: list[Movement]
    next_cursor: str | None = None


class Total(BaseModel):
    destination: str
    asset: str
    amount: str


class MoneyInReview(BaseModel):
    """Money that has arrived, that no payment has taken, and that has an open case."""

    items: list[Total]


class Transactions(BaseModel):
    """Name one transaction or several. What has already arrived for the payment is added."""

    tx_hash: Id | None = Field(
        default=None, description="A transaction that paid: either hash, or an intent's id."
    )
    tx_hashes: list[Id] = Field(default=[], max_length=20, description="Several of them.")

    @property
    def transactions(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.tx_hash, *self.tx_hashes])))


class Accept(Action, Transactions):
    order_version: int | None = Field(
        default=None, description="If given, a change to the order also refuses the accept."
    )


class AcceptPreview(BaseModel):
    """What an accept would do now. Nothing has been changed."""

    payment: PaymentView = Field(description="As it would be afterwards.")
    fulfils_order: bool
    opens_cases: list[str] = Field(description="The summary of each case that it would open.")
    closes_payments: list[str] = Field(description="Others whose money it would take.")
    amount_refunded_minor: int | None = Field(
        default=None, description="How much of a card payment has already been refunded."
    )


class Release(Action):
    accept_risk: bool = Field(default=False, description="Needed if there is a `release_warning`.")


class RedeliverSince(BaseModel):
    reason: Text = Field(pattern=r"\S")
    since: Instant = Field(description="By time of confirmation.")
    until: Instant | None = None
    cursor: str | None = None


class Redelivered(BaseModel):
    count: int
    next_cursor: str | None = Field(default=None, description="Send it back to go on.")


class Bucket(BaseModel):
    label: str
    count: int


class SourceView(BaseModel):
    network: str
    source: str
    healthy: bool
    problem: str | None
    latest_ledger: int | None
    latest_closed_at: datetime | None
    reported_at: datetime


class AdjustmentCount(BaseModel):
    kind: str
    status: str
    count: int
    recent: int = Field(description=f"Those made in the last {RECENT_DAYS} days.")


class PaymentsOverview(BaseModel):
    live: bool
    unsettled: dict[PaymentState, int] = Field(
        description="By state: payments that are not confirmed, proven to have failed, or closed."
    )
    pending: int = Field(description="Payments with an unknown outcome that are not released.")
    pending_by_age: list[Bucket]
    oldest_pending_s: float | None
    confirmed_sample: int = Field(description="The latest confirmations, which the times are of.")
    time_to_confirm: list[Bucket]
    time_to_confirm_p50_s: float | None
    time_to_confirm_p99_s: float | None
    unacknowledged_fulfilments: int
    undelivered_webhooks: int
    oldest_undelivered_s: float | None
    adjustments: list[AdjustmentCount]
    sources: list[SourceView]
