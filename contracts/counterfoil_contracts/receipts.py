"""What the receipt sender says."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from counterfoil_contracts.fields import Id
from counterfoil_contracts.message import Event
from counterfoil_contracts.topics import Topic

AttemptId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
AddressHash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class ReceiptState(StrEnum):
    QUEUED = "queued"
    UNKNOWN = "unknown"
    API_ACCEPTED = "api_accepted"
    RECIPIENT_ACCEPTED = "recipient_accepted"
    DELIVERED = "delivered"
    INBOX_VISIBLE = "inbox_visible"
    DELAYED = "delayed"
    BOUNCED = "bounced"
    FAILED = "failed"
    SUPPRESSED = "suppressed"


class ReceiptKind(StrEnum):
    RECEIPT = "receipt"
    CREDIT_NOTE = "credit_note"
    CREDIT_NOTE_CORRECTION = "credit_note_correction"


class ReceiptStatus(Event):
    """A receipt's state changed. This says nothing about the payment."""

    topic = Topic.RECEIPTS_STATUS
    type: Literal["receipt.status"] = "receipt.status"
    receipt_key: str
    kind: ReceiptKind = Field(
        default=ReceiptKind.RECEIPT,
        description="A payment's credit notes share its `payment_id`, and each has its own key.",
    )
    payment_id: Id
    order_id: Id
    state: ReceiptState
    cause: Id | None = None
    complained: bool = False
    attempt_id: AttemptId | None = None
    provider: Id | None = None
    suppressed_hash: AddressHash | None = Field(
        default=None,
        description="The address's keyed hash, if this attempt showed that it must not be mailed.",
        exclude_if=lambda found: found is None,
    )

    @property
    def key(self) -> str:
        return self.order_id


class RecipientErased(Event):
    """An address must be forgotten."""

    topic = Topic.RECIPIENTS_ERASED
    type: Literal["recipient.erased"] = "recipient.erased"
    recipient_hash: AddressHash = Field(description="The address's keyed hash.")

    @property
    def key(self) -> str:
        return self.recipient_hash
