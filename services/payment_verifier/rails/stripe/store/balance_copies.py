"""Our copy of each account's balance transactions, and how far it reaches."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import orjson
from asyncpg import Record

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.db.work_queue import WorkQueue, seconds_until_due
from payment_verifier.domain.books import Period
from payment_verifier.rails.stripe.rules.balance_transactions import Line

WORKER = "stripe_ledgers"
OVERLAP = timedelta(minutes=5)
"""Each pass starts this far back, for late transactions and for clocks that disagree."""

_QUEUE = WorkQueue("stripe_ledgers", key=("account",), fence="turn")

# Every account that is swept is reconciled, and so is our own before its first sweep.
_ASK = """
INSERT INTO stripe_ledgers AS l (account, wanted_from)
SELECT account, $1 FROM (SELECT account FROM stripe_sweeps UNION SELECT '') AS a ORDER BY 1
ON CONFLICT (account) DO UPDATE
SET wanted_from = least(l.wanted_from, $1), stale = l.stale OR l.read_to < $2, problem = NULL,
    tries = 0, due_at = CASE WHEN l.stale OR l.read_to < $2 OR l.read_from > $1
                               OR l.pass_from IS NOT NULL
                             THEN coalesce(l.due_at, clock()) END
"""

# Leasing starts a pass if none is in progress. Older transactions are read first, so that the last
# pass is the one that reads the balance.
_LEASE = _QUEUE.lease(
    also_set="""tries = tries + 1,
        pass_from = coalesce(pass_from, CASE WHEN wanted_from < read_from THEN wanted_from
                                             ELSE read_to - $3::interval END),
        pass_to = CASE WHEN pass_from IS NOT NULL THEN pass_to
                       WHEN wanted_from < read_from THEN read_from END,
        stale = stale AND (pass_from IS NOT NULL OR wanted_from < read_from)""",
    returning="*, clock() AS now",
)
_RESCHEDULE = _QUEUE.reschedule()
_NEXT_DUE = seconds_until_due("stripe_ledgers")

_INSERT_LINES = """
INSERT INTO stripe_ledger_lines
    (line_id, at, asset, figure, category, amount_minor, source_id, intent_id, account)
SELECT *, $9 FROM unnest($1::text[], $2::timestamptz[], $3::text[], $4::text[], $5::text[],
                         $6::bigint[], $7::text[], $8::text[])
ON CONFLICT DO NOTHING
"""
# Adds up account $1's open lines whose figure is final, from $2 to $3 if those are given. A claim
# is never undone, and a recorded refund or dispute stays recorded. A credit that another
# transaction holds is left unmarked, which only costs the books a lookup.
_ADD_UP = """
WITH final AS (
    UPDATE stripe_ledger_lines SET totalled = true, figure = CASE
        WHEN figure IN ('unclaimed', 'set_aside') THEN 'paid_for_orders' ELSE figure END
    WHERE account = $1 AND NOT totalled
    AND at BETWEEN coalesce($2, timestamptz '-infinity') AND coalesce($3, timestamptz 'infinity')
    AND CASE
        WHEN figure IN ('unclaimed', 'set_aside') THEN claimant_of(intent_id) IS NOT NULL
        WHEN figure IN ('refunded', 'disputes') THEN
            amount_minor < 0 AND EXISTS (SELECT FROM adjustments WHERE adjustment_id = source_id)
        ELSE true END
    RETURNING *
), listed AS (
    UPDATE credits SET charge_listed = true WHERE credit_id = ANY(array(
        SELECT credit_id FROM credits
        WHERE credit_id = ANY(array(SELECT intent_id FROM final WHERE category = 'charge'))
        FOR NO KEY UPDATE SKIP LOCKED))
)
INSERT INTO stripe_ledger_totals AS t
SELECT account, hour_of(at), asset, figure, sum(amount_minor) FROM final GROUP BY 1, 2, 3, 4
ON CONFLICT (account, hour, asset, figure)
DO UPDATE SET amount_minor = t.amount_minor + excluded.amount_minor
"""
_SAVE_BALANCES = (
    "UPDATE stripe_ledgers SET balances = $2::text::json, read_to = $3 WHERE account = $1"
)
_SAVE_PROGRESS = (
    "UPDATE stripe_ledgers SET after = $2, tries = 0, problem = NULL WHERE account = $1"
)
_FINISH_PASS = """
UPDATE stripe_ledgers
SET read_from = least(read_from, pass_from), pass_from = NULL, pass_to = NULL, after = NULL,
    tries = 0, problem = NULL,
    due_at = CASE WHEN stale OR wanted_from < least(read_from, pass_from) THEN clock() END
WHERE account = $1
"""
_NOTE_PROBLEM = "UPDATE stripe_ledgers SET problem = $2 WHERE account = $1"
_ALL = "SELECT * FROM stripe_ledgers ORDER BY account"


async def ask_for(db: Database, period: Period) -> None:
    """Has every account's transactions copied, as far as is needed for this period."""
    async with db.transaction() as tx:
        await tx.execute(_ASK, period.since, period.until + OVERLAP)
        tx.wake(WORKER)


async def every(db: Database) -> list[Record]:
    return await db.fetch(_ALL)


async def lease(db: Database, limit: int, lease_s: float) -> list[Record]:
    return await db.fetch(_LEASE, limit, lease_s, OVERLAP)


async def next_due(db: Database) -> float | None:
    due_s: float | None = await db.fetchval(_NEXT_DUE)
    return due_s


async def reschedule(tx: Transaction, row: Record, delay_s: float | None) -> bool:
    """False if the lease was lost. Call it before any of the functions below."""
    return bool(await tx.fetch(_RESCHEDULE, [row["account"]], [row["turn"]], [delay_s]))


async def save_balances(
    tx: Transaction, row: Record, balances: Mapping[str, int], at: datetime
) -> None:
    await tx.execute(_SAVE_BALANCES, row["account"], orjson.dumps(balances).decode(), at)


async def save_page(tx: Transaction, row: Record, lines: Sequence[Line], after: str | None) -> None:
    """`after` is None for the last page of a pass."""
    await tx.execute(_INSERT_LINES, *columns(lines, 8), row["account"])
    if after:
        if times := [line.at for line in lines]:
            await tx.execute(_ADD_UP, row["account"], min(times), max(times))
        await tx.execute(_SAVE_PROGRESS, row["account"], after)
    else:
        # Lines of earlier passes may have become final since.
        await tx.execute(_ADD_UP, row["account"], None, None)
        await tx.execute(_FINISH_PASS, row["account"])


async def note_problem(tx: Transaction, row: Record, problem: str) -> None:
    await tx.execute(_NOTE_PROBLEM, row["account"], problem)
