"""A way to bring about each kind of case that needs an outage, other settings or a long wait.

Each gives the case while its cause lasts, and mends the cause afterwards. They need the shop of
`test_long_outages.py`, because they restart its services and move their clocks forward.
"""

import asyncio
import subprocess
from contextlib import asynccontextmanager

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from counterfoil_chassis.kafka import relay
from counterfoil_chassis.kafka.aiokafka_internals import client_of
from counterfoil_chassis.kafka.clients import open_admin
from counterfoil_chassis.kafka.protocol import set_topic_configs
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox import programs
from counterfoil_sandbox.simulators.faults import Fault
from payment_verifier.rails.stripe.workers.follow_ups import UNREADABLE_AFTER_S
from payment_verifier.workers.webhooks import LATE_AFTER_S
from receipt_sender.domain.provider_health import FAILING_AFTER_SENDS, FAILING_CASE_AFTER_S
from tests.console import troubles
from tests.support.waiting import eventually


async def skip_time(shop, service, seconds):
    """Moves the service's clock forward, where it goes on running."""
    async with shop.database(service) as db:
        ahead_s = await db.fetchval("SELECT date_part('epoch', clock() - statement_timestamp())")
        await db.execute(
            "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE AS"
            f" $$SELECT statement_timestamp() + interval '{ahead_s + seconds} seconds'$$"
        )


@asynccontextmanager
async def stopped(shop, *services):
    replicas = [shop.stack.replicas[service][0] for service in services]
    await asyncio.gather(*(asyncio.to_thread(each.stop) for each in replicas))
    try:
        yield
    finally:
        await asyncio.gather(*(asyncio.to_thread(each.start) for each in replicas))


async def restart(shop, service):
    await asyncio.to_thread(shop.stack.replicas[service][0].restart)


def _kafka_admin(shop):
    return open_admin(KafkaSettings(kafka_bootstrap=shop.stack.endpoints["kafka"]))


async def _run_postgres_tool(shop, program, *arguments):
    command = [programs.postgres_bin() / program, f"--dbname={shop.stack.endpoints['postgres']}"]
    await asyncio.to_thread(subprocess.run, [*command, *arguments], check=True)


@asynccontextmanager
async def webhook_undelivered(shop):
    async def tried():
        waiting = await shop.client.get("verifier", "/v1/overview/webhook-deliveries")
        return waiting["items"]

    shop.fulfilment.status = 500
    try:
        await shop.sell("untold")
        await eventually(tried)
        await skip_time(shop, "verifier", LATE_AFTER_S)
        yield await shop.case("webhook_undelivered")
    finally:
        shop.fulfilment.status = 200


@asynccontextmanager
async def mailbox_failing(shop):
    """Nothing listens on this shop's IMAP port, so the cause is never mended."""
    yield await shop.case("mailbox_failing", service="ingest")


@asynccontextmanager
async def stripe_key_refused(shop):
    intent = await shop.charge_card()
    async with shop.fault("stripe", path="/v1/*", status=401):
        await troubles.submit_card(shop, "keyless", intent)
        yield await shop.case("stripe_key_refused")


@asynccontextmanager
async def stripe_sweep_failing(shop):
    async with shop.fault("stripe", path="/v1/events", status=500):
        yield await shop.case("stripe_sweep_failing")


@asynccontextmanager
async def stripe_item_unreadable(shop):
    page = {"data": [{"id": "evt_odd", "created": "noon"}], "has_more": False}
    async with shop.fault("stripe", path="/v1/events", status=200, body=page):
        yield await shop.case("stripe_item_unreadable")


@asynccontextmanager
async def renewal_without_customer(shop):
    async def create(resource, **fields):
        headers = {"Authorization": f"Bearer {shop.stack.endpoints['stripe_key']}"}
        made = await shop.client.call(
            "POST", "stripe", f"/v1/{resource}", data=fields, headers=headers
        )
        return made["id"]

    price = await create("prices", unit_amount=900, currency="gbp")
    terms = {"items[0][price]": price, "default_payment_method": "pm_card_visa"}
    subscription = await create("subscriptions", customer=await create("customers"), **terms)
    await shop.client.call("POST", "stripe", f"/_sim/subscriptions/{subscription}/renew", json={})
    yield await shop.case("renewal_without_customer")


@asynccontextmanager
async def adjustment_unreadable(shop):
    async def tried():
        return "/v1/refunds" in str(await shop.client.call("GET", "stripe", "/_sim/requests"))

    await troubles.submit_card(shop, "murky", intent := await shop.charge_card())
    await shop.payment("murky", "confirmed")
    await shop.client.call("DELETE", "stripe", "/_sim/requests")
    async with shop.fault("stripe", path="/v1/refunds", status=500):
        refund = {"action": "refund"}
        await shop.client.call("POST", "stripe", f"/_sim/intents/{intent}", json=refund)
        await eventually(tried)
        await skip_time(shop, "verifier", UNREADABLE_AFTER_S)
        yield await shop.case("adjustment_unreadable")


@asynccontextmanager
async def history_gap(shop):
    """Horizon prunes a ledger that paid the shop while the verifier is stopped."""

    async def given_up():
        return (await shop.client.get("verifier", "/v1/cases", kind="history_gap"))["items"]

    async with stopped(shop, "verifier"):
        for name in ("pruned", "kept"):
            await shop.checkout.land((await shop.sign(name)).envelope)
        latest = (await shop.client.call("GET", "horizon", "/"))["history_latest_ledger"]
        pruned = {"nodes": [{"oldest_ledger": latest}]}
        await shop.client.call("POST", "horizon", "/_sim/settings", json=pruned)
    try:
        # The verifier goes on asking for half a minute, by a clock that a test cannot move.
        await eventually(given_up)
        yield await shop.case("history_gap")
    finally:
        await shop.client.call("POST", "horizon", "/_sim/settings", json={"nodes": [{}]})


@asynccontextmanager
async def records_lost(shop):
    """Kafka deletes a payment's message while the verifier is stopped."""
    topic = shop.client.topic(Topic.PAYMENTS_SUBMITTED)
    async with stopped(shop, "verifier"), _kafka_admin(shop) as admin:
        sent = await shop.client.producer.send_and_wait(topic, b"{}")
        place = TopicPartition(topic, sent.partition)
        await admin.delete_records({place: RecordsToDelete(sent.offset + 1)})
    yield await shop.case("records_lost")


@asynccontextmanager
async def topic_unwritable(shop):
    """The topic takes no message of more than one byte."""

    async def limit_size(limit):
        async with _kafka_admin(shop) as admin:
            topic = shop.client.topic(Topic.PAYMENTS_CONFIRMED)
            await set_topic_configs(client_of(admin), topic, {"max.message.bytes": str(limit)})

    await limit_size(1)
    try:
        await shop.sell("unpublished")
        await shop.payment("unpublished", "confirmed")
        async with shop.database("verifier") as db:
            await eventually(lambda: db.fetch("SELECT FROM blocked_topics"))
        await skip_time(shop, "verifier", relay.CASE_AFTER_S)
        yield await shop.case("topic_unwritable")
    finally:
        await limit_size(1_000_000)


@asynccontextmanager
async def provider_failing(shop):
    async def failing():
        overview = await shop.client.get("receipts", "/v1/overview")
        return overview["provider"]["health"] == "failing"

    shop.mail.faults.add(Fault(method="POST", path=shop.mail.send_path, status=503, times=None))
    try:
        for number in range(FAILING_AFTER_SENDS + 3):
            await shop.sell(f"waiting-{number}")
        await eventually(failing)
        await skip_time(shop, "receipts", FAILING_CASE_AFTER_S)
        # The case opens at a trial send, which needs a receipt that is still queued.
        await shop.sell("waiting-last")
        yield await shop.case("provider_failing", service="receipts")
    finally:
        shop.mail.faults.clear()


async def lose_a_send(shop, name):
    """Sends a receipt, and then puts back the receipts' schema as it was before the sale."""
    dump = shop.stack.directory / f"{name}.dump"
    backup = ("--format=custom", "--schema=receipts", f"--file={dump}")
    await _run_postgres_tool(shop, "pg_dump", *backup)
    await shop.sell(name)
    await shop.receipt(name, "recipient_accepted")
    async with stopped(shop, "receipts"):
        await _run_postgres_tool(shop, "pg_restore", "--clean", "--single-transaction", dump)


@asynccontextmanager
async def restore_undeclared(shop):
    await lose_a_send(shop, "forgotten")
    yield await shop.case("restore_undeclared", service="receipts")


@asynccontextmanager
async def records_forgotten(shop):
    """The restore of `restore_undeclared` opens this case too, which saves making another."""
    if not (await shop.client.get("receipts", "/v1/cases", kind="records_forgotten"))["items"]:
        await lose_a_send(shop, "forgotten-too")
    yield await shop.case("records_forgotten", service="receipts")
    async with stopped(shop, "verifier", "receipts", "ingest"):
        restored = await asyncio.to_thread(shop.stack.command, "restore", "--yes")
        assert (restored.returncode, restored.stderr) == (0, "")
