"""What the receipt sender's HTTP API answers. The console and the command read these."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from counterfoil_contracts.receipts import ReceiptKind, ReceiptState
from counterfoil_contracts.review_views import Evidence

ReceiptAction = Literal["resend", "settle", "cancel", "amend"]


class EvidenceView(BaseModel):
    """One line of a receipt's timeline."""

    at: datetime
    kind: str
    actor: str | None = Field(description="The token's name, when a person or a client acted.")
    summary: str = Field(description="What happened, in plain words.")
    detail: dict[str, Any]


class AttemptView(BaseModel):
    """One try at sending. A receipt stopped before any send has an attempt with no provider."""

    number: int
    state: ReceiptState | None = Field(description="Null while on the wire, or if never sent.")
    cause: str | None
    provider: str | None
    provider_message_id: str | None
    message_id: str | None = Field(
        default=None, description="The Message-ID that we gave it. A provider may replace it."
    )
    address: str | None = Field(description="Masked unless an operator asks; null once erased.")
    in_flight: bool
    started_at: datetime


class SuppressionView(BaseModel):
    """An address that gets no mail, because it bounced for good or its owner complained."""

    address_hash: str
    address: str | None = Field(description="Masked unless an operator asks; null once erased.")
    cause: str
    receipt_key: str = Field(description="The receipt that led to it.")
    since: datetime
    active: bool
    version: int


class ReceiptView(BaseModel):
    receipt_key: str
    kind: ReceiptKind = ReceiptKind.RECEIPT
    number: str = Field(description="As printed on the receipt.")
    refund_id: str | None = Field(default=None, description="For a credit note or its correction.")
    has_pdf: bool = Field(default=False, description="Whether its `/pdf` can be downloaded.")
    payment_id: str
    order_id: str
    customer_id: str
    message_type: str
    state: ReceiptState
    cause: str | None = Field(description="Why it waits, or why it did not arrive.")
    complained: bool
    version: int = Field(description="Quote this in an action.")
    created_at: datetime
    updated_at: datetime
    next_step: str = Field(description="What happens next, in plain words.")
    next_step_at: datetime | None
    actions: list[ReceiptAction] = Field(description="What an operator may do in this state.")
    suppression: SuppressionView | None = Field(description="In force on the last address tried.")
    attempts: list[AttemptView]
    evidence: list[EvidenceView]


class ReceiptPage(BaseModel):
    items: list[ReceiptView]
    next_cursor: str | None


class ReceiptMatches(BaseModel):
    receipts: list[ReceiptView] = Field(description="Newest first, at most 50.")
    customer_ids: list[str] = Field(description="The customers whose address was searched for.")
    suppression: SuppressionView | None = Field(description="Of the address that was searched for.")


class NextSend(BaseModel):
    address: str | None = Field(description="Masked unless an operator asks.")
    obstacle: str | None = Field(description="Why it would not go out at once, in plain words.")


class SuppressionPage(BaseModel):
    items: list[SuppressionView]
    next_cursor: str | None


class RecipientView(BaseModel):
    customer_id: str
    email: str = Field(description="Masked unless an operator asks.")
    name: str | None = Field(description="Shown to operators only.")
    locale: str | None
    updated_at: datetime


class ProviderView(BaseModel):
    name: str
    health: Literal["ok", "failing", "paused"] = Field(
        description="`failing`: sends get no clear answer. `paused`: it refuses our account."
    )
    cause: str | None
    since: datetime | None
    next_try_at: datetime | None
    version: int
    evidence: list[Evidence] = Field(
        default=[], description="The last resume. The overview leaves it out."
    )


class RestoreView(BaseModel):
    """A declared restore from backup, and how far the service is in catching up."""

    lost_at: datetime
    declared_at: datetime
    declared_by: str
    history_read: bool
    receipts_to_match: int = Field(description="Named by the history but not yet recreated.")


class OutcomeCount(BaseModel):
    hour: datetime
    state: ReceiptState
    count: int


class ReceiptOverview(BaseModel):
    sending_paused: bool = Field(description="By the setting, or until a restore has caught up.")
    provider: ProviderView
    outcomes: dict[ReceiptState, int] = Field(description="Receipts of the last 24 hours.")
    outcomes_by_hour: list[OutcomeCount] = Field(description="The same, by hour of creation.")
    queued: int
    oldest_queued_at: datetime | None
    unknown_sends: int
    restore: RestoreView | None
