"""Erasure and pruning on the real stack. Every table is searched for planted words."""

import asyncio
import json
import re
import socket
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient

from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox import postgres as databases
from counterfoil_sandbox.checkout import SHOP
from counterfoil_sandbox.stack import SERVICES
from tests.cli.operator.shell import Shell
from tests.console.shop import open_shop
from tests.receipts.mail.rendered import SELLER
from tests.support.compressed import expanded
from tests.support.waiting import eventually
from tests.system.recovery.test_recovery import run

# Each planted word starts with `Zq`.
PLANTED = re.compile(
    r"Zq(?:name|desc|key|street|item|label|revis|unusa|amend|reason|stripe|field|dismis|letter)[a-z]*"
    r"|buyer\.ada\w*@buyer\.example",
    re.IGNORECASE,
)
ADDRESS = "buyer.ada@buyer.example"
SETTINGS = {name.upper(): value for name, value in SELLER.items()} | {
    "FULFILMENT_WEBHOOK_SECRET": "whsec_" + "c2VjcmV0" * 4,
    "STRIPE_UNCLAIMED_AFTER_S": "0.5",
}


@pytest.fixture
async def shop(tmp_path, kafka, postgres):
    """Its fulfilment webhook refuses connections, so confirmations stay queued."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/paid"
        settings = SETTINGS | {"FULFILMENT_WEBHOOK_URL": url}
        async with open_shop(tmp_path, kafka, postgres, {"console": 0}, **settings) as opened:
            yield opened


@pytest.fixture
def shell(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    endpoints = shop.stack.endpoints
    urls = {f"{name.upper()}_URL": endpoints[name] for name in SERVICES}
    return Shell(urls | {"TOKEN": endpoints["token"], "LOOKUP_TIMEOUT_S": "20"})


async def tables(shop):
    """Every row of every table, as text."""
    async with shop.database("verifier") as db:
        await db.execute("SET bytea_output = escape")
        names = await db.fetch(
            "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = ANY($1)",
            SERVICES,
        )
        rows = "SELECT coalesce(string_agg(t::text, E'\\n' ORDER BY t::text), '') FROM {} t"
        return {
            name: await db.fetchval(rows.format(name)) + await expanded(db, name)
            for (name,) in names
        }


async def planted(shop):
    """The planted words that each table holds."""
    found = {name: set(PLANTED.findall(text)) for name, text in (await tables(shop)).items()}
    return {name: words for name, words in found.items() if words}


async def sql(shop, query):
    async with shop.database("verifier") as db:
        return [tuple(row) for row in await db.fetch(query)]


async def books(shop):
    return [
        await sql(shop, f"SELECT {columns} ORDER BY 1")
        for columns in (
            "payment_id, state, version, updated_at, reference FROM payments",
            "credit_id, amount, payment_id FROM credits WHERE payment_id IS NOT NULL",
            "tx_hash, payment_id FROM claims",
            "event_id FROM deliveries",
        )
    ]


async def trade(shop, shell):
    """Ada buys, writes in, is refunded and sends bad messages. Returns her first message."""
    client = shop.client
    sale = await shop.sign("ada")
    await client.put_recipient("cus-ada", ADDRESS, name="Zqname Lovelace")
    await shop.checkout.land(sale.envelope)
    message = sale.message(
        description="For Zqdescription",
        metadata={"Zqkeyed": "12 Zqstreet Road"},
        items=[{"name": "Engraved for Zqitem", "quantity": 1, "unit_amount": "12.50"}],
    )
    message["stellar"]["expected"][0]["label"] = 'The "Zqlabel" \\ fund'
    await client.submit(message)
    await shop.receipt("ada", "recipient_accepted")
    revision = {"type": "order.revised", "version": 1, "order_id": "order-ada", "revision_id": "r"}
    revision |= {"payment_id": "pay-ada", "amount": "9", "asset": "GBP"}
    await client.publish(revision | {"description": "Zqrevision"}, topic=Topic.ORDERS_REVISED)
    refund = {
        "type": "refund.submitted",
        "version": 1,
        "refund_id": "b",
        "payment_id": "pay-ada",
    }
    refund |= {"order_id": "order-ada", "submitted_at": message["submitted_at"]}
    leg = message["stellar"]["expected"][0] | {"destination": sale.wallet.address, "amount": "1"}
    terms = {"network": message["stellar"]["network"], "tx_hash": "ab" * 32, "expected": [leg]}
    refund |= {"description": "Zqdescribed", "stellar": terms | {"payer": SHOP}}
    await client.call("POST", "verifier", "/v1/refunds", json=refund)

    # A card payment whose receipt has to be amended, and then earns a credit note.
    intent = await shop.charge_card()
    card = {"payment_intent_id": intent, "amount_minor": 12_000, "currency": "gbp"}
    ids = {"payment_id": "pay-card", "order_id": "order-card", "stellar": None}
    text = {"metadata": {"Zqunusable": ["a list"]}, "items": []}
    await client.publish(message | ids | text | {"stripe": card | {"livemode": False}})
    await shop.case("receipt_details_unusable", "card", "receipts")
    (waiting,) = await client.receipts("pay-card")
    items = [{"name": "Zqamended", "quantity": 1, "unit_amount": "120"}]
    amendment = {"reason": "Zqreason rang", "version": waiting["version"], "items": items}
    path = f"/v1/receipts/{waiting['receipt_key']}/amend"
    await client.call("POST", "receipts", path, json=amendment)
    await shop.take_back("card", intent, "refund")
    await eventually(lambda: shop.emails_for("ada") == 3)

    # Money that no order names, and two refused messages: one by her id, one by her address.
    stray = {"confirm": True, "metadata": {"customer": "cus-ada", "for": "Zqstripe"}}
    (stray,) = (await client.call("POST", "stripe", "/_sim/intents", json=stray))["ids"]
    await shop.case("unclaimed_success", subject=stray)
    bad = message | {"payment_id": "pay-bad", "order_id": "order-bad"}
    bad["stellar"] = bad["stellar"] | {"Zqfield": 1}
    await shop.dead_letter(Topic.PAYMENTS_SUBMITTED, json.dumps(bad).encode())
    case = await shop.case("payment_refused", "bad")
    await shell.run(
        f"cases dismiss verifier/{case['id']} --if-version {case['version']} --reason Zqdismissal"
    )
    cut_short = f'{{"customer_id": "{ADDRESS.upper()}", "description": "Zqletter'
    await shop.dead_letter(Topic.PAYMENTS_SUBMITTED, cut_short.encode())

    await shop.sell("bob", description="Kept for Bob")
    await shop.receipt("bob", "recipient_accepted")
    await shop.dead_letter(Topic.PAYMENTS_SUBMITTED, b'{"customer_id": "cus-ada2", "a": "Bob2"}')
    await eventually(lambda: holds(shop, "Zqrevision"))
    return message


async def holds(shop, word):
    return any(word in words for words in (await planted(shop)).values())


async def is_clean(shop):
    return not await planted(shop)


@pytest.mark.slow
async def test_one_command_erases_every_planted_word_and_keeps_the_books(shop, shell):
    message = await trade(shop, shell)
    before, kept = await planted(shop), await books(shop)
    assert before.keys() >= {
        *(f"verifier.{name}" for name in ("payments", "orders", "deliveries", "refusals")),
        *(f"verifier.{name}" for name in ("cases", "evidence", "dead_letters", "refunds")),
        *(f"receipts.{name}" for name in ("recipients", "attempts", "snapshots", "pdf_parties")),
        *("receipts.evidence", "receipts.cases", "ingest.events"),
    }
    refused = await shell.run(f"erase {ADDRESS} --reason 'Ticket 7'", exits=2)
    assert "cus-ada" in refused.output and await planted(shop) == before

    done = await shell.run(f"erase {ADDRESS} --reason 'Ticket 7' --yes")
    said = " ".join(done.output.split())
    assert "Erased in all three services" in said and "backups" in said
    assert await planted(shop) == {}
    assert await books(shop) == kept
    everything = "".join((await tables(shop)).values())
    assert all(text in everything for text in ("Kept for Bob", "Bob2", "buyer.bob@"))

    repeat = await shop.client.submit(message)
    assert (repeat["state"], repeat["description"]) == ("confirmed", None)
    await shell.run("redeliver order-ada --reason Again --if-version", await version(shop))
    export = (await shell.run("export --since 2020-01-01")).stdout
    assert "pay-ada" in export and not PLANTED.search(export)
    assert (await planted(shop), await books(shop)) == ({}, kept)

    async def confirmations():
        events = await shop.client.events(Topic.PAYMENTS_CONFIRMED)
        return (found := [e for e in events if e["payment_id"] == "pay-ada"])[1:] and found

    first, again = await eventually(confirmations)
    assert (again["event_id"], again["expected_total"]) == (first["event_id"], "12.5000000")
    assert not PLANTED.search(json.dumps([again, await shop.client.events(Topic.CUSTOMERS_ERASED)]))
    logs = "".join(path.read_text() for path in Path(shop.stack.logs).glob("*.log"))
    assert '"event":"erase"' in logs and not PLANTED.search(logs)


async def version(shop):
    return str((await shop.client.get("verifier", "/v1/order-history/order-ada"))["version"])


async def each_replica(shop, action):
    replicas = shop.stack.every_replica
    await asyncio.gather(*(asyncio.to_thread(getattr(each, action)) for each in replicas))


async def replay(shop, *command):
    """Has the stopped services read every topic from its start, and waits until they have."""
    done = await asyncio.to_thread(shop.stack.command, *command)
    assert done.returncode == 0, done.stderr
    await each_replica(shop, "start")

    await eventually(partial(caught_up, shop.stack.endpoints))


async def caught_up(endpoints):
    """Whether every group of ours has committed the end of each of its partitions."""
    admin = AIOKafkaAdminClient(bootstrap_servers=endpoints["kafka"])
    reader = AIOKafkaConsumer(bootstrap_servers=endpoints["kafka"])
    await asyncio.gather(admin.start(), reader.start())
    try:
        committed = []
        for group, *_ in await admin.list_consumer_groups():
            if group.startswith(endpoints["topic_prefix"]):
                committed += (await admin.list_consumer_group_offsets(group)).items()
        ends = await reader.end_offsets(list({partition for partition, _ in committed}))
        return committed and all(at.offset == ends[partition] for partition, at in committed)
    finally:
        await asyncio.gather(admin.close(), close_consumer(reader))


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("backup_from", ["before the erasure", "before the orders"])
async def test_an_erasure_survives_a_restore_and_a_replay(shop, shell, backup_from):
    url, dump = shop.stack.endpoints["postgres"], shop.stack.directory / "counterfoil.dump"
    back_up = ("pg_dump", "--format=custom", f"--file={dump}", url)
    await asyncio.to_thread(run, *back_up)
    await trade(shop, shell)
    if backup_from == "before the erasure":
        await asyncio.to_thread(run, *back_up)
    await shell.run("erase cus-ada --reason 'Ticket 7' --yes")
    later = {"description": "A later order", "submitted_at": datetime.now(UTC).isoformat()}
    await shop.sell("later", customer_id="cus-ada", address=None, **later)
    await shop.payment("later", "confirmed")

    async def published():
        outboxes = " UNION ALL ".join(f"SELECT 1 FROM {name}.outbox" for name in SERVICES)
        return not await sql(shop, outboxes)

    await eventually(published)
    await each_replica(shop, "stop")
    server, _, name = url.rpartition("/")
    databases.drop_database(f"{server}/postgres", name)
    databases.create_database(f"{server}/postgres", name)
    databases.create_roles(url, {})
    run("pg_restore", "--clean", "--if-exists", "--single-transaction", f"--dbname={url}", dump)
    assert await is_clean(shop) == (backup_from == "before the orders")
    await replay(shop, "restore", "--reason", "Drill", "--yes")

    for name in ("ada", "card", "later"):
        payment = await shop.payment(name, "confirmed")
    assert payment["description"] == "A later order"
    await eventually(lambda: shop.client.receipts("pay-card"))
    await eventually(lambda: is_clean(shop), 30)
    events = await shop.client.events(Topic.PAYMENTS_CONFIRMED)
    hers = [event for event in events if event["payment_id"] == "pay-ada"]
    assert len({event["event_id"] for event in hers}) == 1
    assert not PLANTED.search(json.dumps(hers[1:]))
    assert await sql(shop, "SELECT 1 FROM dead_letters WHERE cause = 'conflict'") == []
    assert shop.emails_for("ada") == 3


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_replay_after_pruning_confirms_submits_and_mails_nothing_twice(shop, shell):
    await trade(shop, shell)
    ours = (await shop.sign("ours")).message()
    ours["stellar"]["submit"] = True
    await shop.client.publish(ours)
    await shop.receipt("ours", "recipient_accepted")
    stray = await shop.case("unclaimed_success")
    why = f"--if-version {stray['version']} --reason Known"
    await shell.run(f"cases dismiss verifier/{stray['id']} {why}")
    for letter in (await shop.client.get("verifier", "/v1/dead-letters"))["items"]:
        why = f"--if-version {letter['version']} --reason Junk"
        await shell.run(f"dead-letters discard verifier/{letter['id']} {why}")

    prunable = {
        "provider events": "receipts.events WHERE received_at",
        "their evidence": "receipts.evidence WHERE kind = 'event' AND at",
        "Stripe's events": "stripe_events WHERE claimed AND received_at",
        "letters' bytes": "dead_letters WHERE value IS NOT NULL AND received_at",
        "webhooks": "ingest.events WHERE received_at",
    }

    async def left(when="< now()"):
        """By default, of the rows from before the services' clock was moved."""
        queries = {name: f"SELECT FROM {rows} {when}" for name, rows in prunable.items()}
        return {name for name, query in queries.items() if await sql(shop, query)}

    async def outside():
        posts = 0
        for simulator in ("horizon", "stripe"):
            routes = (await shop.client.get(simulator, "/_sim/requests"))["by_route"]
            posts += sum(count for route, count in routes.items() if route.startswith("POST"))
        topics = (Topic.PAYMENTS_CONFIRMED, Topic.PAYMENTS_STATUS, Topic.PAYMENTS_ADJUSTED)
        events = [len(await shop.client.events(topic)) for topic in topics]
        return posts, events, len(shop.mail.journal), await books(shop)

    assert await left() == prunable.keys()
    before = await outside()
    assert before[0] > 0
    await each_replica(shop, "stop")
    for schema in SERVICES:
        await sql(
            shop,
            f"CREATE OR REPLACE FUNCTION {schema}.clock() RETURNS timestamptz LANGUAGE sql STABLE"
            " AS $$SELECT statement_timestamp() + interval '401 days'$$",
        )
    await each_replica(shop, "start")

    async def pruned():
        return not await left()

    with suppress(TimeoutError):
        await eventually(pruned, 150)
    assert await left() == set()
    await each_replica(shop, "stop")
    await replay(shop, "rewind")

    async def events_are_handled():
        due = "SELECT FROM stripe_events WHERE due_at IS NOT NULL AND claimed"
        due += " UNION ALL SELECT FROM receipts.events WHERE due_at IS NOT NULL"
        read_again = {"provider events", "Stripe's events"} <= await left("> now()")
        return read_again and not await sql(shop, due + " UNION ALL SELECT FROM stripe_follow_ups")

    await eventually(events_are_handled)
    assert await outside() == before
    reopened = "SELECT kind FROM cases WHERE closed_at IS NULL AND kind ~ 'refused|success'"
    assert await sql(shop, reopened) == []
    assert await sql(shop, "SELECT value FROM dead_letters WHERE state = 'open'") == []
