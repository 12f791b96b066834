"""Asks every source for its latest ledger twice a minute, so its health is known when idle too."""

import time

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.leader_lease import LeaderLease
from payment_verifier.rails.interface import Payments
from payment_verifier.rails.stellar.sources.network import Network

INTERVAL_S = 30.0
# If the replica that probes dies, another takes over before its sources would seem to have stalled.
_TRY_LEASE_S = 5.0
# The overview calls a source unhealthy once its latest known ledger is a minute old.
_OLDEST_LEDGER_S = 42.0


class HealthProbe:
    def __init__(self, network: Network, db: Database, payments: Payments) -> None:
        self._network = network
        self._payments = payments
        self._lease = LeaderLease(db, f"stellar:{network.name}:health", 1.5 * INTERVAL_S)
        self._due_at: float | None = None

    async def step(self) -> float:
        now = self._network.clock()
        if self._due_at is not None and now < self._due_at:
            return self._due_at - now
        # A replica deletes the stored reports when it starts, so it probes once even if it does
        # not get the lease.
        held = await self._lease.acquire()
        wait_s = INTERVAL_S if held else _TRY_LEASE_S
        if held or self._due_at is None:
            sources = self._network.sources
            ages_s = [time.time() - max(each.closes.values(), default=0) for each in sources]
            # A source that has just shown us a new ledger in the course of its work needs no probe.
            asked = [
                source
                for source, age_s in zip(sources, ages_s, strict=True)
                if source.endpoint.fault or not 0 <= age_s < INTERVAL_S
            ]
            if len(asked) < len(sources):
                wait_s = _OLDEST_LEDGER_S - max(age for age in ages_s if age < INTERVAL_S)
            await self._network.probe(asked)
            await self._payments.report_sources(self._network.health())
        self._due_at = now + min(wait_s, _OLDEST_LEDGER_S)
        return self._due_at - now
