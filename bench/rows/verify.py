"""A backlog through the verifier, by Kafka, by HTTP and with two replicas, and through DBOS."""

from functools import partial
from typing import NamedTuple

import asyncpg

from bench import traffic
from bench.baselines.process import consumers
from bench.draining import Send, drain, over_http, over_kafka
from bench.horizon import Backlog, Horizon, open_horizon
from bench.lab import Lab, replicas_of
from bench.meter import Run
from bench.payments import SHOP
from bench.results import Sheet
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Client

PAYMENTS = 10_000
TUNING_PAYMENTS = 1_000
# DBOS is at its steady rate within a second, and all 10,000 would take it over half a minute.
DBOS_PAYMENTS = 3_000
VERIFIER, BY_HTTP = "Verifier", "Verifier, with payments posted by HTTP"
TWO_REPLICAS = "Verifier, 2 replicas"
WATCHING = "Verifier, also watching the shop's account"


class Tuning(NamedTuple):
    intake: str
    processes: int
    concurrency: int

    def __str__(self) -> str:
        return f"DBOS, {self.intake} intake, {self.processes} x {self.concurrency} workflows"


TUNINGS = (
    Tuning("queue", 2, 200),
    Tuning("direct", 1, 64),
    Tuning("direct", 2, 16),
    Tuning("direct", 2, 64),
    Tuning("direct", 2, 256),
)


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with open_horizon(lab) as horizon:
        sizes = TUNING_PAYMENTS, DBOS_PAYMENTS, PAYMENTS
        small, theirs, backlog = await horizon.land([*map(lab.sized, sizes)])
        best = await sheet.fastest(TUNINGS, partial(dbos, lab, horizon, small))
        for _ in range(lab.runs):
            sheet.add(VERIFIER, await verifier(lab, horizon, backlog))
            sheet.add(str(best), await dbos(lab, horizon, theirs, best))
            sheet.add(BY_HTTP, await verifier(lab, horizon, backlog, send=over_http))
            with sheet.noting_failure():
                sheet.add(TWO_REPLICAS, await verifier(lab, horizon, backlog, replicas=2))
    sheet.figures["verify_vs_dbos"] = sheet.median(VERIFIER) / sheet.median(str(best))
    sheet.figures["http_vs_kafka"] = sheet.median(BY_HTTP) / sheet.median(VERIFIER)
    sheet.add(WATCHING, await _watching(lab))


async def verifier(
    lab: Lab, horizon: Horizon, backlog: Backlog, *, send: Send = over_kafka, replicas: int = 1
) -> Run:
    async with lab.stack("verifier", replicas=replicas, horizon_url=horizon.url) as (stack, client):
        await lab.replicas_share(client, "verifier", Topic.PAYMENTS_SUBMITTED, replicas)
        servers = replicas_of(stack, "verifier")
        return await drain(lab, client, backlog, send=send, **servers, simulator=horizon.server)


async def _watching(lab: Lab) -> Run:
    """The verifier is paused while the payments land, so reading the account is timed too."""
    async with (
        open_horizon(lab) as horizon,
        lab.stack("verifier", horizon_url=horizon.url, STELLAR_ACCOUNTS=SHOP) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        [replica] = stack.replicas["verifier"]
        begun = partial(db.fetchval, "SELECT count(read_to) FROM verifier.watched_accounts")
        await traffic.count_reaches(begun, 1, "watched accounts")
        await lab.replicas_share(client, "verifier", Topic.PAYMENTS_SUBMITTED, 1)

        async def resume_and_send(client: Client, records: list[traffic.Record]) -> None:
            if records:
                replica.resume()
                await over_kafka(client, records)

        replica.pause()
        [landed] = await horizon.land([lab.sized(PAYMENTS)])
        backlog = Backlog([], landed.warm_up + landed.payments)
        servers = {"verifier": replica, "simulator": horizon.server}
        return await drain(lab, client, backlog, send=resume_and_send, **servers)


async def dbos(lab: Lab, horizon: Horizon, backlog: Backlog, tuning: Tuning) -> Run:
    env = {"INTAKE": tuning.intake, "CONCURRENCY": tuning.concurrency}
    return await baseline(lab, horizon, backlog, "dbos_verifier", tuning.processes, **env)


async def baseline(
    lab: Lab, horizon: Horizon, backlog: Backlog, module: str, processes: int, **env: object
) -> Run:
    env["HORIZON_URL"] = horizon.url
    async with (
        lab.stack(horizon_url=horizon.url) as (_, client),
        consumers(lab, client, module, processes, Topic.PAYMENTS_SUBMITTED, **env) as workers,
    ):
        return await drain(
            lab, client, backlog, table="payments", **workers, simulator=horizon.server
        )
