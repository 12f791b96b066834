"""What the rules have decided, for the store to write in one transaction (G4).

A rule changes an order's values in memory, and notes here the evidence, events and cases that go
with the change. That is why no rule needs any I/O.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from counterfoil_contracts.message import Event
from payment_verifier.domain.checks import Json
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment


@dataclass(frozen=True, slots=True)
class Policy:
    """How long each kind of wait may last."""

    overdue_after_s: float
    awaiting_overdue_after_s: float
    hold_s: float
    acknowledge_within_s: float | None
    """None where acknowledgement is not in use."""


class EvidenceEntry(NamedTuple):
    subject: str
    kind: str
    actor: str
    detail: Json


class Case(NamedTuple):
    kind: str
    payment: Payment
    summary: str
    dismissible: bool = True
    """False if settling the payment is the only way to close it."""


@dataclass(slots=True)
class Changes:
    """Everything that one transaction will write."""

    now: datetime
    policy: Policy
    created: dict[str, Payment] = field(default_factory=dict)
    updated: dict[str, Payment] = field(default_factory=dict)
    rescheduled: dict[str, Payment] = field(default_factory=dict)
    orders: dict[str, Order] = field(default_factory=dict)
    evidence: list[EvidenceEntry] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    opened: list[Case] = field(default_factory=list)
    closed: list[tuple[str, str]] = field(default_factory=list)
    """The kind and subject of each case whose cause has gone."""
    matched: set[str] = field(default_factory=set)
    """Requests that have just been matched. Any other that changes is queued to be matched."""
    due_networks: set[str] = field(default_factory=set)
    """Networks on which a check is now due sooner, so that their workers must be woken."""
    seen_before_close: dict[str, str] = field(default_factory=dict)
    """After a restore, the `money_digest` that each closed payment had when it was closed."""
    operator: str | None = None
    """The operator's name, when the changes follow from a person's decision."""
    operator_reason: str | None = None
    """It becomes the resolution of each case that the decision closes."""

    def note(self, subject: str, kind: str, actor: str = "verifier", /, **detail: Any) -> None:
        self.evidence.append(EvidenceEntry(subject, kind, actor, detail))
