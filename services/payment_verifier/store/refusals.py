"""Stores refused messages, and opens and closes their cases. The order must be locked."""

from collections.abc import Iterable, Mapping

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.message import Refusal
from payment_verifier.domain import refusals
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment
from payment_verifier.domain.refusals import PAYMENT_REFUSED, RefusedMessage

MENDED = "A mended message was taken."

# Returns the refusals that are not replays.
_INSERT = """
INSERT INTO refusals (order_id, fingerprint, payment_id, field, detail, refused_at)
SELECT *, clock() FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
ON CONFLICT DO NOTHING RETURNING fingerprint
"""

_OPEN = """
SELECT fingerprint, payment_id, detail FROM refusals WHERE order_id = $1 AND state = 'open'
"""

_MEND = "UPDATE refusals SET state = 'mended' WHERE order_id = $1 AND fingerprint = ANY($2::text[])"

_RELEASE = "UPDATE refusals SET state = 'released' WHERE order_id = $1 AND state = 'open'"

# A dismissal answers the refusals that the operator saw, and must not hide a later one.
_FORGET_DISMISSALS = """
UPDATE cases SET dismissed = false WHERE subject = ANY($1::text[]) AND kind = $2 AND dismissed
"""


async def add(tx: Transaction, refused: list[RefusedMessage]) -> list[RefusedMessage]:
    """Returns those that have not been seen before."""
    rows = (
        (each.order_id, each.fingerprint, each.payment_id, each.refusal.field, each.refusal.detail)
        for each in refused
    )
    new = {row[0] for row in await tx.fetch(_INSERT, *columns(rows, 5))}
    return [each for each in refused if each.fingerprint in new]


async def mend(
    tx: Transaction,
    changes: Changes,
    order: Order,
    payment: Payment,
    only: Iterable[str] | None = None,
) -> None:
    """Ends the open refusals that a message for `payment` mends, or `only` those fingerprints."""
    mended = {
        fingerprint
        for fingerprint, payment_id, detail in await tx.fetch(_OPEN, order.order_id)
        if refusals.is_mended_by(payment, payment_id, detail)
    }
    if mended := mended if only is None else mended.intersection(only):
        await tx.execute(_MEND, order.order_id, list(mended))
        refusals.mend(changes, order, payment, len(mended))
        if not order.open_refusals:
            tx.close_cases(order.subject, [PAYMENT_REFUSED], MENDED)


async def awaits_lost_payment(tx: Transaction, order: Order) -> bool:
    still_open = await tx.fetch(_OPEN, order.order_id)
    return any(refusals.LOST_IN_RESTORE in row["detail"] for row in still_open)


async def release(tx: Transaction, order: Order) -> None:
    await tx.execute(_RELEASE, order.order_id)


async def open_cases(tx: Transaction, refusal_kind: str, by_order: Mapping[str, Refusal]) -> None:
    subjects = {order_id: Order(order_id).subject for order_id in by_order}
    await tx.execute(_FORGET_DISMISSALS, list(subjects.values()), refusal_kind)
    for order_id, refusal in by_order.items():
        summary = f"A message about order {order_id} was refused: {refusal}"
        tx.open_case(subjects[order_id], refusal_kind, summary, order_id=order_id, dismissible=True)
