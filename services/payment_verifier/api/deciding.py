"""The transactions in which an operator's decisions are carried out."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.payment_views import Accept, AcceptPreview
from counterfoil_contracts.review_views import Action, Caller
from payment_verifier.api import views
from payment_verifier.domain import operator_actions
from payment_verifier.domain.accepting import accept, already_arrived, other_parts
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.credits import Credit
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment
from payment_verifier.domain.verdict import Transfer
from payment_verifier.rails.interface import PaymentSnapshot, Rail, Refused, SourceUnavailable
from payment_verifier.store import credits, rows
from payment_verifier.store.claims import locked_claims
from payment_verifier.store.orders import Store

Accepted = tuple[Transaction, Changes, Order, Payment]


class _RollBack(Exception):
    """Ends a preview's transaction without committing it."""


@asynccontextmanager
async def deciding(
    store: Store, caller: Caller, order_id: str
) -> AsyncIterator[tuple[Transaction, Changes, Order]]:
    async with store.db.transaction() as tx, store.locked(tx, [order_id]) as (changes, orders):
        if order_id not in orders:
            raise not_found("order")
        changes.operator = caller.name
        yield tx, changes, orders[order_id]


def as_shown(order: Order, payment_id: str, action: Action) -> Payment:
    """The payment, provided that it has not changed since the operator saw it."""
    payment = order.payment(payment_id)
    assert payment is not None, "payments are never deleted"
    require_version(action, payment.version)
    return payment


@asynccontextmanager
async def accepting(
    store: Store,
    rails: Mapping[str, Rail],
    caller: Caller,
    payment_id: str,
    action: Accept,
    only: Credit | None = None,
) -> AsyncIterator[Accepted]:
    """Yields an accept that has been decided and is not yet committed.

    With `only`, it is of that one credit, and not of all that the named transaction brought.
    """
    payment = await store.payment(payment_id)
    require_version(action, payment.version)
    operator_actions.require(payment, "accept")
    if not action.transactions:
        raise Refused("tx_hash", "is required, unless tx_hashes names the transactions")
    snapshot = rows.snapshot_of(payment, await store.db.fetchval("SELECT clock()"))
    rail = rails[payment.message.rail]
    try:
        if only:
            named = [await _transfer_of(rail, snapshot, only)]
        else:
            named = [await rail.look_up(snapshot, each) for each in action.transactions]
        arrived = already_arrived(payment)
        if arrived and not arrived.has_credit_ids:
            arrived = await rail.look_up(snapshot, arrived.tx_hash)
    except SourceUnavailable as error:
        problem = f"the transaction cannot be read now, so nothing was accepted: {error}"
        raise Refusal("unavailable", problem) from None
    async with deciding(store, caller, payment.order_id) as (tx, changes, order):
        payment = as_shown(order, payment_id, action)
        if action.order_version not in (None, order.version):
            raise Refusal("stale", "the order has changed since it was shown", "order_version")
        transfers = [*named, arrived, *other_parts(order, payment)]
        async with locked_claims(tx, [(payment_id, t) for t in transfers if t]) as claims:
            if only and only != (await credits.lock(tx, [only.credit_id]))[only.credit_id]:
                raise Refusal("stale", "the credit has changed since it was shown", "version")
            claims.operator = caller.name
            accept(changes, order, payment, action, named, arrived, claims)
        yield tx, changes, order, payment


async def preview(accept: AbstractAsyncContextManager[Accepted]) -> AcceptPreview:
    """Says what an accept would do, by carrying it out and rolling it back."""
    with suppress(_RollBack):
        async with accept as (_, changes, order, payment):
            raise _RollBack
    return AcceptPreview(
        payment=views.payment_view(payment),
        fulfils_order=order.fulfilled_by == payment.payment_id,
        opens_cases=[case.summary for case in changes.opened],
        closes_payments=[other for other in changes.updated if other != payment.payment_id],
        amount_refunded_minor=payment.transfer.refunded_minor if payment.transfer else None,
    )


async def _transfer_of(rail: Rail, payment: PaymentSnapshot, credit: Credit) -> Transfer:
    """What a ledger holds cannot change. Any other credit may have been refunded since."""
    if credit.ledger is not None:
        return credit.transfer
    transfer = await rail.look_up(payment, credit.tx_hash)
    received = tuple(each for each in transfer.credits if each.credit_id == credit.credit_id)
    return replace(transfer, received=received, surplus=())
