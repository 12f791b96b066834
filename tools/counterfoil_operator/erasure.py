"""Erases one customer in all three services."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from counterfoil_contracts.erasure import ERASED_TEXT, Customer, Erasure, ErasureProgress, Holdings
from counterfoil_operator.client import Api, ApiError, Service, ServiceErrors
from counterfoil_operator.orders import OrderDetails
from counterfoil_operator.search import may_be_an_address

PATH = "/v1/erasures"
WAIT_S = 30.0
_POLL_S = 0.1

KEPT = (
    "Ids, amounts, taxes, hashes, Stellar accounts and memos, who decided what and when, and a"
    " keyed hash of each address."
)
NOT_REACHED = (
    "Kafka's topics until their retention ends, backups, the mail provider and the bounce mailbox,"
    " Stripe, the Stellar ledger, exports already made, and the checkout's and fulfilment's copies."
)


class CustomerRecord(BaseModel):
    """Every name that the customer goes by, and what the three services hold under them."""

    names: Customer
    orders: int
    unfinished_orders: int
    dead_letters: int
    erasures: list[Erasure]


async def find_customer(api: Api, name: str, *, is_order: bool = False) -> CustomerRecord:
    field = "order_ids" if is_order else "addresses" if may_be_an_address(name) else "customer_ids"
    try:
        given = Customer.model_validate({field: [name]})
    except ValidationError:
        raise ApiError("invalid", "That is neither an id nor an email address.") from None
    # Only the receipt sender knows which ids and addresses belong together.
    receipts = await _preview(api, Service.RECEIPTS, given)
    names = Customer.model_validate(receipts.model_dump())
    verifier = await _preview(api, Service.VERIFIER, names)
    ingest = await _preview(api, Service.INGEST, names)
    return CustomerRecord(
        names=names,
        orders=max(verifier.orders, receipts.orders),
        unfinished_orders=verifier.unfinished_orders,
        dead_letters=sum(each.dead_letters for each in (receipts, verifier, ingest)),
        # The receipt sender is told last, so its erasures are those that reached all three.
        erasures=receipts.erasures,
    )


async def erasures_of(api: Api, order: OrderDetails) -> list[Erasure]:
    """They are looked up only for an order that has lost an address or an operator's reason."""
    lost = (it.kind == "erased" or it.detail.get("reason") == ERASED_TEXT for it in order.timeline)
    if Service.RECEIPTS in order.errors or not any(lost):
        return []
    payments = order.history.attempts if order.history else []
    customer_ids = sorted({each.customer_id for each in payments if each.customer_id})
    names = Customer(customer_ids=customer_ids, order_ids=[order.order_id])
    held = await ServiceErrors().catch(Service.RECEIPTS, _preview(api, Service.RECEIPTS, names))
    return held.erasures if held else []


async def _preview(api: Api, service: Service, names: Customer) -> Holdings:
    return await api.query(service, f"{PATH}/preview", Holdings, names.model_dump(), slow=True)


async def erase(api: Api, names: Customer, reason: str, key: str | None) -> bool:
    """Returns whether every service finished in time. One that has not goes on by itself."""
    body = names.model_dump() | {"reason": reason}
    # Once the verifier has it, the receipt sender soon learns of it through Kafka and forgets the
    # addresses. So ingest, which needs them, is told first.
    await api.post(Service.INGEST, PATH, ErasureProgress, body)
    try:
        await api.post(Service.VERIFIER, PATH, ErasureProgress, body)
        await api.post(Service.RECEIPTS, PATH, ErasureProgress, body, key)
    except ApiError as error:
        if error.cause == "repeated":  # The first request with this key reached all three.
            raise
        text = f"The erasure is not complete. {error} It is safe to erase the customer again."
        raise ApiError(error.cause, text, in_doubt=True) from None
    with suppress(TimeoutError, ApiError):
        async with asyncio.timeout(WAIT_S):
            for service in Service:
                while (await api.get(service, PATH, ErasureProgress)).remaining:
                    await asyncio.sleep(_POLL_S)
        return True
    return False
