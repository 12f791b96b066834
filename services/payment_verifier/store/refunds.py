"""Follows up whatever has happened to an order that has refunds, in the same transaction (G4)."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.credit_views import SetAsideRule
from payment_verifier.domain import adjustments, refund_outcomes, refund_rules
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import FINAL
from payment_verifier.domain.refund import Refund
from payment_verifier.domain.refund_parts import Part, PartIndex, returned, shortfall
from payment_verifier.store import credits, refund_parts, rows, sql
from payment_verifier.store.refund_parts import Money

_REFUNDED = "It was refunded."


async def follow_up(tx: Transaction, changes: Changes, locked: Iterable[Order]) -> None:
    if not (orders := [order for order in locked if order.refunds]):
        return
    money, every_part = await refund_parts.share_out(tx, orders)
    index = PartIndex(every_part)
    grown = {part.subject for part in Counter(every_part) - Counter(money.parts)}
    held = [r.payment_id for order in orders for r in order.refunds if r.status == "held"]
    checked = {row[0] for row in await tx.fetch(sql.refunds.WARNINGS, held)} if held else set()
    for order in orders:
        credit_ids = [each.credit_id for refund in order.refunds for each in money.open_to(refund)]
        parts = index.touching([*credit_ids, *(refund.payment_id for refund in order.refunds)])
        for refund in order.refunds:
            arrived, looked_up = money.open_to(refund), refund.payment_id in checked
            refund_rules.review(changes, refund, arrived, parts, destination_checked=looked_up)
            if refund.state in FINAL:
                await _announce(tx, changes, order, refund, parts, grew=refund.payment_id in grown)
        await _close_cases(tx, changes, order, money, parts)


async def _announce(
    tx: Transaction,
    changes: Changes,
    order: Order,
    refund: Refund,
    parts: Sequence[Part],
    *,
    grew: bool,
) -> None:
    """Publishes a refund's outcome, and again if more of the money that it returned is found."""
    version = await tx.fetchval(sql.refunds.ANNOUNCED_VERSION, refund.refund_id) or 0
    first = not version and not refund_outcomes.awaits_its_payment(order, refund, parts)
    if first or (version and grew):
        stored = refund_outcomes.adjustment(order, refund, parts, version + 1, changes.now)
        await tx.execute(sql.adjustments.SAVE, *columns([rows.from_adjustment(stored)], 15))
        changes.events.append(refund_outcomes.event(refund, stored, parts))
        changes.note(refund.payment_id, "refund", **adjustments.evidence(stored))


async def set_aside_refunded(tx: Transaction, credit_ids: Collection[str]) -> list[str]:
    """Sets aside and returns those that no payment has taken, and that are refunded in full."""
    if refunded := [row[0] for row in await tx.fetch(sql.refunds.REFUNDED_AMONG, list(credit_ids))]:
        await credits.set_aside(tx, refunded, _REFUNDED, rule=SetAsideRule.REFUNDED)
    return refunded


async def _close_cases(
    tx: Transaction, changes: Changes, order: Order, money: Money, parts: Sequence[Part]
) -> None:
    sums = returned(part for part in parts if part.final)
    arrived = {each for refund in order.refunds for each in money.open_to(refund)}
    if settled := [c.credit_id for c in arrived if c.owed and sums[c.credit_id] >= c.owed]:
        await set_aside_refunded(tx, settled)
    for credit_id in settled:
        tx.close_cases(credit_id, credits.CASE_KINDS, _REFUNDED)

    paid_back = {each.credit_id for each in arrived if sums[each.credit_id] >= each.amount}
    closed = refund_rules.settled_cases(order, money.by_payment, paid_back)
    for kind, subject in closed:
        tx.close_cases(subject, [kind], _REFUNDED)
    # After a restore, a refund can be verified before the payment that it put right.
    changes.opened = [c for c in changes.opened if (c.kind, c.payment.payment_id) not in closed]

    for refund in order.refunds:
        if refund.status == "succeeded" and not shortfall(refund, parts):
            kinds = refund_rules.EXCEEDS, refund_rules.NOT_SENT
            tx.close_cases(refund.payment_id, kinds, "It succeeded, within what had arrived.")
