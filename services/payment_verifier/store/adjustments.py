"""Stores and lists refunds and disputes, on whichever rail they happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from asyncpg import Record

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.adjustments import Adjustment, PaymentAdjusted
from counterfoil_contracts.money import to_decimal
from counterfoil_contracts.payment_views import Movement, MovementPage
from counterfoil_contracts.refunds import REFUND_SUBJECT
from counterfoil_contracts.review_views import Page
from payment_verifier.domain import adjustments, refund_outcomes
from payment_verifier.domain.adjustments import AdjustedPayment, AdjustmentReport, StoredAdjustment
from payment_verifier.domain.payment import Payment
from payment_verifier.store import refund_parts, rows, search, sql
from payment_verifier.store.orders import Store
from payment_verifier.store.paging import cursor_after, start_of_page

_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class StoredAdjustments:
    """Implements the rails' `Adjustments`."""

    store: Store

    async def record(
        self, tx: Transaction, tx_hash: str, reports: Sequence[AdjustmentReport], source: str
    ) -> None:
        await tx.execute(sql.adjustments.LOCK, tx_hash)
        if (row := await tx.fetchrow(sql.adjustments.ADJUSTED_PAYMENT, tx_hash)) is None:
            return
        payment_id, order_id, network, now, confirmed = row
        payment = AdjustedPayment(payment_id, order_id, network, tx_hash)
        stored = await tx.fetch(sql.adjustments.WITH_IDS, [each.adjustment_id for each in reports])
        known = {row["adjustment_id"]: _from_row(row) for row in stored}

        changed, moved = [], []
        for report in reports:
            before = known.get(report.adjustment_id)
            if after := adjustments.update(before, report, payment, now):
                after = await self.store.forgotten.with_version(tx, after)
                changed.append(after)
                if movement := adjustments.movement(before, after):
                    moved.append(movement)
                detail = adjustments.evidence(after)
                tx.record(payment_id, report.kind, detail, payment_id=payment_id, actor=source)
        if changed:
            await tx.execute(sql.adjustments.SAVE, *columns(map(rows.from_adjustment, changed), 15))
            early = not confirmed
            await tx.execute(sql.adjustments.INSERT_MOVEMENTS, *columns(moved, 4), now, early)
            await self.store.publish(tx, map(adjustments.event, changed))


async def of_orders(store: Store, order_ids: Sequence[str]) -> list[Adjustment]:
    found = await store.db.fetch(sql.adjustments.OF_ORDERS, order_ids)
    return [adjustments.view(_from_row(row)) for row in found]


async def latest_events(store: Store, adjustment_ids: Sequence[str]) -> list[PaymentAdjusted]:
    """The last event that was published about each."""
    found = list(map(_from_row, await store.db.fetch(sql.adjustments.WITH_IDS, adjustment_ids)))
    subjects = [REFUND_SUBJECT + each.report.adjustment_id for each in found]
    parts = (await refund_parts.read(store.db, [], subjects=subjects)).parts
    events = []
    for subject, stored in zip(subjects, found, strict=True):
        order = await store.order(stored.payment.order_id)
        if refund := order.refund(subject) if order else None:
            events.append(refund_outcomes.event(refund, stored, parts))
        else:
            events.append(adjustments.event(stored))
    return events


async def with_status(
    store: Store, kind: str, status: str, *, days: int | None, cursor: str | None, limit: int
) -> Page[Adjustment]:
    """Newest first."""
    before = start_of_page(cursor, _FAR_FUTURE)
    found = await store.db.fetch(
        sql.adjustments.WITH_STATUS, kind, status, *before, days, limit + 1
    )
    items = [adjustments.view(_from_row(row)) for row in found[:limit]]
    more = cursor_after(items[-1].created_at, items[-1].adjustment_id) if found[limit:] else None
    return Page(items=items, next_cursor=more)


async def refunded_payment_ids(store: Store, payments: Sequence[Payment]) -> set[str]:
    """Those of one order's payments that have been refunded in full."""
    if not (paid := [(each, each.transfer.received) for each in payments if each.transfer]):
        return set()
    found = await store.db.fetch(sql.adjustments.OF_ORDERS, [payments[0].order_id])
    reports = [(each.payment.payment_id, each.report) for each in map(_from_row, found)]
    return {
        payment.payment_id
        for payment, received in paid
        if adjustments.refunded_in_full(
            received, (r for i, r in reports if i == payment.payment_id)
        )
    }


async def movements(
    store: Store, *, since: datetime | None, until: datetime | None, cursor: str | None, limit: int
) -> MovementPage:
    after = start_of_page(cursor, since)
    found = await store.db.fetch(sql.adjustments.LIST_MOVEMENTS, *after, until, limit + 1)
    payments = [rows.to_payment(row[9:], store.rails) for row in found[:limit]]
    items = []
    for row, confirmed in zip(found, await search.confirmations(store, payments), strict=False):
        minor = row["amount_minor"]
        amount = "-" * (minor < 0) + to_decimal(abs(minor), row["decimals"])
        items.append(Movement(**row, amount=amount, payment=confirmed))
    more = cursor_after(items[-1].counted_at, items[-1].movement_id) if found[limit:] else None
    return MovementPage(items=items, next_cursor=more)


def _from_row(row: Record) -> StoredAdjustment:
    return StoredAdjustment(AdjustmentReport(*row[:9]), AdjustedPayment(*row[9:13]), *row[13:])
