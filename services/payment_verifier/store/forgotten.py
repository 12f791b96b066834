"""Applies what a restored database has forgotten to each order, whenever the order is locked.

Doing it under the lock, in the transaction that reads a payment again, leaves no moment at which a
payment that an operator had closed could be submitted or confirmed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from asyncpg import Record

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.payments import PaymentConfirmed, PaymentStatus
from counterfoil_contracts.recovery import OperatorDecided
from payment_verifier.domain import restore
from payment_verifier.domain.adjustments import StoredAdjustment
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import FINAL
from payment_verifier.domain.refusals import PAYMENT_REFUSED
from payment_verifier.domain.transitions import stop_submitting
from payment_verifier.store import refusals, sql

# The kinds of row. Any other is the kind of an operator's decision.
STATUS, ACCEPTED, ANSWER, ADJUSTMENT = "status", "accepted", "answer", "adjustment"
WITHHELD = "withheld"
# Part of the payment had been refunded when it was first confirmed.
REFUNDED = "refunded"


@dataclass
class Forgotten:
    """A restore is made with the services stopped, so once the table is empty it stays so."""

    any_left: bool = True

    async def of_orders(self, tx: Transaction, order_ids: Sequence[str]) -> "ForgottenRows":
        rows = await tx.fetch(sql.restore.OF_ORDERS, order_ids) if self.any_left else []
        return ForgottenRows(rows)

    async def with_version(self, tx: Transaction, new: StoredAdjustment) -> StoredAdjustment:
        """An adjustment that is as we last published it gets that version, and so that event id."""
        take = sql.restore.TAKE_ADJUSTMENT, new.report.adjustment_id
        if not (self.any_left and (published := await tx.fetchrow(*take))):
            return new
        version = published["version"] + (published["status"] != new.report.status)
        return replace(new, state_version=max(new.state_version, version))


@dataclass
class ForgottenRows:
    """The forgotten rows of the orders that one transaction has locked."""

    rows: Sequence[Record]
    _done: set[tuple[str, str]] = field(default_factory=set)

    async def apply(self, tx: Transaction, changes: Changes, orders: Mapping[str, Order]) -> None:
        """Call it before the rules run, and again afterwards for the payments that they add."""
        published: defaultdict[tuple[str, str], restore.Published] = defaultdict(restore.Published)
        for subject, kind, order_id, version, event in self.rows:
            if (subject, kind) in self._done or not (order := orders.get(order_id)):
                continue
            if kind == WITHHELD:  # The restore worker asks for these again.
                continue
            if kind == STATUS:
                published[order_id, subject].status = PaymentStatus.model_validate(event)
            elif kind == ACCEPTED:
                published[order_id, subject].accepted = PaymentConfirmed.model_validate(event)
            elif kind == REFUNDED:
                if (payment := order.payment(subject)) and payment.state in FINAL:
                    self._done.add((subject, kind))
            elif kind == ANSWER:
                restore.keep_order_version(changes, order, version)
                self._done.add((subject, kind))
            elif await _decide_again(tx, changes, order, OperatorDecided.model_validate(event)):
                self._done.add((subject, kind))
        for (order_id, payment_id), events in published.items():
            if payment := orders[order_id].payment(payment_id):
                restore.catch_up(changes, orders[order_id], payment, events)
                self._done |= {(payment_id, STATUS), (payment_id, ACCEPTED)}

    async def finish(self, tx: Transaction, changes: Changes, orders: Mapping[str, Order]) -> None:
        """Call it when no more events will be made."""
        self._drop_cases_about_later_refunds(changes)
        for subject, kind, order_id, _, event in self.rows:
            payment = orders[order_id].payment(subject) if (subject, kind) in self._done else None
            outcome_published = kind == STATUS and event["state"] in FINAL
            if payment and outcome_published and payment.state not in FINAL:
                # The checkout knows the outcome, and must not hear that it is in doubt again.
                restore.withhold_statuses(changes, payment)
                self._done.remove((subject, kind))
        if self._done:
            await tx.execute(sql.restore.DELETE_FORGOTTEN, *columns(self._done, 2))

    def _drop_cases_about_later_refunds(self, changes: Changes) -> None:
        """A payment that is confirmed again shows its later refunds as if they came first."""
        confirmed = {
            s for s, kind, *_, e in self.rows if kind == STATUS and e["state"] == "confirmed"
        }
        if later := confirmed - {subject for subject, kind, *_ in self.rows if kind == REFUNDED}:
            changes.opened = [
                case
                for case in changes.opened
                if case.kind != "already_refunded" or case.payment.payment_id not in later
            ]


async def _decide_again(
    tx: Transaction, changes: Changes, order: Order, decision: OperatorDecided
) -> bool:
    """Says whether it is done. It waits for whatever it is about to be read again."""
    if decision.kind == "release":
        if await refusals.awaits_lost_payment(tx, order):
            return False  # The operator knew that payment, and did not release the order from it.
        if order.refusals == decision.refusals and order.open_refusals:
            order.refusals_released += order.open_refusals
            refused = await tx.fetch(sql.orders.LATEST_REFUSALS, order.order_id)
            order.released_payment_ids = [row["payment_id"] for row in refused if row["payment_id"]]
            changes.orders[order.order_id] = order
            changes.closed.append((PAYMENT_REFUSED, order.subject))
            await refusals.release(tx, order)
        return order.refusals >= (decision.refusals or 0)
    if decision.money_seen:
        # The money that the operator saw before the close is no news when it is read again.
        changes.seen_before_close[decision.subject] = decision.money_seen
        payment = order.payment(decision.subject)
        return payment is not None and payment.verdict is not None and payment.schedule is None
    if not (refund := order.refund(decision.subject)):
        return False
    if decision.kind == "abandon":
        restore.abandon_again(changes, refund)
        return True
    # The restore worker records it, once its transaction has been seen again.
    stop_submitting(changes, refund)
    return refund.state in FINAL
