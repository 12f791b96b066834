"""Messages with which Counterfoil repairs itself. No other program needs to read them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from counterfoil_contracts.fields import Id, Instant
from counterfoil_contracts.message import Event
from counterfoil_contracts.payments import Received
from counterfoil_contracts.receipts import AddressHash, AttemptId
from counterfoil_contracts.topics import Topic


class LetterSource(BaseModel):
    """The Kafka record of a dead letter. Unlike the letter's id, it is the same after a restore."""

    topic: str
    partition: int
    offset: int
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")


class Decision(Event):
    """What an operator decided. Each service publishes its own, and reads them after a restore."""

    subject: str = Field(description="The subject of its evidence: a payment, order or credit.")
    kind: str = Field(description="The kind of its evidence.")
    operator: str
    reason: str = Field(description="Without any email address.")
    order_id: str | None = None
    case_kind: str | None = Field(None, description="For a dismissal.")
    order_letters: int = Field(0, description="For a dismissal: the order's dead letters so far.")
    letter: LetterSource | None = Field(None, description="For a replay or a discard.")

    @property
    def key(self) -> str:
        return self.order_id or self.subject

    @property
    def evidence(self) -> dict[str, Any]:
        """The detail of its evidence."""
        return {"reason": self.reason} | ({"case": self.case_kind} if self.case_kind else {})


class OperatorDecided(Decision):
    """An operator made a decision, which a database that is restored from a backup reads back."""

    topic = Topic.PAYMENTS_DECISIONS
    type: Literal["operator.decided"] = "operator.decided"
    tx_hash: str | None = Field(None, description="For an accept.")
    money_seen: str | None = Field(None, description="For a close: a digest of what had arrived.")
    refusals: int | None = Field(None, description="For a release: the order's refused messages.")
    credit: Received | None = Field(None, description="For a credit that was set aside.")
    network: str | None = None
    closed_at: Instant | None = None

    @property
    def evidence(self) -> dict[str, Any]:
        return super().evidence | ({"tx_hash": self.tx_hash} if self.tx_hash else {})


class ReceiptsDecided(Decision):
    """An operator made a decision in the receipt sender."""

    topic = Topic.RECEIPTS_DECISIONS
    type: Literal["receipts.decided"] = "receipts.decided"
    detail: dict[str, Any] = Field({}, description="The rest of its evidence, which is only codes.")
    attempt_id: AttemptId | None = Field(None, description="For a cancel.")
    amended: dict[str, Any] | None = Field(None, description="For an amendment: the new fields.")
    address_hash: AddressHash | None = Field(None, description="For a lifted suppression.")
    lifted: tuple[tuple[AttemptId, bool], ...] = Field(
        (), description="Each attempt that had suppressed the address, and whether by a complaint."
    )

    @property
    def evidence(self) -> dict[str, Any]:
        return super().evidence | self.detail


class IngestDecided(Decision):
    """An operator made a decision in ingest."""

    topic = Topic.INGEST_DECISIONS
    type: Literal["ingest.decided"] = "ingest.decided"


class MessageWithheld(Event):
    """A posted payment or refund was not copied to Kafka, because its memo is an email address."""

    topic = Topic.PAYMENTS_DECISIONS
    type: Literal["message.withheld"] = "message.withheld"
    order_id: Id = Field(description="For a refund that names no order, this is its credit.")
    subject: str = Field(description="The payment's id, or the subject of the refund's evidence.")

    @property
    def key(self) -> str:
        return self.order_id


class RecipientsChanged(Event):
    """A backup from before this has the wrong recipient, or none, for each of these customers."""

    topic = Topic.RECIPIENTS_CHANGED
    type: Literal["recipients.changed"] = "recipients.changed"
    customer_ids: tuple[Id, ...]
    erased: bool = Field(description="They were removed from the directory.")

    @property
    def key(self) -> str:
        return self.event_id


class RepublishRequested(Event):
    """Kafka lost events before the receipt sender read them, and it asks for them again."""

    topic = Topic.REPUBLISH_REQUESTED
    type: Literal["republish.requested"] = "republish.requested"
    lost_topic: str = Field(description="Only the service that publishes this topic answers.")
    since: Instant | None = Field(description="When the last one that it has was made, if known.")

    @property
    def key(self) -> str:
        return self.event_id
