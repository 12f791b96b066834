"""Pruning a million entries of routine evidence, among as many that must stay."""

from functools import partial

import asyncpg

from bench.lab import Lab, require_equal
from bench.results import Sheet
from counterfoil_chassis.db import retention
from counterfoil_sandbox.client import eventually

ENTRIES = 1_000_000

_FILL = """
INSERT INTO evidence (subject, at, kind, actor, detail)
SELECT md5(n::text), now() - interval '500 days' + n * interval '1 second',
       'observation', 'horizon', ('{"status":"' || status || '","code":null}')::json
FROM generate_series(1, $1) AS n, unnest(ARRAY['not_found', 'in_ledger']) AS status
"""
_OLDEST = "SELECT min(at) FROM evidence WHERE is_routine(kind, detail)"
_LEFT = "SELECT detail ->> 'status', count(*) FROM evidence GROUP BY 1"


async def measure(lab: Lab, sheet: Sheet) -> None:
    count = lab.sized(ENTRIES)
    async with (
        lab.stack("verifier") as (stack, client),
        asyncpg.create_pool(
            client.endpoints["postgres"],
            min_size=1,
            server_settings={"search_path": "verifier"},
        ) as db,
    ):
        # The worker looks once a minute, so the rows stay uncommitted until we can wake it.
        async with db.acquire() as filling, filling.transaction():
            await filling.execute(_FILL, count)
            await filling.execute("ANALYZE evidence")
            await filling.execute("SELECT pg_notify('verifier', $1)", retention.WORKER)
        meter = lab.meter(verifier=stack.replicas["verifier"][0])
        oldest = partial(db.fetchval, _OLDEST)
        await eventually(oldest, lambda at: at is None, timeout_s=900, every_s=0.5)
        run = meter.read(count)
        require_equal("evidence left", dict(await db.fetch(_LEFT)), {"in_ledger": count})
        sheet.add("Entries pruned", run)
