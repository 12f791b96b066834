"""The routes for finding receipts and acting on them."""

from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.auth import Checkout, CheckoutOrSupport, Operator
from counterfoil_chassis.http.paging import Cursor, Limit
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.receipt_views import (
    ReceiptAction,
    ReceiptPage,
    ReceiptView,
)
from counterfoil_contracts.receipts import ReceiptState
from counterfoil_contracts.review_views import Action, Caller
from receipt_sender.api.views import Views
from receipt_sender.domain import operator_actions, wording
from receipt_sender.domain.credit_notes import reason_to_withdraw
from receipt_sender.domain.receipt import ERASED, Receipt
from receipt_sender.domain.recipient import HashedRecipient
from receipt_sender.store import decisions, documents, receipts, search, suppressions

FindRecipients = Callable[[Collection[str]], Awaitable[dict[str, HashedRecipient | str]]]
Term = Annotated[str | None, Query(max_length=300)]


class Settlement(Action):
    outcome: Literal["sent", "not_sent"]


def receipt_routes(db: Database, views: Views, find_recipients: FindRecipients) -> APIRouter:
    router = APIRouter(prefix="/v1/receipts", tags=["receipts"])

    @router.get("")
    async def find_receipts(
        caller: CheckoutOrSupport,
        payment_id: Term = None,
        order_id: Term = None,
        customer_id: Term = None,
        provider_message_id: Term = None,
        state: ReceiptState | None = None,
        credit_notes: Annotated[
            bool, Query(description="With a payment, order or customer: list these too.")
        ] = False,
        cursor: Cursor = 0,
        limit: Limit = 50,
    ) -> ReceiptPage:
        """By exactly one of the five filters. Newest first."""
        terms = {
            "payment_id": payment_id,
            "order_id": order_id,
            "customer_id": customer_id,
            # A mail header shows it in angle brackets.
            "provider_message_id": provider_message_id and provider_message_id.strip().strip("<>"),
            "state": state,
        }
        given = [(name, term.strip()) for name, term in terms.items() if term is not None]
        if len(given) != 1:
            raise Refusal("invalid", f"give exactly one of {', '.join(terms)}")
        name, term = given[0]
        rows = await search.find(db, name, term, cursor, limit + 1, credit_notes=credit_notes)
        return ReceiptPage(
            items=await views.receipts(caller, [row["receipt_key"] for row in rows[:limit]]),
            next_cursor=str(rows[limit - 1]["position"]) if rows[limit:] else None,
        )

    @router.get("/{receipt_key}")
    async def show_receipt(caller: CheckoutOrSupport, receipt_key: str) -> ReceiptView:
        if not (found := await views.receipts(caller, [receipt_key])):
            raise not_found("receipt")
        return found[0]

    async def update(
        caller: Caller, key: str, change: Callable[[Receipt], None], *, is_decision: bool = True
    ) -> ReceiptView:
        async with db.transaction() as tx, receipts.for_update(tx, [key]) as locked:
            if key not in locked:
                raise not_found("receipt")
            change(locked[key])
            if is_decision:
                decisions.publish(tx, locked[key])
        return await show_receipt(caller, key)

    async def why_resending_is_futile(key: str) -> str | None:
        if not (document := (await documents.read(db, [key])).get(key)):
            raise not_found("receipt")
        if cause := reason_to_withdraw(document):
            return wording.explain(cause)
        [to] = (await find_recipients([document.payment.customer_id or ""])).values()
        if to == ERASED:
            return wording.explain(ERASED)
        if not isinstance(to, str) and await suppressions.active_among(db, [to.address_hash]):
            return "the address is still suppressed; lift the suppression or change the address"
        return None

    @router.post("/{receipt_key}/resend")
    async def resend(caller: Operator, receipt_key: str, action: Action) -> ReceiptView:
        """Queues a new attempt, to the customer's present address. Refused if none could go out."""
        obstacle = await why_resending_is_futile(receipt_key)

        def change(receipt: Receipt) -> None:
            require_allowed(receipt, "resend", action)
            if obstacle:
                raise Refusal("conflict", f"nothing would be sent, because {obstacle}")
            operator_actions.resend(receipt, caller.name, action.reason)

        return await update(caller, receipt_key, change)

    @router.post("/{receipt_key}/settle")
    async def settle(caller: Operator, receipt_key: str, action: Settlement) -> ReceiptView:
        """Decides an unknown send. `not_sent` sends the receipt again."""

        def change(receipt: Receipt) -> None:
            require_allowed(receipt, "settle", action)
            operator_actions.settle(receipt, caller.name, action.reason, action.outcome)

        return await update(caller, receipt_key, change)

    @router.post("/{receipt_key}/cancel")
    async def cancel(caller: Operator, receipt_key: str, action: Action) -> ReceiptView:
        """Gives up a receipt that is waiting or was refused. It can still be resent."""

        def change(receipt: Receipt) -> None:
            require_allowed(receipt, "cancel", action)
            operator_actions.cancel(receipt, caller.name, action.reason)

        return await update(caller, receipt_key, change)

    @router.post("/{receipt_key}/inbox-visible")
    async def confirm_inbox(caller: Checkout, receipt_key: str) -> ReceiptView:
        """Records that the customer has the receipt. Nothing else can set this state."""

        def change(receipt: Receipt) -> None:
            if not operator_actions.confirm_inbox(receipt, caller.name):
                raise Refusal("conflict", "this receipt has not been sent")

        return await update(caller, receipt_key, change, is_decision=False)

    return router


def require_allowed(receipt: Receipt, name: ReceiptAction, action: Action) -> None:
    require_version(action, receipt.version)
    if name not in receipt.actions:
        state = "being sent" if receipt.being_sent else receipt.state
        allowed = " or ".join(receipt.actions) or "wait"
        raise Refusal("conflict", f"cannot {name} a receipt that is {state}; you can {allowed}")
