"""A verdict that version 0.1 stored has no credit ids. Its money is still refunded only once."""

import json

import pytest

from tests.verifier.stellar.books import Books
from tests.verifier.stellar.test_refunds import refund, shop  # noqa: F401

pytestmark = pytest.mark.parametrize("kind", ["horizon"])


@pytest.fixture
async def refunded(world, shop, request):  # noqa: F811
    """A payment that brought 10 under version 0.1, and has since been refunded in full."""
    paid, _ = await shop.take("10", asking=request.param)
    verdict = await world.verdict()
    for credit in verdict["transfer"]["received"]:
        del credit["credit_id"], credit["tx_hash"]
    async with world.db.transaction() as tx:
        await tx.execute("SET LOCAL session_replication_role = replica")
        await tx.execute("UPDATE payments SET verdict = $1", json.dumps(verdict))
        await tx.execute("DELETE FROM credits; UPDATE claims SET whole = true")
    await shop.post(refund(shop.sign("10")))
    await world.run(10)
    assert await shop.status() == "succeeded"
    return shop, paid


@pytest.mark.parametrize("refunded", ["10", "12"], indirect=True)
async def test_it_is_not_refunded_again_once_the_history_has_shown_its_credit(world, refunded):
    seller, paid = refunded
    books = Books(world, world.shop)
    await books.request(since_s_ago=60)
    await world.run(5)
    assert await books.credits("credit_id") == [f"{paid.hash}:0"]
    again = seller.sign("10")
    await seller.post(refund(again, "by-payment"), 409)
    await seller.post(refund(again, "by-credit", of={"credit_id": f"{paid.hash}:0"}), 409)


@pytest.mark.parametrize("refunded", ["12"], indirect=True)
async def test_a_mismatch_that_was_refunded_cannot_be_accepted(refunded):
    seller, paid = refunded
    version = (await seller.get("/v1/payments/pay"))["state_version"]
    accept = {"reason": "near enough", "version": version, "tx_hash": paid.hash}
    reply = await seller.api.post("/v1/payments/pay/accept", json=accept)
    assert reply.status_code == 409
    assert "is returned by refund rf, so it cannot pay for an order" in reply.json()["detail"]
