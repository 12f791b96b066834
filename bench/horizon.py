"""A Stellar simulator, and backlogs of payments that have already landed on it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from random import Random
from typing import Any

import httpx

from bench.lab import Lab
from bench.payments import MIXED, SHOP, Checkout, Payment, signed_payments
from counterfoil_chassis.http.client import open_client
from counterfoil_sandbox.process import free_port
from counterfoil_sandbox.simulator_process import Simulator
from counterfoil_sandbox.simulators.stellar import USDC

LEDGER_S = 5
STRANGERS = 200
LATENCY_S = 0.05
OURS_PER_LEDGER = 500
WARM_UP = 20


@dataclass(frozen=True)
class Backlog:
    warm_up: list[Payment]
    payments: list[Payment]
    """Shuffled, so their order says nothing about their ledgers."""


@dataclass(frozen=True)
class Horizon:
    server: Simulator
    http: httpx.AsyncClient

    @property
    def url(self) -> str:
        return self.server.url

    async def control(self, method: str, path: str, **body: Any) -> Any:
        reply = await self.http.request(method, f"{self.url}/_sim/{path}", json=body)
        reply.raise_for_status()
        return reply.json() if "json" in reply.headers.get("Content-Type", "") else None

    async def open_accounts(self, addresses: Iterable[str], balance: str = "0") -> None:
        balances = {"native": "1000000000", USDC: balance}
        accounts = [{"address": each, "balances": balances, "sequence": 0} for each in addresses]
        await self.control("POST", "accounts", accounts=accounts)

    async def stage(self, payments: Iterable[Payment], *, close: bool = False) -> None:
        envelopes = [payment.envelope_xdr for payment in payments if payment.envelope_xdr]
        await self.control("POST", "transactions", envelopes=envelopes, close=close)

    async def requests(self) -> int:
        return int((await self.control("GET", "requests"))["total"])

    async def land(self, sizes: Sequence[int], mix: dict[str, int] = MIXED) -> list[Backlog]:
        """A backlog of each size. No two share a ledger, so reading one does not help another."""
        count = sum(sizes) + WARM_UP * len(sizes)
        # In a thread, so that the clients see their idle connections close.
        signed = iter(await asyncio.to_thread(signed_payments, count, mix))
        backlogs = [Backlog(list(islice(signed, WARM_UP)), list(islice(signed, n))) for n in sizes]
        for backlog in backlogs:
            for part in (backlog.warm_up, backlog.payments):
                now = datetime.now(UTC).isoformat()
                for start in range(0, len(part), OURS_PER_LEDGER):
                    await self.stage(part[start : start + OURS_PER_LEDGER], close=True)
                for payment in part:
                    payment.message["submitted_at"] = now
            Random(1).shuffle(backlog.payments)
        await self.control("POST", "close")
        return backlogs


@asynccontextmanager
async def open_horizon(lab: Lab, *arguments: str) -> AsyncIterator[Horizon]:
    """With the shop's and the buyers' accounts. `arguments` are the simulator's."""
    usual = [f"--ledger-seconds={LEDGER_S}", f"--strangers-per-ledger={STRANGERS}"]
    with Simulator("stellar", free_port(), lab.scratch(), [*usual, *arguments]) as server:
        async with open_client(timeout_s=300) as http:
            horizon = Horizon(server, http)
            await horizon.open_accounts([SHOP])
            await horizon.open_accounts((x.address for x in Checkout().buyers), "1000000000")
            yield horizon
