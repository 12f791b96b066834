"""Refunds of money that has paid for no order, and what is then left of it."""

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import USDC
from tests.verifier.stellar.test_refunds import refund, shop  # noqa: F401
from tests.verifier.stellar.test_watched_requests import ask

pytestmark = pytest.mark.parametrize("kind", ["horizon"])


@pytest.fixture
def seller(shop):  # noqa: F811
    return shop


async def in_review(seller):
    return [each["amount"] for each in (await seller.get("/v1/money-in-review"))["items"]]


async def test_what_is_left_of_a_mismatch_is_still_in_review(world, seller):
    await seller.take("15")
    await seller.post(refund(seller.sign("5")))
    assert await in_review(seller) == ["15.0000000"]
    await world.run(10)
    assert await in_review(seller) == ["10.0000000"]


@pytest.mark.parametrize("for_s", [600, 10, 1], ids=["part payment", "too little", "late"])
async def test_a_requests_money_is_refunded_in_parts_through_a_failed_submission(
    world, seller, for_s
):
    await ask(world, for_s=for_s)
    await seller.land(world.buyer.pay(world.shop, "6", USDC, memo="order-1"))
    await world.run(25)
    assert await in_review(seller) == ["6.0000000"]

    ids = {"order_id": "order-1", "payment_id": "pay"}
    world.sim.faults.add(Fault(method="POST", path="/transactions*", status=503))
    await seller.post(refund(seller.sign("4"), of=ids))
    await world.run(40)
    assert await seller.status() == "succeeded"
    assert (await world.cases(), await in_review(seller)) == (["unclaimed_credit"], ["2.0000000"])

    await seller.post(refund(seller.sign("2"), "rest", of=ids))
    await world.run(15)
    assert await seller.status("rest") == "succeeded"
    assert (await world.cases(), await in_review(seller)) == ([], [])


async def test_a_partly_refunded_credit_says_why_it_cannot_be_given(world, seller):
    await ask(world, for_s=10)
    await seller.land(world.buyer.pay(world.shop, "6", USDC, memo="order-1"))
    await world.run(25)
    (credit,) = (await seller.get("/v1/credits"))["items"]
    path = f"/v1/credits/{credit['credit_id']}"
    assert "give" in (await seller.get(path))["actions"]

    await seller.post(refund(seller.sign("4"), of={"order_id": "order-1", "payment_id": "pay"}))
    await world.run(15)
    shown = await seller.get(path)
    assert "give" not in shown["actions"]
    assert "returned by refund rf, so it cannot pay for an order" in shown["what_happens_next"]
