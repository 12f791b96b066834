"""The routes that list credits, and that give one to a payment or set it aside."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Query

from counterfoil_chassis.http.auth import Operator, Support
from counterfoil_chassis.http.paging import Limit
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_chassis.review.evidence import evidence_for
from counterfoil_contracts.credit_views import (
    CreditHistory,
    CreditPage,
    CreditStatus,
    CreditView,
    Give,
    Recipient,
    SetAsideRule,
)
from counterfoil_contracts.fields import Id, Instant
from counterfoil_contracts.payment_views import Accept, AcceptPreview, PaymentView
from counterfoil_contracts.review_views import Action, Caller
from payment_verifier.api import views
from payment_verifier.api.deciding import Accepted, accepting, preview
from payment_verifier.domain import unclaimed
from payment_verifier.domain.claims import being_returned
from payment_verifier.domain.credits import Credit
from payment_verifier.rails.interface import Rail
from payment_verifier.store import credits, decisions
from payment_verifier.store.orders import Store

Statuses = Annotated[
    list[CreditStatus], Query(default_factory=list, description="Repeat it for several.")
]


def credit_routes(store: Store, rails: Mapping[str, Rail]) -> APIRouter:
    router = APIRouter(prefix="/v1/credits", tags=["credits"])

    @router.get("")
    async def list_credits(
        _: Support,
        status: Statuses,
        network: Id | None = None,
        account: Id | None = None,
        asset: Id | None = None,
        tx_hash: Id | None = None,
        order_id: Id | None = None,
        payment_id: Id | None = None,
        set_aside_rule: SetAsideRule | None = None,
        since: Instant | None = None,
        until: Instant | None = None,
        cursor: str | None = None,
        limit: Limit = 100,
    ) -> CreditPage:
        """Newest first, by the time of arrival. `until` is not included."""
        filters = {
            "network": network,
            "account": account,
            "asset": asset,
            "tx_hash": tx_hash,
            "order_id": order_id,
            "payment_id": payment_id,
            "set_aside_rule": set_aside_rule,
            "since": since,
            "until": until,
        }
        found, next_cursor = await credits.page(store.db, filters, status, cursor, limit)
        return CreditPage(items=[_view(*each) for each in found], next_cursor=next_cursor)

    @router.get("/{credit_id}")
    async def show_credit(_: Support, credit_id: Id) -> CreditHistory:
        credit, order_id = await _read(store, credit_id)
        actions, outlook = unclaimed.actions_for(credit), unclaimed.outlook(credit)
        if "give" in actions and (refunds := await credits.refunds_of(store.db, credit_id)):
            actions.remove("give")
            outlook = being_returned(refunds)
        likely = await credits.suggestions(store.db, [credit_id] if "give" in actions else [])
        return CreditHistory(
            **dict(_view(credit, order_id)),
            what_happens_next=outlook,
            actions=actions,
            suggestions=likely.get(credit_id, []),
            evidence=(await evidence_for(store.db, [credit_id]))[credit_id],
        )

    @router.post("/{credit_id}/give")
    async def give(caller: Operator, credit_id: Id, action: Give) -> PaymentView:
        """Confirms a payment with this credit and whatever had already arrived for it."""
        async with _giving(store, rails, caller, credit_id, action) as (*_, payment):
            return views.payment_view(payment)

    @router.post("/{credit_id}/give-preview")
    async def preview_give(caller: Operator, credit_id: Id, to: Recipient) -> AcceptPreview:
        """Says what giving the credit would do, and changes nothing."""
        credit, _ = await _read(store, credit_id)
        action = Give(reason="Preview", version=credit.version, payment_id=to.payment_id)
        return await preview(_giving(store, rails, caller, credit_id, action))

    @router.post("/{credit_id}/set-aside")
    async def set_aside(caller: Operator, credit_id: Id, action: Action) -> CreditHistory:
        """Records that the credit is for no order, and closes its case. It moves no money."""
        async with store.db.transaction() as tx:
            if not (credit := (await credits.lock(tx, [credit_id])).get(credit_id)):
                raise not_found("credit")
            require_version(action, credit.version)
            unclaimed.require(credit, "set-aside")
            await credits.set_aside(tx, [credit_id], action.reason, operator=caller.name)
            tx.record_action(credit_id, "set-aside", caller, action)
            await decisions.publish_set_aside(tx, credit, caller.name, action.reason)
        return await show_credit(caller, credit_id)

    return router


@asynccontextmanager
async def _giving(
    store: Store, rails: Mapping[str, Rail], caller: Caller, credit_id: str, action: Give
) -> AsyncIterator[Accepted]:
    credit, _ = await _read(store, credit_id)
    require_version(action, credit.version)
    payment = await store.payment(action.payment_id)
    unclaimed.require_fit(credit, payment)
    accept = Accept(
        reason=action.reason,
        version=payment.version,
        order_version=action.order_version,
        tx_hash=credit.tx_hash,
    )
    async with accepting(store, rails, caller, payment.payment_id, accept, credit) as accepted:
        accepted[0].record_action(credit_id, "give", caller, action, to=payment.payment_id)
        yield accepted


async def _read(store: Store, credit_id: str) -> tuple[Credit, str | None]:
    found, _ = await credits.page(store.db, {"credit_id": credit_id})
    if not found:
        raise not_found("credit")
    return found[0]


def _view(credit: Credit, order_id: str | None) -> CreditView:
    money = credit.received
    standing = unclaimed.UNCLAIMED if credit.payment_id else credit.standing
    return CreditView(
        credit_id=credit.credit_id,
        status=credit.status,
        network=credit.network,
        account=credit.account,
        destination=money.destination,
        asset=money.asset,
        amount=money.amount,
        payer=money.payer,
        tx_hash=credit.tx_hash,
        ledger=credit.ledger,
        closed_at=credit.closed_at,
        memo_type=credit.memo_type,
        memo=credit.memo,
        payment_id=credit.payment_id or standing.sent_for,
        order_id=order_id,
        set_aside_rule=standing.set_aside_rule,
        set_aside_by=standing.set_aside_by,
        set_aside_reason=standing.set_aside_reason,
        detail=credit.detail,
        version=credit.version,
    )
