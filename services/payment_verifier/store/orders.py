"""Locks orders, hands them to the rules, and writes what the rules changed (G4)."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.http.problems import not_found
from counterfoil_contracts.message import Event
from counterfoil_contracts.payments import PaymentConfirmed, PaymentState
from counterfoil_contracts.review_views import Action, Caller, Case
from payment_verifier.domain import operator_actions, wording
from payment_verifier.domain.changes import Changes, Policy
from payment_verifier.domain.holds import update_holds
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment
from payment_verifier.domain.rail_rules import Rails
from payment_verifier.domain.revisions import resolve_revisions
from payment_verifier.rails.interface import checks_worker
from payment_verifier.store import credits, decisions, refunds, rows, sql
from payment_verifier.store.forgotten import Forgotten

OUTCOMES = "outcomes"
FULFILMENT_WEBHOOK, STATUS_WEBHOOK = "webhook/fulfilment", "webhook/status"
WEBHOOKS = (FULFILMENT_WEBHOOK, STATUS_WEBHOOK)


@dataclass(frozen=True)
class Store:
    db: Database
    policy: Policy
    rails: Rails
    webhooks: Collection[str] = ()
    """Which of the two webhooks are in use."""
    forgotten: Forgotten = field(default_factory=Forgotten)

    @asynccontextmanager
    async def locked(
        self, tx: Transaction, order_ids: Iterable[str], *, create: bool = False
    ) -> AsyncIterator[tuple[Changes, dict[str, Order]]]:
        """Yields those of the orders that exist, or with `create` all of them."""
        ids = sorted(set(order_ids))
        lock = sql.orders.CREATE_OR_LOCK_ORDERS if create else sql.orders.LOCK_ORDERS
        now, found = (await tx.fetch(lock, ids))[0]
        orders = {order_id: Order(order_id) for order_id in found} if create else {}
        # A second statement, because the first one's snapshot is from before it waited for locks.
        if stored := [order_id for order_id in ids if order_id not in orders]:
            orders |= rows.to_orders(
                await tx.fetch(sql.orders.READ_LOCKED_ORDERS, stored), self.rails
            )
        changes = Changes(now, self.policy)
        catchup = await self.forgotten.of_orders(tx, list(orders))
        await catchup.apply(tx, changes, orders)
        yield changes, orders
        await catchup.apply(tx, changes, orders)
        for order in orders.values():
            update_holds(changes, order)
            resolve_revisions(changes, order)
        await refunds.follow_up(tx, changes, orders.values())
        await catchup.finish(tx, changes, orders)
        await _write_rows(tx, changes)
        await _queue_for_matching(tx, changes)
        await self.publish(tx, changes.events)
        decisions.publish_noted(tx, changes)
        _record(tx, changes)

    async def before_dismissal(
        self, tx: Transaction, case: Case, caller: Caller, action: Action
    ) -> dict[str, Any]:
        if case.order_id is not None:
            async with self.locked(tx, [case.order_id]) as (changes, orders):
                for order in orders.values():
                    operator_actions.note_dismissal(changes, order, case.subject)
        if case.kind in credits.CASE_KINDS:
            await credits.set_aside(tx, [case.subject], action.reason, operator=caller.name)
        return await decisions.credit_of(tx, case)

    async def order(self, order_id: str) -> Order | None:
        found = await self.db.fetch(sql.orders.READ_ORDERS, [order_id])
        return rows.to_orders(found, self.rails).get(order_id)

    async def payment(self, payment_id: str) -> Payment:
        """Reads a payment without its schedule, which is read only with the whole order."""
        if row := await self.db.fetchrow(sql.orders.READ_PAYMENT, payment_id):
            return rows.to_payment(row, self.rails)
        raise not_found("payment")

    async def publish(self, tx: Transaction, events: Iterable[Event]) -> None:
        """Queues events for Kafka and for any webhook, to leave when the transaction commits."""
        queued = {}
        for event in events:
            body = tx.publish(event)
            confirmed = event if isinstance(event, PaymentConfirmed) else None
            webhook = FULFILMENT_WEBHOOK if confirmed else STATUS_WEBHOOK
            if webhook in self.webhooks:
                confirms = confirmed and confirmed.payment_id
                queued[event.event_id] = (event.event_id, webhook, event.key, confirms, body)
                tx.wake(webhook)
        if queued:
            await tx.execute(sql.deliveries.QUEUE_DELIVERIES, *columns(queued.values(), 5))


async def _write_rows(tx: Transaction, changes: Changes) -> None:
    created = changes.created
    updated = [p for p in changes.updated.values() if p.payment_id not in created]
    scheduled = (created | changes.rescheduled).values()
    terms = [
        (term, payment.stored_at, payment.payment_id)
        for payment in (*created.values(), *updated)
        if not payment.is_refund
        for term in payment.new_search_terms
    ]
    for query, batch in (
        (sql.search.ADD_TERMS, terms),
        (sql.orders.INSERT_PAYMENTS, _rows_of(created.values(), of_refunds=False)),
        (sql.orders.INSERT_REFUNDS, _rows_of(created.values(), of_refunds=True)),
        (sql.orders.UPDATE_PAYMENTS, _rows_of(updated, of_refunds=False)),
        (sql.orders.UPDATE_REFUNDS, _rows_of(updated, of_refunds=True)),
        (
            sql.orders.PUT_CHECKS,
            [rows.from_schedule(p, p.schedule) for p in scheduled if p.schedule],
        ),
        (sql.orders.DELETE_CHECKS, [(p.payment_id,) for p in scheduled if p.schedule is None]),
        (sql.orders.UPDATE_ORDERS, [rows.from_order(order) for order in changes.orders.values()]),
    ):
        if batch:
            await tx.execute(query, *columns(batch, len(batch[0])))


def _rows_of(payments: Iterable[Payment], *, of_refunds: bool) -> list[tuple[object, ...]]:
    return [rows.from_payment(each) for each in payments if each.is_refund is of_refunds]


async def _queue_for_matching(tx: Transaction, changes: Changes) -> None:
    """Where a credit stands follows from the payments that show it, so it is looked at again."""
    changed = [p for p in changes.updated.values() if p.payment_id not in changes.matched]
    if requests := [payment.payment_id for payment in changed if payment.is_request]:
        await tx.execute(sql.requests.QUEUE, requests)
    shown = [
        credit.credit_id
        for payment in changed
        if payment.state in (PaymentState.NEEDS_REVIEW, PaymentState.CLOSED) and payment.transfer
        for credit in payment.transfer.credits
    ]
    if shown:
        await tx.execute(sql.credits.MAKE_DUE, shown)
    if requests or shown:
        tx.wake(credits.WORKER)


def _record(tx: Transaction, changes: Changes) -> None:
    for subject, kind, actor, detail in changes.evidence:
        payment_id = None if subject[0] == "@" else subject
        tx.record(subject, kind, detail, payment_id=payment_id, actor=actor)
    for kind, subject in changes.closed:
        resolution = changes.operator_reason or wording.resolution(changes.updated.get(subject))
        tx.close_cases(subject, [kind], resolution, actor=changes.operator)
    for case in changes.opened:
        tx.open_case(
            case.payment.payment_id,
            case.kind,
            case.summary,
            order_id=case.payment.order_id,
            dismissible=case.dismissible,
        )
    for network in changes.due_networks:
        tx.wake(checks_worker(network))
    if any(p.state is not PaymentState.CONFIRMATION_PENDING for p in changes.updated.values()):
        tx.wake(OUTCOMES)
