"""One try at paying for an order, as held in memory while the order's row is locked."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from counterfoil_contracts.money import to_decimal, to_units
from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain import stored_verdict
from payment_verifier.domain.checks import message_of
from payment_verifier.domain.rail_rules import REQUEST_PREFIX, Advice, RailRules, Rails
from payment_verifier.domain.verdict import Transfer, Verdict

FINAL = frozenset({PaymentState.CONFIRMED, PaymentState.DEFINITIVELY_FAILED})
AWAITING = frozenset({PaymentState.AWAITING_CUSTOMER, PaymentState.AWAITING_PROVIDER})
UNDECIDED = AWAITING | {PaymentState.CONFIRMATION_PENDING}


def request_json_of(message: PaymentSubmitted) -> str:
    """A message as it is stored. The contract fixes its defaults, so they are left out."""
    return message.model_dump_json(exclude_defaults=True)


class Submitting(StrEnum):
    """Whether we submit a payment ourselves. The value only ever moves down this list."""

    NOT_ASKED = "not_asked"
    HELD = "held"
    ALLOWED = "allowed"
    ENDED = "ended"


@dataclass(slots=True)
class Schedule:
    """When a payment is next checked. It has one only while there is something to learn."""

    due_at: datetime
    deadline_at: datetime | None = None
    """When its hold ends, or when it becomes an `overdue` case."""
    overdue: bool = False
    """It is in the slower of the two queues."""
    checks: int = 0
    leased: bool = False
    prompted: bool = False
    """News came during the present check, so the next one is due at once."""
    memory_json: str = "{}"
    observed: str = ""
    """Digests of recent observations, so that a repeat is not stored again."""


@dataclass(slots=True)
class Payment:
    is_refund: ClassVar[bool] = False

    rails: Rails = field(repr=False, compare=False)
    payment_id: str
    order_id: str
    position: int
    network: str
    reference: str
    aliases: list[str]
    state: PaymentState
    reason: Reason | None
    version: int
    submitting: Submitting
    released: bool
    stored_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    request_json: str
    facts_json: str
    repeats: str = ""
    """Digests of the messages merged so far, so that replaying them changes nothing."""
    verdict_json: str | None = None
    schedule: Schedule | None = None
    parsed_message: PaymentSubmitted | None = None
    parsed_verdict: Verdict | None = None
    new_search_terms: tuple[str, ...] = ()
    """Words to find it by, learnt since it was read. The store adds them to those that it has."""

    @property
    def message(self) -> PaymentSubmitted:
        if self.parsed_message is None:
            self.parsed_message = message_of(self.request_json)
        return self.parsed_message

    @property
    def rail(self) -> RailRules:
        return self.rails[self.message.rail]

    @property
    def advice(self) -> Advice:
        return self.rail.advise(self)

    @property
    def verdict(self) -> Verdict | None:
        """The last verdict that was applied."""
        if self.parsed_verdict is None and self.verdict_json is not None:
            self.parsed_verdict = stored_verdict.from_json(self.verdict_json)
        return self.parsed_verdict

    @verdict.setter
    def verdict(self, verdict: Verdict) -> None:
        self.parsed_verdict = verdict
        self.verdict_json = stored_verdict.to_json(verdict)

    def keep(self, verdict: Verdict) -> None:
        """Stores a verdict, with the names under which a search should now find the payment."""
        self.verdict = self._without_erased_labels(verdict)
        if transfer := verdict.transfer:
            parts = (credit.tx_hash for credit in transfer.received)
            for name in (transfer.tx_hash, transfer.fee_bump_hash, *parts):
                if name and name != self.reference and name not in self.aliases:
                    self.aliases.append(name)
            if transfer.payer:
                self.new_search_terms += (transfer.payer,)

    def _without_erased_labels(self, verdict: Verdict) -> Verdict:
        """A check that began before an erasure still has the legs' labels."""
        transfer = verdict.transfer
        if transfer is None or not any(credit.label for credit in transfer.received):
            return verdict
        if any(leg.label for leg in self.message.part.expected_credits):
            return verdict
        received = tuple(each.model_copy(update={"label": None}) for each in transfer.received)
        return replace(verdict, transfer=replace(transfer, received=received))

    @property
    def transfer(self) -> Transfer | None:
        """The transaction that was seen to move money for this payment, if one was."""
        return self.verdict.transfer if self.verdict else None

    @property
    def is_request(self) -> bool:
        return self.reference.startswith(REQUEST_PREFIX)

    @property
    def leg(self) -> Received:
        """The one amount that a request asks for."""
        (leg,) = self.message.part.expected_credits
        return leg

    @property
    def outstanding(self) -> str | None:
        """What a request is still owed. It is None for any other payment."""
        if not self.is_request:
            return None
        if self.state is PaymentState.CONFIRMED:
            return to_decimal(0)
        arrived = sum(to_units(c.amount) for c in self.transfer.received) if self.transfer else 0
        return to_decimal(max(0, to_units(self.leg.amount) - arrived))

    @property
    def paid_nothing(self) -> bool:
        """It is proven to have failed, or it is a request that has lapsed with no money since."""
        lapsed = self.reason is Reason.LAPSED and self.transfer is None
        return lapsed or self.state is PaymentState.DEFINITIVELY_FAILED

    @property
    def unresolved(self) -> bool:
        """It may have paid, or may yet, and no operator has released it."""
        return not self.paid_nothing and not self.released

    @property
    def could_still_land(self) -> bool:
        if self.is_request:
            return self.state in AWAITING
        return self.schedule is not None and self.transfer is None
