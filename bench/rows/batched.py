"""The same backlog through the verifier and two baselines that batch, with Horizon 50 ms away."""

from functools import partial
from typing import NamedTuple

from bench.horizon import LATENCY_S, Backlog, Horizon, open_horizon
from bench.lab import Lab
from bench.meter import Run
from bench.results import Sheet
from bench.rows.verify import TUNING_PAYMENTS, VERIFIER, baseline, verifier

PAYMENTS = 5_000
# The most lookups that the verifier makes at once.
CONNECTIONS = 32
MANY_CONNECTIONS = 512
ENGINES = {"dbos": "DBOS, a workflow a batch", "plain": "Plain aiokafka and asyncpg"}
PROCESSES_AND_BATCH_SIZES = ((1, 250), (1, 2000), (2, 1000))


class Tuning(NamedTuple):
    engine: str
    processes: int
    batch_size: int
    connections: int = CONNECTIONS

    def __str__(self) -> str:
        batches = f"{self.processes} x {self.batch_size:,} payments"
        return f"{ENGINES[self.engine]}, {batches}, {self.connections} connections"


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with open_horizon(lab) as horizon:
        small, backlog = await horizon.land([lab.sized(TUNING_PAYMENTS), lab.sized(PAYMENTS)])
        await horizon.control("POST", "faults", latency_seconds=LATENCY_S)
        tuned = []
        for engine in ENGINES:
            tunings = [Tuning(engine, *each) for each in PROCESSES_AND_BATCH_SIZES]
            tuned.append(await sheet.fastest(tunings, partial(_batched, lab, horizon, small)))
        for _ in range(lab.runs):
            sheet.add(VERIFIER, await verifier(lab, horizon, backlog))
            for tuning in tuned:
                sheet.add(str(tuning), await _batched(lab, horizon, backlog, tuning))
        theirs = max(sheet.median(str(tuning)) for tuning in tuned)
        sheet.figures["verify_vs_batched"] = sheet.median(VERIFIER) / theirs
        # This one is in no ratio. It shows how much the limit on connections decides.
        unlimited = Tuning("plain", 2, 1000, MANY_CONNECTIONS)
        sheet.add(str(unlimited), await _batched(lab, horizon, backlog, unlimited))


async def _batched(lab: Lab, horizon: Horizon, backlog: Backlog, tuning: Tuning) -> Run:
    env = {
        "ENGINE": tuning.engine,
        "BATCH_SIZE": tuning.batch_size,
        "CONNECTIONS": tuning.connections // tuning.processes,
    }
    return await baseline(lab, horizon, backlog, "batched_verifier", tuning.processes, **env)
