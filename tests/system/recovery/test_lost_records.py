"""Refunds and email events are deleted from Kafka while the receipt sender is stopped.

Lost confirmations are in test_least_privilege.py, where the broker also checks the permissions.
"""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import RecordsToDelete

from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_chassis.kafka.clients import open_admin
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import eventually
from counterfoil_sandbox.stack import Stack
from tests.console.shop import Shop
from tests.support.refunds import refund_message, signed_refund

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def stack(kafka, postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    with Stack(directory, kafka=kafka, postgres=postgres, replicas={"console": 0}) as started:
        yield started


@pytest.fixture
async def shop(stack):
    async with stack.client() as client:
        yield Shop(stack, client, mail=None)


async def delete_records(client, topic):
    """Empties the topic, as its retention would."""
    bootstrap = client.endpoints["kafka"]
    reader = AIOKafkaConsumer(client.topic(topic), bootstrap_servers=bootstrap)
    try:
        await reader.start()
        ends = await reader.end_offsets(list(reader.assignment()))
    finally:
        await close_consumer(reader)
    async with open_admin(KafkaSettings(kafka_bootstrap=bootstrap)) as admin:
        await admin.delete_records({tp: RecordsToDelete(end) for tp, end in ends.items()})
    assert await client.events(topic) == []


@asynccontextmanager
async def losing(shop, topic, count):
    """The block publishes `count` events. They are lost, and must be published again unchanged."""

    async def published():
        return {each["event_id"]: each for each in await shop.client.events(topic)}

    (sender,) = shop.stack.replicas["receipts"]
    await asyncio.to_thread(sender.stop)
    try:
        read = await published()
        yield
        first = await eventually(published, lambda found: len(found) == len(read) + count)
        await delete_records(shop.client, topic)
    finally:
        await asyncio.to_thread(sender.start)
    again = await eventually(published, lambda found: found.keys() >= first.keys() - read.keys())
    assert again == {event_id: first[event_id] for event_id in again}
    cases = (await shop.client.get("receipts", "/v1/cases"))["items"]
    (case,) = (each for each in cases if topic in each["subject"])
    assert (case["kind"], "has been asked" in case["summary"]) == ("records_lost", True)


async def mailed(shop, name, count):
    address = f"buyer.{name}@buyer.example"
    await eventually(lambda: shop.client.emails(address), lambda emails: len(emails) == count)


async def credit_notes(shop, name):
    query = {"payment_id": f"pay-{name}", "credit_notes": "true"}
    found = await shop.client.get("receipts", "/v1/receipts", **query)
    return sum(each["kind"] == "credit_note" for each in found["items"])


async def test_each_lost_refund_gets_its_one_credit_note(shop):
    client, sale = shop.client, await shop.sell("stellar")
    intent = await shop.charge_card()
    card = {"payment_intent_id": intent, "amount_minor": 12_000, "currency": "gbp"}
    message = (await shop.sign("card")).message()
    await client.submit(message | {"stellar": None, "stripe": card | {"livemode": False}})
    await mailed(shop, "stellar", 1)
    await mailed(shop, "card", 1)
    await shop.take_back("card", intent, "refund", amount=1000)
    await mailed(shop, "card", 2)

    async with losing(shop, Topic.PAYMENTS_ADJUSTED, 2):
        await shop.take_back("card", intent, "refund", amount=2000)
        refund = signed_refund(await shop.checkout.wallet("channel"), sale.wallet.address, "1")
        message = refund_message(refund, "refund-1", "pay-stellar", "order-stellar", submit=True)
        await client.call("POST", "verifier", "/v1/refunds", role="checkout", json=message)

    await mailed(shop, "stellar", 2)
    await mailed(shop, "card", 3)
    assert [await credit_notes(shop, name) for name in ("stellar", "card")] == [1, 2]


async def test_a_lost_bounce_still_fails_its_receipt_and_suppresses_the_address(shop):
    for name in ("read", "lost"):
        await shop.sell(name)
        await mailed(shop, name, 1)
    await shop.checkout.bounce("buyer.read@buyer.example")
    await shop.receipt("read", "bounced")

    async with losing(shop, Topic.EMAIL_EVENTS, 1):
        await shop.checkout.bounce("buyer.lost@buyer.example")

    await shop.receipt("lost", "bounced")
    suppressed = (await shop.client.get("receipts", "/v1/suppressions"))["items"]
    assert sorted(each["address"] for each in suppressed) == [
        "buyer.lost@buyer.example",
        "buyer.read@buyer.example",
    ]
