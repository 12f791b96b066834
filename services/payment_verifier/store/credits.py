"""Reads and writes credits, and where each stands until a payment takes it (G11)."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson
from asyncpg import Record

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Kind
from counterfoil_contracts.credit_views import CreditStatus, SetAsideRule, Suggestion
from counterfoil_contracts.erasure import without_text
from counterfoil_contracts.payments import Received
from payment_verifier.domain.claims import SURPLUS
from payment_verifier.domain.credits import (
    UNCLAIMED_CREDIT,
    UNCLAIMED_SUCCESS,
    Credit,
    NewCredit,
    Standing,
    customers_named_in,
)
from payment_verifier.store import sql
from payment_verifier.store.paging import cursor_after, start_of_page

WORKER = "credits"
CASE_KINDS = (SURPLUS, UNCLAIMED_CREDIT, UNCLAIMED_SUCCESS)
_SUGGESTIONS = 5


class StoredCredits:
    """Implements the rails' `Credits`."""

    async def record(self, tx: Transaction, credits: Sequence[NewCredit]) -> None:
        credits = await _without_erased(tx, credits)
        rows = {
            money.credit_id or "": (
                *(money.credit_id, network, money.tx_hash, money.destination, money.asset),
                *(money.amount, money.amount_minor, money.payer, closed_at, wait_s),
                orjson.dumps(detail).decode() if detail else None,
            )
            for network, money, closed_at, wait_s, detail, _ in credits
        }
        if rows:
            in_lock_order = (rows[credit_id] for credit_id in sorted(rows))
            await tx.execute(sql.credits.RECORD, *columns(in_lock_order, 11))
            refunded = {each.received.credit_id or "" for each in credits if each.refunded}
            await set_aside(tx, refunded, "It was refunded in full.", rule=SetAsideRule.REFUNDED)
            await tx.execute(sql.credits.REFUND_FAILED, list(rows.keys() - refunded))
            tx.wake(WORKER)


async def _without_erased(tx: Transaction, credits: Sequence[NewCredit]) -> list[NewCredit]:
    """Money that a customer paid before they were erased is recorded without its description."""
    names = [[(Kind.CUSTOMER, name) for name in customers_named_in(c.detail)] for c in credits]
    erased = await tombstones.among(tx, (name for each in names for name in each))
    return [
        credit._replace(detail=without_text(credit.detail))
        if any(credit.closed_at <= erased[name] for name in erased.keys() & theirs)
        else credit
        for credit, theirs in zip(credits, names, strict=True)
    ]


def to_credit(row: Record) -> Credit:
    credit_id, tx_hash, destination, asset, amount, amount_minor, payer = row[:7]
    status, sent_for, rule, operator, reason, version, detail = row[18:25]
    # It is not validated, so that no stranger's payment can stop the batch that it is in.
    received = Received.model_construct(
        destination=destination,
        asset=asset,
        amount=amount,
        amount_minor=amount_minor,
        credit_id=credit_id,
        tx_hash=tx_hash,
        payer=payer,
    )
    standing = Standing(
        CreditStatus(status), sent_for, rule and SetAsideRule(rule), operator, reason
    )
    return Credit(
        credit_id,
        tx_hash,
        received,
        network=row[7],
        account=row[8],
        ledger=row[9],
        closed_at=row[10],
        sent_at=row[11],
        recorded_at=row[12],
        unclaimed_at=row[13],
        memo_type=row[14],
        memo=row[15],
        reference=row[16],
        payment_id=row[17],
        standing=standing,
        version=version,
        detail=detail or {},
    )


async def lock(tx: Transaction, credit_ids: Collection[str]) -> dict[str, Credit]:
    """Call it once, after locking any orders and claims."""
    return {row[0]: to_credit(row) for row in await tx.fetch(sql.credits.LOCK, list(credit_ids))}


async def page(
    db: Database,
    filters: Mapping[str, Any],
    statuses: Collection[CreditStatus] = (),
    cursor: str | None = None,
    limit: int = 1,
) -> tuple[list[tuple[Credit, str | None]], str | None]:
    """Credits with the ids of their orders, newest first, and the cursor of the next page."""
    given = {name: value for name, value in filters.items() if value is not None}
    if statuses:
        name = "statuses_or_paid" if CreditStatus.PAID in statuses else "unpaid_statuses"
        given[name] = list(statuses)
    if cursor:
        given["page_at"], given["page_id"] = start_of_page(cursor, None)
    rows = await db.fetch(_list_query(given), limit + 1, *given.values())
    found = [(to_credit(row), row[-1]) for row in rows[:limit]]
    last = found[-1][0] if rows[limit:] else None
    return found, cursor_after(last.closed_at, last.credit_id) if last else None


def _list_query(given: Mapping[str, Any]) -> str:
    """Its parameters are the limit, and then the values of `given` in order."""

    def conditions(filters: Mapping[str, str]) -> str:
        numbered = ((name, number) for number, name in enumerate(given, 2) if name in filters)
        return " AND ".join(filters[name].format(f"${n}", f"${n - 1}") for name, n in numbered)

    where, order = conditions(sql.credits.FILTERS) or "true", sql.credits.BY_TIME
    if given.keys() & {"tx_hash", "payment_id", "order_id"}:
        return sql.credits.LIST.format(where=where, order=sql.credits.BY_TIME_AFTER_FILTERING)
    if len(given.get("unpaid_statuses", ())) == 1:
        order = sql.credits.BY_TIME_IN_ONE_STANDING
    if given.keys() & {"network", "account", "asset"} and "set_aside_rule" not in given:
        totals = conditions(sql.credits.TOTAL_FILTERS)
        hours = conditions(sql.credits.HOUR_FILTERS) or "true"
        return sql.credits.LIST_BY_HOUR.format(where=where, order=order, totals=totals, hours=hours)
    return sql.credits.LIST.format(where=where, order=order)


async def refunds_of(db: Database, credit_id: str) -> list[str]:
    """The subjects of the refunds that return some of the credit, or may yet."""
    return sorted(row["subject"] for row in await db.fetch(sql.refunds.PARTS, [], [credit_id]))


async def suggestions(
    db: Database | Transaction, credit_ids: Sequence[str]
) -> dict[str, list[Suggestion]]:
    """By credit, the requests that it may have been meant for."""
    found: dict[str, list[Suggestion]] = {}
    if credit_ids:
        for row in await db.fetch(sql.requests.SUGGESTIONS, credit_ids, _SUGGESTIONS):
            found.setdefault(row["credit_id"], []).append(Suggestion(**row))
    return found


async def set_aside(
    tx: Transaction,
    credit_ids: Collection[str],
    reason: str,
    *,
    operator: str | None = None,
    rule: SetAsideRule | None = None,
) -> None:
    """Sets aside those that no payment has taken, and closes their cases."""
    for row in await tx.fetch(sql.credits.SET_ASIDE, list(credit_ids), rule, operator, reason):
        tx.close_cases(row[0], CASE_KINDS, reason, actor=operator)
        tx.wake(WORKER)


async def save(tx: Transaction, credits: Sequence[Credit], were: Mapping[str, Standing]) -> None:
    """Writes where the rules have placed the credits, which had the standings in `were`."""
    moved_from = set()
    for credit in credits:
        was = were[credit.credit_id]
        if credit.standing != was:
            credit.version += 1
            _close_old_case(tx, credit, was)
            if was.sent_for not in (None, credit.standing.sent_for, credit.payment_id):
                moved_from.add(was.sent_for)
    rows = [(c.credit_id, c.payment_id, *c.standing, c.due_at, c.version) for c in credits]
    await tx.execute(sql.credits.PLACE, *columns(rows, 9))
    if moved_from:
        await tx.execute(sql.requests.QUEUE, list(moved_from))
    await _open_cases(tx, credits)


def _close_old_case(tx: Transaction, credit: Credit, was: Standing) -> None:
    kinds = {CreditStatus.SURPLUS: SURPLUS, CreditStatus.UNCLAIMED: credit.unclaimed_kind}
    if (kind := kinds.get(was.status)) and credit.status is not was.status:
        payment_id = credit.payment_id or credit.standing.sent_for
        where = f", with payment {payment_id}" if payment_id else ""
        resolution = f"The credit's status is now {credit.status.replace('_', ' ')}{where}."
        tx.close_cases(credit.credit_id, [kind], resolution)


async def _open_cases(tx: Transaction, credits: Sequence[Credit]) -> None:
    cases = [(credit, credit.case) for credit in credits if credit.case]
    likely = await suggestions(tx, [c.credit_id for c, case in cases if not case.order_id])
    for credit, case in cases:
        summary = case.summary
        detail = credit.detail | credit.received.model_dump(exclude_none=True)
        detail |= {"network": credit.network, "closed_at": credit.closed_at, **(case.detail or {})}
        if credit.memo is not None:
            detail["memo"] = credit.memo
        if suggested := likely.get(credit.credit_id):
            order_ids = list(dict.fromkeys(each.order_id for each in suggested))
            summary += f" By its amount and time, it may be for {' or '.join(order_ids)}."
            detail["suggested_orders"] = order_ids
        tx.open_case(
            credit.credit_id,
            case.kind,
            summary,
            order_id=case.order_id,
            detail=detail,
            dismissible=True,
        )
