"""The fields that we read from Stripe's objects. All others are dropped, as many name people."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StringConstraints

from counterfoil_contracts.fields import Currency, Id

# A word is also a valid `Id`, so whatever we read can be published.
Word = Annotated[Id, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
Minor = Annotated[StrictInt, Field(ge=0, lt=2**63)]
SignedMinor = Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]
Timestamp = Annotated[StrictInt, Field(ge=0, lt=2**37)]

T = TypeVar("T")


def is_reference(text: str) -> bool:
    """Whether this is the id of a PaymentIntent, a Checkout Session or an invoice."""
    return re.fullmatch(r"(pi|cs|in)_\w{1,120}", text, re.ASCII) is not None


def as_datetime(timestamp: int) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


class StripeObject(BaseModel):
    model_config = ConfigDict(frozen=True)


class Error(StripeObject):
    type: Word | None = None
    code: Word | None = None
    decline_code: Word | None = None

    @property
    def cause(self) -> str | None:
        return self.decline_code or self.code or self.type


class ErrorReply(StripeObject):
    error: Error


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a request brought no object. `status` is None if no usable reply came."""

    status: int | None
    cause: str | None = None
    replayed: bool = False
    should_retry: bool | None = None

    @property
    def is_outage(self) -> bool:
        return self.status is None or self.status >= 500

    @property
    def is_missing(self) -> bool:
        return self.cause in ("resource_missing", "account_invalid")

    @property
    def refuses_key(self) -> bool:
        # `account_invalid` is about one payment's connected account, not about the key.
        return self.status in (401, 403) and self.cause != "account_invalid"

    @property
    def code(self) -> str:
        parts = (self.status, self.cause, "replayed" if self.replayed else None)
        return " ".join(str(part) for part in parts if part)


class Page(StripeObject, Generic[T]):
    data: list[T]
    has_more: StrictBool


class Identified(StripeObject):
    id: Word


class PaymentMethodDetails(StripeObject):
    type: Word | None = None


class Charge(Identified):
    created: Timestamp
    amount_refunded: Minor
    disputed: StrictBool
    payment_method_details: PaymentMethodDetails | None = None


class Intent(Identified):
    object: Literal["payment_intent"]
    created: Timestamp
    status: Word
    amount: Minor
    amount_received: Minor
    currency: Currency
    livemode: StrictBool
    confirmation_method: Word | None = None
    payment_method: Word | None = None
    last_payment_error: Error | None = None
    latest_charge: Charge | None = None

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    @property
    def decline(self) -> str | None:
        return self.last_payment_error.cause if self.last_payment_error else None


class DescribedIntent(Intent):
    """An intent with what would help an operator to find its order."""

    customer: Word | None = None
    description: str | None = None
    metadata: dict[str, str] | None = None


class Session(Identified):
    object: Literal["checkout.session"]
    created: Timestamp
    livemode: StrictBool
    mode: Word
    status: Word
    payment_status: Word
    amount_subtotal: Minor | None = None
    amount_total: Minor | None = None
    currency: Currency | None = None
    payment_intent: Intent | Word | None = None
    invoice: Word | None = None


class PaidWith(StripeObject):
    payment_intent: Word | None = None
    """None for a payment that was recorded by hand, or made with the old Charges API."""


class InvoicePayment(Identified):
    status: Word
    amount_paid: Minor | None = None
    payment: PaidWith


class StatusTransitions(StripeObject):
    paid_at: Timestamp | None = None


class SubscriptionDetails(StripeObject):
    subscription: Word
    metadata: dict[str, str] | None = None


class InvoiceParent(StripeObject):
    subscription_details: SubscriptionDetails | None = None


class Invoice(Identified):
    object: Literal["invoice"]
    created: Timestamp
    livemode: StrictBool
    status: Word
    currency: Currency
    subtotal: SignedMinor
    total: SignedMinor
    amount_due: Minor
    billing_reason: Word | None = None
    customer: Word | None = None
    due_date: Timestamp | None = None
    parent: InvoiceParent | None = None
    status_transitions: StatusTransitions = StatusTransitions()
    payments: Page[InvoicePayment]

    @property
    def subscription(self) -> SubscriptionDetails | None:
        return self.parent.subscription_details if self.parent else None


class RefundOrDispute(Identified):
    object: Literal["refund", "dispute"]
    created: Timestamp
    payment_intent: Word | None = None
    status: Word | None
    reason: Word | None = None
    amount: Minor
    currency: Currency
    balance_transaction: Word | None = None


class OfAnIntent(StripeObject):
    """A charge, refund or dispute, which is read only to find the intent that it belongs to."""

    payment_intent: Word | None = None
    charge: "OfAnIntent | Word | None" = None

    @property
    def intent_id(self) -> str | None:
        by_charge = self.charge.payment_intent if isinstance(self.charge, OfAnIntent) else None
        return self.payment_intent or by_charge


class Categorised(StripeObject):
    """A balance transaction, which is read only to tell what kind of refund made it."""

    reporting_category: Word


Listed = dict[str, Any]
"""One item of a list whose items are read singly, so that a bad one cannot spoil its page."""
