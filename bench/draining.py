"""Times one backlog from its first submitted message to its last confirmed one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import asyncpg

from bench import traffic
from bench.horizon import Backlog
from bench.lab import Lab, require_equal
from bench.meter import Run
from bench.payments import Payment, require_confirmed, to_confirm
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Client, eventually
from counterfoil_sandbox.process import Server

REPEAT_ONE_IN = 100

Send = Callable[[Client, list[traffic.Record]], Awaitable[None]]


async def over_kafka(
    client: Client, records: list[traffic.Record], topic: Topic = Topic.PAYMENTS_SUBMITTED
) -> None:
    await traffic.publish(client, topic, records)


async def over_http(
    client: Client, records: list[traffic.Record], path: str = "/v1/payments"
) -> None:
    token = {"Authorization": f"Bearer {client.endpoints['tokens']['checkout']}"}
    url = client.endpoints["verifier"] + path
    statuses = await traffic.post_all([url], ((body, token) for _, body in records))
    require_equal(f"messages stored, with {statuses}", statuses[200] + statuses[201], len(records))


ROUTES: dict[str, Send] = {"Kafka": over_kafka, "HTTP": over_http}


async def drain(
    lab: Lab,
    client: Client,
    backlog: Backlog,
    *,
    send: Send = over_kafka,
    table: str = "verifier.payments",
    **servers: Server,
) -> Run:
    """`table` has the contestant's `payment_id` and `state`. `servers` are metered."""
    for payments in (backlog.warm_up, backlog.payments):
        messages = [payment.message for payment in payments]
        records = traffic.records(messages + messages[::REPEAT_ONE_IN])
        wanted = len(to_confirm(payments))
        async with traffic.tail(client, Topic.PAYMENTS_CONFIRMED) as confirmed:
            meter = lab.meter(**servers)
            await asyncio.gather(send(client, records), confirmed.reaches(wanted))
            run = meter.read(max(wanted, 1))
            await _require_states(client, table, payments)
            require_confirmed(payments, await confirmed.everything())
    return run


async def _require_states(client: Client, table: str, payments: Sequence[Payment]) -> None:
    expected = {payment.message["payment_id"]: payment.state for payment in payments}
    pending = sum(payment.state == "confirmation_pending" for payment in payments)
    rows = f"FROM {table} WHERE payment_id = ANY($1::text[])"
    db = await asyncpg.connect(client.endpoints["postgres"])
    try:
        # The last payment to need review may be decided just after the last to be confirmed.
        decided = f"SELECT count(*) {rows} AND state <> 'confirmation_pending'"
        await eventually(
            partial(db.fetchval, decided, list(expected)),
            (len(expected) - pending).__le__,
            what="every landed payment to be decided",
        )
        found = dict(await db.fetch(f"SELECT payment_id, state {rows}", list(expected)))
    finally:
        await db.close()
    require_equal("payment states", found, expected)
