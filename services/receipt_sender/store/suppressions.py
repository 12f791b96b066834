"""The addresses that we no longer send to."""

from collections.abc import Iterable

import asyncpg

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from receipt_sender.domain.receipt import Attempt

SUPPRESSED_AMONG = "SELECT address_hash FROM suppressions WHERE active AND address_hash = ANY($1)"

SUPPRESS = """
INSERT INTO suppressions (address_hash, attempt_id, cause, since)
SELECT DISTINCT ON (hash) hash, id, cause, clock()
FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY AS given (hash, id, cause, place)
WHERE NOT EXISTS (SELECT FROM lifted WHERE (attempt_id, complaint) = (id, cause = 'complained'))
ORDER BY hash, cause = 'complained' DESC, place DESC
ON CONFLICT (address_hash) DO UPDATE SET
    attempt_id = excluded.attempt_id, cause = excluded.cause, since = excluded.since,
    active = true, version = suppressions.version + 1
WHERE NOT suppressions.active
   OR (excluded.cause = 'complained' AND suppressions.cause <> 'complained')
"""

LIFT = """
UPDATE suppressions SET active = false, version = version + 1
WHERE address_hash = $1 AND version = $2 AND active
RETURNING address_hash
"""

# Each attempt that has suppressed the address, and whether it did so by a complaint.
GROUNDS = """
SELECT attempt_id, fact = 'complained'
FROM attempts, unnest(ARRAY['complained', 'bad_address']) AS fact
WHERE address_hash = $1 AND facts ? fact
UNION SELECT attempt_id, cause = 'complained' FROM suppressions WHERE address_hash = $1
"""

LIFT_AGAIN = """
WITH grounds AS (SELECT * FROM unnest($2::text[], $3::boolean[])),
    remembered AS (INSERT INTO lifted SELECT * FROM grounds ON CONFLICT DO NOTHING)
UPDATE suppressions SET active = false, version = version + 1
WHERE address_hash = $1 AND active AND (attempt_id, cause = 'complained') IN (SELECT * FROM grounds)
"""

_SUPPRESSION = """
SELECT s.address_hash, address, cause, receipt_key, since, active, version
FROM suppressions AS s JOIN attempts USING (attempt_id)
"""

READ_SUPPRESSIONS = _SUPPRESSION + "WHERE s.address_hash = ANY($1::text[])"

LIST_SUPPRESSIONS = _SUPPRESSION + "WHERE active AND s.address_hash > $1 ORDER BY 1 LIMIT $2"


async def active_among(db: Database | Transaction, hashes: Iterable[str | None]) -> set[str]:
    return {each for (each,) in await db.fetch(SUPPRESSED_AMONG, list(hashes))}


async def add(tx: Transaction, causes: list[tuple[Attempt, str]]) -> None:
    """Suppresses each attempt's address. A complaint takes precedence over a bounce."""
    if rows := [(attempt.address_hash, attempt.attempt_id, cause) for attempt, cause in causes]:
        await tx.execute(SUPPRESS, *columns(rows, 3))


async def lift(tx: Transaction, address_hash: str, version: int) -> bool:
    return bool(await tx.fetchval(LIFT, address_hash, version))


async def grounds(tx: Transaction, address_hash: str) -> list[tuple[str, bool]]:
    return [(row[0], row[1]) for row in await tx.fetch(GROUNDS, address_hash)]


async def lift_again(
    tx: Transaction, address_hash: str, lifted: Iterable[tuple[str, bool]]
) -> None:
    """After a restore. A bounce or complaint that came after the lift still suppresses."""
    await tx.execute(LIFT_AGAIN, address_hash, *columns(lifted, 2))


async def read(db: Database, hashes: Iterable[str | None]) -> list[asyncpg.Record]:
    """Lifted suppressions are included."""
    return await db.fetch(READ_SUPPRESSIONS, list(hashes))


async def list_active(db: Database, after_hash: str, limit: int) -> list[asyncpg.Record]:
    return await db.fetch(LIST_SUPPRESSIONS, after_hash, limit)
