"""After a restore from backup, relearns what we have published and operators have decided (G3).

A replay verifies each payment afresh, but in another order. Without this, a credit could then
confirm a different payment, a receipt could get a different key, or an order could be paid again
before its first payment is seen.
"""

from contextlib import aclosing
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.eraser import relearn_erasures
from counterfoil_chassis.erasure.tombstones import Mention
from counterfoil_chassis.kafka.topic_reader import read_back, read_topic
from counterfoil_chassis.review import decisions
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.adjustments import PaymentAdjusted
from counterfoil_contracts.keys import receipt_key
from counterfoil_contracts.orders import RevisionResolved
from counterfoil_contracts.payments import PaymentConfirmed, PaymentStatus, Reason
from counterfoil_contracts.recovery import MessageWithheld, OperatorDecided
from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.domain import erasure
from payment_verifier.store import sql
from payment_verifier.store.claims import credit_row
from payment_verifier.store.credits import CASE_KINDS, set_aside
from payment_verifier.store.forgotten import (
    ACCEPTED,
    ADJUSTMENT,
    ANSWER,
    REFUNDED,
    STATUS,
    WITHHELD,
)


async def note_restore(db: Database) -> None:
    await db.execute(sql.restore.NOTE_RESTORE)


async def relearn(db: Database, settings: KafkaSettings) -> tuple[int, int]:
    """Returns how many confirmations were forgotten, and how many decisions."""
    await relearn_erasures(db, settings)
    return await relearn_payments(db, settings)


async def relearn_payments(db: Database, settings: KafkaSettings) -> tuple[int, int]:
    forgotten: set[str] = set()
    async with aclosing(read_topic(settings, PaymentConfirmed)) as batches:
        async for events in batches:
            stored = await db.fetch(
                sql.restore.CONFIRMED_AMONG, [each.payment_id for each in events]
            )
            known = {row[0] for row in stored}
            new = {e.payment_id: e for e in events if e.payment_id not in known}
            fresh = [event for payment_id, event in new.items() if payment_id not in forgotten]
            first = {e.order_id: e.payment_id for e in reversed(fresh) if e.fulfils_order}
            async with db.transaction() as tx:
                await tx.execute(
                    sql.restore.RELEARN_FULFILMENTS, *columns(sorted(first.items()), 2)
                )
                await relearn_claims(tx, fresh)
                await relearn_accepts(tx, fresh)
                await relearn_refunded(tx, fresh)
            forgotten.update(new)
    await read_back(db, settings, PaymentAdjusted, relearn_refunds, relearn_adjustments)
    await read_back(db, settings, PaymentStatus, relearn_statuses)
    await read_back(db, settings, RevisionResolved, relearn_answers)
    await read_back(db, settings, MessageWithheld, relearn_withheld)
    decided = await decisions.read_forgotten(db, settings, OperatorDecided, relearn_decisions)
    return len(forgotten), decided


async def relearn_withheld(tx: Transaction, events: list[MessageWithheld]) -> None:
    rows = ((each.subject, each.order_id, 0, "{}") for each in events)
    await tx.execute(sql.restore.ADD_FORGOTTEN_WITHHELD, WITHHELD, *columns(rows, 4))


async def relearn_statuses(tx: Transaction, events: list[PaymentStatus]) -> None:
    rows = ((e.payment_id, e.order_id, e.state_version, e.model_dump_json()) for e in events)
    await tx.execute(sql.restore.ADD_FORGOTTEN_STATUSES, STATUS, *columns(rows, 4))


async def relearn_accepts(tx: Transaction, events: list[PaymentConfirmed]) -> None:
    erased = await tombstones.erased_orders(tx, [Mention(each.order_id) for each in events])
    events = [erasure.erased(each) if each.order_id in erased else each for each in events]
    # What is about the customer is not needed.
    blank: dict[str, Any] = {"customer_id": None, "description": None, "metadata": {}, "items": ()}
    rows = (
        (e.payment_id, e.order_id, e.state_version, to_json(dict(e) | blank).decode())
        for e in events
        if e.reason is Reason.OPERATOR
    )
    await tx.execute(sql.restore.ADD_FORGOTTEN, ACCEPTED, *columns(rows, 4))


async def relearn_refunded(tx: Transaction, events: list[PaymentConfirmed]) -> None:
    rows = ((e.payment_id, e.order_id, 0, "{}") for e in events if e.amount_refunded_minor)
    await tx.execute(sql.restore.ADD_FORGOTTEN, REFUNDED, *columns(rows, 4))


async def relearn_answers(tx: Transaction, events: list[RevisionResolved]) -> None:
    rows = ((e.order_id, e.order_id, e.state_version, "{}") for e in events)
    await tx.execute(sql.restore.ADD_FORGOTTEN, ANSWER, *columns(rows, 4))


async def relearn_adjustments(tx: Transaction, events: list[PaymentAdjusted]) -> None:
    rows = (
        (e.adjustment_id, "", e.state_version, e.model_dump_json(include={"status"}))
        for e in events
    )
    await tx.execute(sql.restore.ADD_FORGOTTEN_ADJUSTMENTS, ADJUSTMENT, *columns(rows, 4))


async def relearn_decisions(tx: Transaction, events: list[OperatorDecided]) -> int:
    """A close or an accept takes effect through its payment's events."""
    # A refund is recorded again in the usual way, which writes its own evidence.
    unknown = await decisions.relearn(tx, events, own_evidence=["record"])
    for each in unknown:
        subject, reason, operator = each.subject, each.reason, each.operator
        if each.credit and each.network:
            credit = credit_row(each.credit, each.network, each.closed_at, None)
            await tx.execute(sql.restore.RELEARN_CREDITS, *columns([credit], 9))
            await set_aside(tx, [subject], reason, operator=operator)
        if each.kind in ("abandon", "record") or each.refusals or each.money_seen:
            row = subject, each.order_id, 0, each.model_dump_json()
            await tx.execute(sql.restore.ADD_FORGOTTEN, each.kind, *columns([row], 4))
    return len(unknown)


async def relearn_refunds(tx: Transaction, events: list[PaymentAdjusted]) -> None:
    """Counts each refund that succeeded, so that neither it nor another is sent in its place."""
    parts = {
        (REFUND_SUBJECT + event.adjustment_id, part.credit_id): part
        for event in events
        for part in event.parts
    }
    rows = ((*key, Decimal(part.amount), part.unapplied, True) for key, part in parts.items())
    await tx.execute(sql.refunds.RELEARN_PARTS, *columns(rows, 5))


async def relearn_claims(tx: Transaction, events: list[PaymentConfirmed]) -> None:
    """Gives each payment back its credits and its receipt key."""
    transactions, credits = {}, {}
    for event in events:
        named = {credit.credit_id: credit for credit in event.received if credit.credit_id}
        for credit_id, credit in named.items():
            credits[credit_id] = credit_row(
                credit, event.network, event.closed_at, event.payment_id
            )
        first_key = receipt_key(event.network, event.tx_hash, event.message_type)
        if event.receipt_key in (None, first_key):
            transactions[event.tx_hash] = event.tx_hash, event.payment_id, not named
    await tx.execute(sql.restore.RELEARN_CLAIMS, *columns(transactions.values(), 3))
    await tx.execute(sql.restore.RELEARN_CREDITS, *columns(credits.values(), 9))
    for credit_id, (*_, payment_id) in credits.items():
        tx.close_cases(credit_id, CASE_KINDS, f"Payment {payment_id} has taken it.")
