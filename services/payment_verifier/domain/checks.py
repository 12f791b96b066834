"""What a rail is given for one check of a payment, and what it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain.verdict import Verdict

Json = Mapping[str, Any]


@lru_cache(maxsize=1024)
def message_of(request_json: str) -> PaymentSubmitted:
    """It is cached because a payment is read when it arrives, and again with the next ledger."""
    return PaymentSubmitted.model_validate_json(request_json)


@dataclass(slots=True)
class PaymentSnapshot:
    """A stored payment as it was when it was read. A rail never changes it."""

    payment_id: str
    order_id: str
    network: str
    reference: str
    state: PaymentState
    reason: Reason | None
    version: int
    stored_at: datetime
    expires_at: datetime | None
    may_submit: bool
    """Submission was asked for, and nothing holds or has ended it."""
    facts: Json
    memory: Json
    """The rail's own notes, as its last outcome left them."""
    checks: int
    """How often it has been leased, this time included. A lease that has run out has less."""
    leased: bool
    """True if it came from `lease_due`, false if from `find_open`."""
    now: datetime
    """The database's clock when it was read."""
    request_json: str
    parsed_message: PaymentSubmitted | None = None

    @property
    def message(self) -> PaymentSubmitted:
        if self.parsed_message is None:
            self.parsed_message = message_of(self.request_json)
        return self.parsed_message


@dataclass(frozen=True, slots=True)
class Observation:
    """One thing that a source said.

    A recent observation with the same source, status and code makes this one a repeat, which is
    kept only if it changed the payment's state.
    """

    source: str
    """A name without credentials, such as the kind of server and its host."""
    status: str
    code: str | None = None
    detail: Json = field(default_factory=dict)
    """Ledger, proof and the like. Plain JSON values."""


@dataclass(frozen=True, slots=True)
class Concern:
    """A review case to open with an outcome, beyond those that its verdict implies."""

    kind: str
    summary: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of one check."""

    payment: PaymentSnapshot
    verdict: Verdict | None = None
    """None when nothing was learned."""
    observations: Sequence[Observation] = ()
    next_check_in_s: float | None = None
    """With None, a leased payment waits longer the older it is, and any other keeps its time."""
    memory: Json | None = None
    """Replaces the rail's notes; None keeps them. Written only while the lease is still ours."""
    concerns: Sequence[Concern] = ()
