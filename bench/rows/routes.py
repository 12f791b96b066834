"""The verifier by each way in and each source, at a usual size and a large one."""

from datetime import UTC, datetime
from random import Random

from bench.draining import Send, drain, over_http, over_kafka
from bench.horizon import LATENCY_S, WARM_UP, Backlog, Horizon, open_horizon
from bench.lab import Lab
from bench.payments import HUNDRED_OPERATIONS, Payment
from bench.results import Sheet
from counterfoil_sandbox.client import Client

KAFKA_SIZES = (1_000, 20_000)
SIZES = (500, 5_000)
LARGE_TRANSACTIONS = (20, 200)
CARDS = (200, 2_000)
PRICES = {"gbp": (1250, "12.50"), "usd": (4999, "49.99"), "jpy": (3000, "3000")}


async def measure(lab: Lab, sheet: Sheet) -> None:
    async def route(
        name: str, horizon: Horizon, backlogs: list[Backlog], send: Send = over_kafka, **more: str
    ) -> None:
        async with lab.stack("verifier", horizon_url=horizon.url, **more) as (stack, client):
            servers = {"verifier": stack.replicas["verifier"][0], "simulator": horizon.server}
            for backlog in backlogs:
                run = await drain(lab, client, backlog, send=send, **servers)
                sheet.add(f"{name}, {len(backlog.payments):,}", run)

    async with open_horizon(lab) as horizon:
        backlogs = await horizon.land([*map(lab.sized, KAFKA_SIZES + SIZES)])
        await route("Kafka and Horizon", horizon, backlogs[:2])
        await route("HTTP and Horizon", horizon, backlogs[2:], over_http)
        rpc_only = {"STELLAR_HORIZON_URL": "", "STELLAR_RPC_URL": f"{horizon.url}/rpc"}
        await route("Kafka and RPC", horizon, backlogs[2:], **rpc_only)
        await horizon.control("POST", "faults", latency_seconds=LATENCY_S)
        await route("Kafka and Horizon 50 ms away", horizon, backlogs[2:])
    async with open_horizon(lab) as horizon:
        backlogs = await horizon.land([*map(lab.sized, LARGE_TRANSACTIONS)], HUNDRED_OPERATIONS)
        await route("Transactions of 100 operations", horizon, backlogs)
    await _cards(lab, sheet)


async def _cards(lab: Lab, sheet: Sheet) -> None:
    rng = Random(1)
    # The default of 20 a second keeps inside Stripe's own limit, and would be all that we measured.
    async with lab.stack("verifier", STRIPE_REQUESTS_PER_SECOND="10000") as (stack, client):
        servers = {"verifier": stack.replicas["verifier"][0], "simulator": stack.servers["stripe"]}
        for count in map(lab.sized, CARDS):
            backlog = Backlog(await _paid(client, WARM_UP, rng), await _paid(client, count, rng))
            sheet.add(f"Kafka and Stripe, {count:,}", await drain(lab, client, backlog, **servers))


async def _paid(client: Client, count: int, rng: Random) -> list[Payment]:
    payments = []
    for currency, (minor, amount) in PRICES.items():
        wanted = {"count": count // 3 + 1, "amount": minor, "currency": currency, "confirm": True}
        for intent in (await client.call("POST", "stripe", "/_sim/intents", json=wanted))["ids"]:
            card = {"amount_minor": minor, "currency": currency, "livemode": False}
            message = {
                "type": "payment.submitted",
                "version": 1,
                "payment_id": f"pay-{intent}",
                "order_id": f"order-{intent}",
                "submitted_at": datetime.now(UTC).isoformat(),
                "stripe": {"payment_intent_id": intent, **card},
            }
            payments.append(Payment(message, None, intent, "", "confirmed", [amount]))
    return rng.sample(payments, count)
