"""Repairs what a restore from backup, or a loss in Kafka, has left undone."""

from contextlib import suppress
from functools import partial

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.kafka.republishing import PAGE_SIZE, Republisher, Wanted
from counterfoil_contracts.adjustments import PaymentAdjusted
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.payments import PaymentConfirmed, PaymentState
from counterfoil_contracts.recovery import OperatorDecided
from counterfoil_contracts.review_views import Action
from counterfoil_contracts.topics import Topic
from payment_verifier.domain import refund_rules
from payment_verifier.store import adjustments, search, sql
from payment_verifier.store.claims import locked_claims
from payment_verifier.store.orders import Store
from payment_verifier.workers.refused_messages import RefusedMessages

RESTORE = "restore"
BATCH_SIZE = 500
POLL_S = 2.0


async def catch_up(store: Store) -> float | None:
    """Locks each order that the backup had, which applies what was forgotten about it."""
    if not store.forgotten.any_left:
        return None
    async with store.db.transaction() as tx:
        asked = await _ask_for_a_withheld_message(store, tx)
    async with store.db.transaction() as tx:
        order_ids = [row[0] for row in await tx.fetch(sql.restore.FORGOTTEN_DUE, BATCH_SIZE)]
        async with store.locked(tx, order_ids):
            await tx.execute(sql.restore.FORGOTTEN_SEEN, order_ids)
    for (event,) in await store.db.fetch(sql.restore.REFUNDS_TO_RECORD):
        await _record_refund(store, OperatorDecided.model_validate(event))
    if order_ids or asked:
        return 0
    store.forgotten.any_left, records_wait = (await store.db.fetch(sql.restore.ANY_FORGOTTEN))[0]
    return POLL_S if records_wait else None


async def _ask_for_a_withheld_message(store: Store, tx: Transaction) -> bool:
    """Opens a case if the backup lacks it. Returns False when none is left."""
    if not (withheld := await tx.fetchrow(sql.restore.TAKE_WITHHELD)):
        return False
    subject, order_id = withheld
    async with store.locked(tx, [order_id], create=True) as (_, orders):
        is_lost = orders[order_id].payment_or_refund(subject) is None
    if is_lost:
        await RefusedMessages(store).lost_in_restore(tx, order_id, subject)
    return True


async def _record_refund(store: Store, decision: OperatorDecided) -> None:
    order_id = decision.order_id or ""
    async with store.db.transaction() as tx, store.locked(tx, [order_id]) as (changes, orders):
        if (refund := orders[order_id].refund(decision.subject)) and refund.transfer:
            changes.operator = decision.operator
            action = Action(reason=decision.reason, version=refund.version)
            async with locked_claims(tx, [(refund.payment_id, refund.transfer)]) as claims:
                # If it is refused, the refund stays in its case, for an operator to look at.
                with suppress(Refusal):
                    refund_rules.record(changes, refund, action, claims)
            await tx.execute(sql.restore.DELETE_FORGOTTEN, [decision.subject], [decision.kind])


def republisher(store: Store) -> Republisher:
    return Republisher(
        store.db,
        {
            Topic.PAYMENTS_CONFIRMED: partial(_confirmations, store),
            Topic.PAYMENTS_ADJUSTED: partial(_adjustments, store),
        },
    )


async def _confirmations(store: Store, wanted: Wanted) -> tuple[list[PaymentConfirmed], str | None]:
    payments, cursor = await search.page(
        store, [PaymentState.CONFIRMED], **wanted._asdict(), limit=PAGE_SIZE
    )
    return await search.confirmations(store, payments), cursor


async def _adjustments(store: Store, wanted: Wanted) -> tuple[list[PaymentAdjusted], str | None]:
    page = wanted.cursor or "", wanted.since, PAGE_SIZE
    ids = [row[0] for row in await store.db.fetch(sql.restore.ADJUSTED_SINCE, *page)]
    return await adjustments.latest_events(store, ids), ids[-1] if len(ids) == PAGE_SIZE else None
