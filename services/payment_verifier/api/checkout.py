"""The routes that a checkout and fulfilment call. An id may hold a slash, hence `:path`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from counterfoil_chassis.http.auth import Checkout, CheckoutOrSupport
from counterfoil_chassis.http.paging import Limit
from counterfoil_chassis.http.problems import not_found
from counterfoil_contracts.adjustments import Adjustments
from counterfoil_contracts.fields import Id, Instant
from counterfoil_contracts.orders import FulfilmentAcknowledged, OrderRevised
from counterfoil_contracts.payment_views import OrderView, PaymentPage, PaymentView, RevisionView
from counterfoil_contracts.payments import PaymentState
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.api import views
from payment_verifier.api.long_poll import LongPolls
from payment_verifier.domain.order import Order
from payment_verifier.store import adjustments, search
from payment_verifier.store.orders import Store
from payment_verifier.workers.intake import Intake

Wait = Annotated[float, Query(ge=0, le=120, description="Seconds to wait for an outcome.")]
AfterVersion = Annotated[
    int, Query(ge=0, description="With `wait`: an outcome up to this `state_version` is old news.")
]


def checkout_routes(store: Store, intake: Intake, long_polls: LongPolls) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["checkout"])

    @router.post("/payments", **route_options(PaymentSubmitted, PaymentView))
    async def submit_payment(_: Checkout, request: Request, wait: Wait = 0) -> Response:
        """Stores the message before replying. A repeat is 200; another use of its id is 409."""
        payment, new = await intake.post(await request.body())
        if wait and payment.state is PaymentState.CONFIRMATION_PENDING:
            await long_polls.for_outcome(payment.payment_id, wait)
            payment = await store.payment(payment.payment_id)
        return stored_reply(views.payment_view(payment), new=new)

    @router.get("/payments")
    async def list_payments(
        _: CheckoutOrSupport,
        state: PaymentState | None = None,
        customer_id: Id | None = None,
        updated_since: Instant | None = None,
        cursor: str | None = None,
        limit: Limit = 100,
    ) -> PaymentPage:
        """Least recently changed first."""
        states = [state] if state else list(PaymentState)
        payments, next_cursor = await search.page(
            store, states, customer_id=customer_id, since=updated_since, cursor=cursor, limit=limit
        )
        return PaymentPage(items=list(map(views.payment_view, payments)), next_cursor=next_cursor)

    @router.get("/payments/{payment_id:path}")
    async def show_payment(
        _: CheckoutOrSupport, payment_id: Id, wait: Wait = 0, after_version: AfterVersion = 0
    ) -> PaymentView:
        """With `wait`, it also waits for a message that is still on its way through Kafka."""
        if wait:
            await long_polls.for_outcome(payment_id, wait, after_version)
        payment = await store.payment(payment_id)
        return views.payment_view(payment, await adjustments.refunded_payment_ids(store, [payment]))

    @router.get("/orders/{order_id:path}")
    async def show_order(
        _: CheckoutOrSupport, order_id: Id, payment_id: Id | None = None
    ) -> OrderView:
        """Name your latest attempt as `payment_id`; without it, `may_pay_again` is never true."""
        order = await store.order(order_id)
        if order is None and payment_id is None:
            raise not_found("order")
        order = order or Order(order_id)
        refunded = await adjustments.refunded_payment_ids(store, order.payments)
        return views.order_view(order, payment_id, store.policy, refunded)

    @router.get("/adjustments")
    async def list_adjustments(_: CheckoutOrSupport, order_id: Id) -> Adjustments:
        """The refunds and disputes of an order's payments."""
        return Adjustments(items=await adjustments.of_orders(store, [order_id]))

    @router.post("/revisions", **route_options(OrderRevised, RevisionView))
    async def revise_order(_: Checkout, request: Request) -> Response:
        """Records that the basket changed while an attempt may be under way."""
        revision, new = await intake.revise(await request.body())
        return stored_reply(views.revision_view(revision), new=new)

    @router.post("/acknowledgements", status_code=204, openapi_extra=_body(FulfilmentAcknowledged))
    async def acknowledge(_: Checkout, request: Request) -> None:
        """Says that fulfilment has taken the work under a key."""
        await intake.acknowledge(await request.body())

    return router


def stored_reply(view: BaseModel, *, new: bool) -> Response:
    return Response(view.model_dump_json(), 201 if new else 200, media_type="application/json")


def route_options(message: type[BaseModel], view: type[BaseModel]) -> dict[str, Any]:
    return {
        "status_code": 201,
        "response_model": view,
        "responses": {200: {"model": view, "description": "A repeat."}},
        "openapi_extra": _body(message),
    }


def _body(message: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that is read by the same code as a Kafka record, and not by FastAPI."""
    schema = message.model_json_schema()
    schema["required"] = ["type", "version", *schema["required"]]
    parts = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(each) for each in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(parts[node["$ref"].rpartition("/")[2]])
        return {key: inlined(value) for key, value in node.items()}

    content = {"application/json": {"schema": inlined(schema)}}
    return {"requestBody": {"required": True, "content": content}}
