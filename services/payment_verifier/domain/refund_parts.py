"""Shares out the money that arrived among the refunds that may return it.

A refund is counted against particular credits. So two refunds can never return the same money,
even if one names a payment and the other names a credit.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from payment_verifier.domain.payment import Submitting
from payment_verifier.domain.refund import Refund


class Arrived(NamedTuple):
    """A credit that a refund may return."""

    credit_id: str
    tx_hash: str
    network: str
    asset: str
    amount: Decimal
    payer: str | None
    unapplied: bool
    """No confirmed payment has taken it, so it is on no receipt and in no export."""
    owed: Decimal
    """How much of it no order needed. Its case closes once this much has been returned."""


class Part(NamedTuple):
    """How much of one credit one refund returns."""

    subject: str
    """The refund's `payment_id`."""
    credit_id: str
    amount: Decimal
    unapplied: bool
    """Then the credit can pay for nothing, for as long as this part stands."""
    final: bool
    """The refund has succeeded."""


class PartIndex:
    """Finds the few parts that bear on one order among those of a whole batch."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = list(parts)
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, part in enumerate(self._parts):
            self._positions[part.subject].append(position)
            self._positions[part.credit_id].append(position)

    def touching(self, names: Iterable[str]) -> list[Part]:
        """The parts of these refunds and credits, each once."""
        found = {position for name in names for position in self._positions.get(name, ())}
        return [self._parts[position] for position in sorted(found)]


def allot(
    refunds: Sequence[Refund], arrived: Mapping[str, Sequence[Arrived]], stored: Iterable[Part]
) -> list[Part]:
    """Returns the stored parts, with those of one order's refunds brought up to date.

    `arrived` is by each refund's subject. The parts of a refund that succeeded never shrink.
    """
    ours = {refund.payment_id for refund in refunds}
    parts = [part for part in stored if part.final or part.subject not in ours]
    used, index = returned(parts), PartIndex(parts)
    for refund in sorted(refunds, key=_precedence):
        wanted = shortfall(refund, index.touching([refund.payment_id]))
        taken = _take(refund, wanted, arrived[refund.payment_id], used)
        if refund.status != "held" or sum(part.amount for part in taken) == wanted:
            parts += taken
            for part in taken:
                used[part.credit_id] += part.amount
    return parts


def shortfall(refund: Refund, parts: Iterable[Part]) -> Decimal:
    """How much of what is at stake no credit covers."""
    covered = sum(part.amount for part in parts if part.subject == refund.payment_id)
    return max(refund.at_stake - covered, Decimal())


def returned(parts: Iterable[Part]) -> dict[str, Decimal]:
    """By `credit_id`."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for part in parts:
        sums[part.credit_id] += part.amount
    return sums


def left_of(arrived: Iterable[Arrived], asset: str, parts: Iterable[Part]) -> Decimal:
    used = returned(parts)
    rests = (each.amount - used[each.credit_id] for each in arrived if each.asset == asset)
    return sum((rest for rest in rests if rest > 0), Decimal())


def _precedence(refund: Refund) -> tuple[bool, bool, bool, int]:
    """Money that has left comes first, and a refund that we can still stop comes last."""
    held, ours = refund.submitting is Submitting.HELD, refund.submitting is Submitting.ALLOWED
    return refund.status != "succeeded", held, ours, refund.position


def _take(
    refund: Refund, wanted: Decimal, arrived: Sequence[Arrived], used: Mapping[str, Decimal]
) -> list[Part]:
    """First what no order needed, beginning with a credit that is owed exactly this much."""
    credits = [each for each in arrived if each.asset == refund.asset]
    owed = {each.credit_id: each.owed - used[each.credit_id] for each in credits}
    rest = {each.credit_id: each.amount - used[each.credit_id] for each in credits}
    credits.sort(key=lambda each: owed[each.credit_id] != wanted)
    shares: dict[Arrived, Decimal] = defaultdict(Decimal)
    for limits in (owed, rest):
        for credit in credits:
            share = min(wanted, limits[credit.credit_id] - shares.get(credit, 0))
            if share > 0:
                shares[credit] += share
                wanted -= share
    final = refund.status == "succeeded"
    return [
        Part(refund.payment_id, credit.credit_id, share, credit.unapplied, final)
        for credit, share in shares.items()
    ]
