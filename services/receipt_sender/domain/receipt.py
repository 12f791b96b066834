"""One receipt and its attempts. `store/receipts.py` loads and saves it."""

import re
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from counterfoil_contracts.keys import event_id
from counterfoil_contracts.receipt_views import ReceiptAction
from counterfoil_contracts.receipts import ReceiptKind, ReceiptState, ReceiptStatus
from receipt_sender.domain.state import Fact, Facts, StateAndCause, deciding_attempt

# Causes that other rules read.
CANCELED = "canceled"
ERASED = "erased"
NO_RECIPIENT = "no_recipient"
PROVIDER_DOWN = "provider_down"
RECIPIENT_LOST = "recipient_lost"
RESTORED = "restored"
UNUSABLE_DETAILS = "unusable_details"

_MESSAGE_ID = re.compile(r"[ -~]{1,255}")


class CaseKind(StrEnum):
    UNKNOWN_SEND = "unknown_send"
    RECIPIENT_MISSING = "recipient_missing"
    RECEIPT_OVERDUE = "receipt_overdue"
    RECEIPT_REFUSED = "receipt_refused"
    RECEIPT_DETAILS_UNUSABLE = "receipt_details_unusable"
    PROVIDER_PAUSED = "provider_paused"
    PROVIDER_FAILING = "provider_failing"
    RESTORE_UNDECLARED = "restore_undeclared"


def storable_message_id(given: str | None) -> str | None:
    """Drops an id that cannot be stored, so that the rest of its reply or event still can be."""
    return given if given and _MESSAGE_ID.fullmatch(given) else None


def new_attempt_id() -> str:
    # Knowing this id is what makes a bounce believable, so it never comes from a seeded source.
    return secrets.token_hex(16)


@dataclass(slots=True, repr=False)  # No repr: it would put an address in a log.
class Attempt:
    attempt_id: str = field(default_factory=new_attempt_id)
    provider: str | None = None
    address: str | None = None
    address_hash: str | None = None
    payload: bytes | None = None
    provider_message_id: str | None = None
    facts: dict[Fact, str | None] = field(default_factory=dict)
    number: int = 0
    check_at: datetime | None = None
    checks: int = 0
    started_at: datetime | None = None

    @property
    def suppresses(self) -> bool:
        return Fact.BAD_ADDRESS in self.facts or Fact.COMPLAINED in self.facts


class NewEvidence(NamedTuple):
    """A line of evidence that is yet to be saved."""

    kind: str
    detail: dict[str, Any]
    actor: str | None = None


@dataclass(slots=True, repr=False)
class Receipt:
    """The first fields mirror the stored row. `update_state` derives them from the facts."""

    receipt_key: str
    payment_id: str
    order_id: str
    customer_id: str
    message_type: str
    state: ReceiptState
    cause: str | None
    complained: bool
    version: int
    open_case: str | None
    due_at: datetime | None
    turn: int  # Rises with each lease and each change, so that only the latest lease can send.
    tries: int
    requested_at: datetime
    queued_at: datetime
    created_at: datetime
    updated_at: datetime
    now: datetime
    kind: ReceiptKind = ReceiptKind.RECEIPT
    attempts: list[Attempt] = field(default_factory=list)
    # What has changed since the receipt was loaded.
    stored_case: str | None = None
    unusable: str | None = None  # The unusable fields that it waits for. Not stored in its row.
    touched: bool = False
    touched_attempts: dict[str, Attempt] = field(default_factory=dict)
    to_suppress: list[tuple[Attempt, str]] = field(default_factory=list)
    new_evidence: list[NewEvidence] = field(default_factory=list)

    def attempt(self, attempt_id: str | None) -> Attempt | None:
        return next((each for each in self.attempts if each.attempt_id == attempt_id), None)

    def age_s(self, attempt: Attempt) -> float:
        return (self.now - (attempt.started_at or self.now)).total_seconds()

    def decided(self) -> tuple[Attempt, StateAndCause] | None:
        """The attempt that gives the receipt its state; None if the receipt is queued."""
        deciding = deciding_attempt([each.facts for each in self.attempts])
        return deciding and (self.attempts[deciding[0]], deciding[1])

    @property
    def in_flight(self) -> bool:
        return any(not each.facts for each in self.attempts)

    @property
    def being_sent(self) -> bool:
        """In flight, or accepted a moment ago and its state not yet updated."""
        return self.in_flight or (self.state is ReceiptState.QUEUED and self.due_at is None)

    @property
    def actions(self) -> list[ReceiptAction]:
        if self.being_sent:
            return []
        if self.state is ReceiptState.QUEUED:
            return ["amend", "cancel"] if self.cause == UNUSABLE_DETAILS else ["cancel"]
        if self.state is ReceiptState.UNKNOWN:
            return ["settle"]
        return ["resend", "cancel"] if self.open_case else ["resend"]

    def record(self, kind: str, actor: str | None = None, **detail: Any) -> None:
        """Appends to the evidence."""
        known = {name: value for name, value in detail.items() if value is not None}
        self.new_evidence.append(NewEvidence(kind, known, actor))
        self.touched = True

    def add_attempt(self, attempt: Attempt) -> Attempt:
        """Until something is learnt of the new attempt, it counts as in flight."""
        attempt.number = len(self.attempts) + 1
        attempt.started_at = self.now
        self.attempts.append(attempt)
        self.touch(attempt)
        return attempt

    def touch(self, attempt: Attempt) -> None:
        self.touched_attempts[attempt.attempt_id] = attempt
        self.touched = True

    def add_facts(
        self, attempt: Attempt, facts: Facts, provider_message_id: str | None = None
    ) -> bool:
        """Adds to what is known of an attempt, and says whether any of it was new."""
        new = {fact: cause for fact, cause in facts.items() if fact not in attempt.facts}
        provider_message_id = storable_message_id(provider_message_id)
        adds_id = provider_message_id and not attempt.provider_message_id
        if not (new or adds_id):
            return False
        if new and not attempt.facts:
            attempt.check_at = None  # The send has ended, and with it the in-flight lease.
        attempt.facts.update(new)
        attempt.provider_message_id = attempt.provider_message_id or provider_message_id
        self.touch(attempt)
        # Only a new fact suppresses, so that a repeated bounce cannot undo an operator's lift.
        for fact in (Fact.COMPLAINED, Fact.BAD_ADDRESS):
            if fact in new and attempt.address_hash:
                self.to_suppress.append((attempt, new[fact] or fact))
        return True

    def postpone(self, cause: str, seconds: float, overdue_seconds: float) -> None:
        """Delays the next try. A long wait opens a case, unless the provider has one open."""
        if self.decided() or self.in_flight:
            return
        if cause != self.cause:
            self.record("waiting", cause=cause, unusable=self.unusable)
        self.cause = cause
        self.tries += 1
        self.due_at = self.now + timedelta(seconds=seconds)
        self.touched = True
        overdue = (self.now - self.queued_at).total_seconds() >= overdue_seconds
        if cause == RECIPIENT_LOST:
            # The checkout believes that we have the address, so waiting would not bring it.
            self.open_case = CaseKind.RECIPIENT_MISSING
        elif overdue and cause != PROVIDER_DOWN:
            missing = cause == NO_RECIPIENT
            self.open_case = CaseKind.RECIPIENT_MISSING if missing else CaseKind.RECEIPT_OVERDUE

    def retry_now(self) -> None:
        """Makes a waiting receipt due, and voids any send that was prepared from older data."""
        if self.due_at:
            self.due_at = self.now
            self.touched = True

    def supersede(self) -> None:
        """Sets aside every attempt so far, whatever becomes of them."""
        if self.attempts:
            self.add_facts(self.attempts[-1], {Fact.SUPERSEDED: None})

    def update_state(self) -> ReceiptStatus | None:
        """Derives the stored fields from the facts. Returns the status to publish, if any."""
        before = self.state, self.complained
        attempt, result = self.decided() or (None, None)
        if result:
            self.state, self.cause = result
        elif self.state is not ReceiptState.QUEUED:
            self.state, self.cause = ReceiptState.QUEUED, None
            self.queued_at, self.tries = self.now, 0
            if any(Fact.REQUEUED in each.facts for each in self.touched_attempts.values()):
                self.cause, self.tries = PROVIDER_DOWN, 1
        self.complained = any(Fact.COMPLAINED in each.facts for each in self.attempts)
        self.due_at = None if result or self.in_flight else self.due_at or self.now
        self.open_case = self._case(attempt)
        self._check_only(attempt if self.state is ReceiptState.UNKNOWN else None)
        self.turn += 1
        changed = (self.state, self.complained) != before
        if changed or self.new_evidence:
            self.version += 1
            self.updated_at = self.now
        return self._status(attempt) if changed else None

    def _check_only(self, unknown: Attempt | None) -> None:
        """Keeps checks scheduled for the attempt that leaves the receipt unknown, and no other."""
        for each in self.attempts:
            if each.facts and (each is unknown) != (each.check_at is not None):
                each.check_at = self.now if each is unknown else None
                self.touch(each)

    def _case(self, deciding: Attempt | None) -> str | None:
        if deciding is None:
            if self.cause == UNUSABLE_DETAILS and not self.in_flight:
                return CaseKind.RECEIPT_DETAILS_UNUSABLE
            waits = (CaseKind.RECIPIENT_MISSING, CaseKind.RECEIPT_OVERDUE)
            return self.open_case if self.open_case in waits else None
        if self.state is ReceiptState.UNKNOWN:
            return self.open_case if self.open_case == CaseKind.UNKNOWN_SEND else None
        refused = self.state is ReceiptState.FAILED and Fact.REFUSED in deciding.facts
        return CaseKind.RECEIPT_REFUSED if refused and Fact.CANCELED not in deciding.facts else None

    def _status(self, attempt: Attempt | None) -> ReceiptStatus:
        return ReceiptStatus(
            event_id=event_id("receipt.status", self.receipt_key, self.version, self.state),
            occurred_at=self.now,
            state_version=self.version,
            receipt_key=self.receipt_key,
            kind=self.kind,
            payment_id=self.payment_id,
            order_id=self.order_id,
            state=self.state,
            cause=self.cause,
            complained=self.complained,
            attempt_id=attempt.attempt_id if attempt else None,
            provider=attempt.provider if attempt else None,
            suppressed_hash=attempt.address_hash if attempt and attempt.suppresses else None,
        )
