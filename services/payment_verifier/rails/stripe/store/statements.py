"""Sets our own records beside the copy of Stripe's balance transactions."""

from datetime import datetime

from asyncpg import Record

from counterfoil_chassis.db.database import Database
from counterfoil_contracts.reconciliation import Figure
from payment_verifier.domain.books import Period

_PAYMENT = """LEFT JOIN LATERAL (
    SELECT order_id, payment_id, state FROM payments
    WHERE payment_id = payment_of(intent_id) COLLATE "C" LIMIT 1) p ON true"""

# The open lines of account $1 from $2 until $3, each under the figure that our records give it.
#
# Two things make a difference from Stripe. A payment's refund or dispute that we have not recorded
# has no figure. And a credit that we hold, with no charge at Stripe, is added as a line of its own.
# Stripe can take an hour to write a charge's transaction, so newer credits are not judged.
_OPEN_LINES = f"""
SELECT line_id, at, l.asset, category, l.amount_minor, source_id, intent_id, p.order_id,
    p.payment_id, CASE
    WHEN figure IN ('unclaimed', 'set_aside') THEN CASE
        WHEN claimant_of(intent_id) IS NOT NULL THEN 'paid_for_orders'
        WHEN EXISTS (SELECT FROM credits WHERE credit_id = intent_id AND standing = 'set_aside')
            OR EXISTS (SELECT FROM cases WHERE subject = intent_id AND dismissed)
            OR p.state = 'closed' AND NOT EXISTS (
                SELECT FROM cases WHERE subject = p.payment_id AND closed_at IS NULL)
            THEN 'set_aside'
        WHEN p.state NOT IN ('confirmed', 'definitively_failed') THEN 'in_review'
        WHEN EXISTS (SELECT FROM credits WHERE credit_id = intent_id) THEN 'unclaimed'
        WHEN at < (SELECT watched_from FROM stripe_sweeps WHERE account = $1) THEN 'set_aside'
        ELSE figure END
    WHEN figure IN ('refunded', 'disputes') AND p.payment_id IS NOT NULL AND NOT EXISTS (
        SELECT FROM adjustments a WHERE adjustment_id = source_id
            AND (l.amount_minor < 0 OR a.taken_back_minor = 0)) THEN NULL
    ELSE figure END AS figure
FROM stripe_ledger_lines l {_PAYMENT}
WHERE account = $1 AND at >= $2 AND at < $3 AND NOT totalled
UNION ALL
SELECT credit_id, closed_at, asset, 'not_at_stripe',
    (amount * 10::numeric ^ scale(amount))::bigint, credit_id, credit_id, order_id, payment_id,
    'paid_for_orders'
FROM credits c JOIN payments p USING (payment_id)
WHERE c.network IN ('stripe', 'stripe-test') AND destination = coalesce(nullif($1, ''), 'stripe')
    AND c.payment_id IS NOT NULL AND NOT charge_listed
    AND p.reference = credit_id AND closed_at >= $2 AND closed_at < $3
    AND closed_at < (SELECT read_to - interval '1 hour' FROM stripe_ledgers WHERE account = $1)
    AND NOT EXISTS (SELECT FROM stripe_ledger_lines WHERE intent_id = credit_id
                    AND category = 'charge')
"""


def _totalled(since: str, until: str) -> str:
    """The other lines' amounts: the totals of the whole hours, and the lines at either end."""
    first, last = f"hour_of({since} + interval '1 hour')", f"hour_of({until})"
    lines = "SELECT asset, figure, amount_minor FROM stripe_ledger_lines WHERE account = $1"
    return f"""
    SELECT asset, figure, amount_minor FROM stripe_ledger_totals
    WHERE account = $1 AND hour >= {first} AND hour < {last}
    UNION ALL {lines} AND totalled AND at >= {since} AND at < least({first}, {until})
    UNION ALL {lines} AND totalled AND at >= greatest({first}, {last}) AND at < {until}
    """


_TOTALS = f"""
SELECT asset, figure, category = 'not_at_stripe' AS not_at_stripe, count(*),
    min(source_id) AS first, sum(amount_minor) AS amount_minor
FROM ({_OPEN_LINES}) AS lines GROUP BY 1, 2, 3
UNION ALL SELECT asset, figure, false, NULL, NULL, sum(amount_minor)
FROM ({_totalled("$2", "$3")}) AS amounts GROUP BY 1, 2
"""

_PAGE = "asset = $4 AND figure = $5 AND (at, line_id) > ($6, $7) ORDER BY at, line_id LIMIT $8"
_ROWS = f"""
(SELECT * FROM ({_OPEN_LINES}) AS lines WHERE {_PAGE})
UNION ALL
SELECT line_id, at, asset, category, amount_minor, source_id, intent_id, order_id, payment_id,
    figure
FROM (SELECT * FROM stripe_ledger_lines
      WHERE account = $1 AND at >= $2 AND at < $3 AND totalled AND {_PAGE}) l {_PAYMENT}
ORDER BY at, line_id LIMIT $8
"""


def _moved_since(since: str) -> str:
    return f"""
    SELECT asset, sum(amount_minor) AS amount FROM (
        SELECT asset, figure, amount_minor FROM stripe_ledger_lines
        WHERE account = $1 AND at >= {since} AND NOT totalled
        UNION ALL {_totalled(since, "timestamptz 'infinity'")}) AS amounts GROUP BY asset
    """


# One statement, so that the balance and the lines come from the same pass.
_BALANCES = f"""
WITH held AS (
    SELECT key COLLATE "C" AS asset, value::numeric AS amount
    FROM stripe_ledgers, json_each_text(balances) WHERE account = $1
)
SELECT asset, coalesce(held.amount, 0) - coalesce(since_start.amount, 0) AS opening,
    coalesce(held.amount, 0) - coalesce(since_end.amount, 0) AS closing
FROM held FULL JOIN ({_moved_since("$2")}) AS since_start USING (asset)
LEFT JOIN ({_moved_since("$3")}) AS since_end USING (asset)
"""

_TIME_OF = """
SELECT at FROM stripe_ledger_lines WHERE line_id = $1
UNION ALL SELECT closed_at FROM credits WHERE credit_id = $1
"""


async def time_of(db: Database, line_id: str) -> datetime | None:
    at: datetime | None = await db.fetchval(_TIME_OF, line_id) if line_id.isprintable() else None
    return at


async def totals(db: Database, account: str, period: Period) -> list[Record]:
    return await db.fetch(_TOTALS, account, *period)


async def balances(db: Database, account: str, period: Period) -> list[Record]:
    """Stripe reports only its present balance, so those of the period are worked back from it."""
    return await db.fetch(_BALANCES, account, *period)


async def rows(
    db: Database,
    account: str,
    period: Period,
    asset: str,
    figure: Figure,
    after: tuple[datetime, str],
    limit: int,
) -> list[Record]:
    since = max(period.since, after[0])
    return await db.fetch(_ROWS, account, since, period.until, asset, figure, *after, limit)
