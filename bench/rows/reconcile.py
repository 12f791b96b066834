"""Reconciling a month in which a million credits reached one account, and a million cards paid."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlencode

import asyncpg

from bench.history import wait_for_totals
from bench.lab import Lab, require_equal
from bench.pages import Visit, time_visits
from bench.payments import SHOP
from bench.results import Sheet

CREDITS = 1_000_000
MONTH = timedelta(days=30)
ROW = "A month of credits"
_VISITS = 3

# Nine credits in ten pay an order, and the rest are dust. One in twenty is followed by a payment
# out, with its fee. The account is not in the settings, so no watcher adds to it.
_FILL = (
    """
    INSERT INTO watched_accounts (network, account, own, wanted_from, read_from, read_to)
    SELECT 'history', $1, true, $2, $2, $2::timestamptz + $3::interval * $4::int
    """,
    """
    INSERT INTO credits (credit_id, network, tx_hash, account, destination, asset, amount, payer,
                         closed_at, payment_id, standing, set_aside_rule)
    SELECT hash || ':0', 'history', hash, $1, $1, 'native', CASE WHEN paid THEN 12.5 ELSE 1e-7 END,
           $1, $2::timestamptz + $3::interval * n, CASE WHEN paid THEN md5('pay' || n) END,
           CASE WHEN paid THEN 'unclaimed' ELSE 'set_aside' END, CASE WHEN NOT paid THEN 'dust' END
    FROM generate_series(1, $4::int) AS n,
         LATERAL (SELECT md5('a' || n) || md5('b' || n), n % 10 <> 0) AS made (hash, paid)
    """,
    """
    INSERT INTO account_entries
    SELECT 'history', $1, md5('out' || n) || ':' || kind, kind, md5('out' || n), 'native', amount,
           NULL, n, $2::timestamptz + $3::interval * n
    FROM generate_series(20, $4::int, 20) AS n,
         (VALUES ('outgoing', -5), ('fee', -0.00001)) AS each (kind, amount)
    """,
    """
    INSERT INTO account_balances
    SELECT 'history', $1, 'native', 12.5 * (n - n / 10) + 1e-7 * (n / 10) - 5.00001 * (n / 20), n,
           $2::timestamptz + $3::interval * n
    FROM (SELECT DISTINCT ($4::int::bigint * hour / 720)::int
          FROM generate_series(0, 720) AS hour) AS hourly (n)
    """,
)

# A connected Stripe account took as many card payments, each with a fee, and they have been copied.
_CARDS = "acct_history"
_FILL_CARDS = (
    """
    INSERT INTO stripe_ledgers (account, wanted_from, read_from, read_to, stale, due_at, balances)
    SELECT $1, $2, $2, $2::timestamptz + $3::interval * $4::int, false, NULL,
           json_build_object('GBP', 1200::bigint * $4::int)
    """,
    """
    INSERT INTO stripe_ledger_lines
    SELECT 'txn_' || n || '/' || part, $1, $2::timestamptz + $3::interval * n, 'GBP', figure,
           'charge', amount, 'ch_' || n, 'pi_' || n, true
    FROM generate_series(1, $4::int) AS n,
         (VALUES (0, 'fees', -50), (1, 'paid_for_orders', 1250)) AS each (part, figure, amount)
    """,
)
_ADD_UP_CARDS = """
INSERT INTO stripe_ledger_totals
SELECT account, hour_of(at), asset, figure, sum(amount_minor) FROM stripe_ledger_lines
GROUP BY 1, 2, 3, 4
"""

_RARE_ACCOUNT, _RARE_ASSET = "a-rare-account", "a-rare-asset"
_RARE_CREDIT = """
INSERT INTO credits (credit_id, network, tx_hash, destination, asset, amount, closed_at, payment_id)
VALUES ('rare:0', 'history', 'rare', $1, $2, 77.25, $3, 'rare')
"""


async def measure(lab: Lab, sheet: Sheet) -> None:
    """The time includes starting the command."""
    count, since = lab.sized(CREDITS), datetime.now(UTC) - MONTH - timedelta(days=1)
    async with lab.stack("verifier", "console") as (stack, client):
        url = client.endpoints["postgres"]
        db = await asyncpg.connect(url, server_settings={"search_path": "verifier"})
        try:
            for statement in _FILL:
                await db.execute(statement, SHOP, since, MONTH / count, count)
            for statement in _FILL_CARDS:
                await db.execute(statement, _CARDS, since, MONTH / count, count)
            await db.execute(_ADD_UP_CARDS)
            await db.execute(_RARE_CREDIT, _RARE_ACCOUNT, _RARE_ASSET, since)
            await db.execute("VACUUM ANALYZE")
            await wait_for_totals(db)
        finally:
            await db.close()

        for _ in range(lab.runs):
            meter = lab.meter(verifier=stack.replicas["verifier"][0])
            asked = "reconcile", f"--since={since.isoformat()}", "--json"
            result = stack.command(*asked, TOKEN=stack.endpoints["token"])
            sheet.add(ROW, meter.read(count))
            statements = list(map(json.loads, result.stdout.splitlines()))
            for account, orders in ((SHOP, count - count // 10), (_CARDS, count)):
                (found,) = (each for each in statements if each["account"] == account)
                paid = Decimal("12.5") * orders
                require_equal("paid for orders", Decimal(found["paid_for_orders"]), paid)
                require_equal("difference", Decimal(found["difference"]), 0)
            for page, run in (await time_visits(client, _pages(since) * _VISITS)).items():
                sheet.add(page, run)
    sheet.figures["reconcile_1m_credits_s"] = count / sheet.median(ROW)


def _pages(since: datetime) -> list[Visit]:
    holding = {"network": "history", "account": SHOP, "asset": "native"}
    period = {"since": since.isoformat(), "until": (since + MONTH).isoformat()}
    rows = f"/money/rows?{urlencode(holding | period)}&figure="
    cards = {"network": "stripe-test", "account": _CARDS, "asset": "GBP"}
    card_rows = f"/money/rows?{urlencode(cards | period)}&figure="
    day = (since + MONTH / 2).date()
    return [
        ("Money page for the month", f"/money?since={since.date()}", "Paid for orders"),
        ("Money page for one day", f"/money?since={day}&until={day}", "Paid for orders"),
        ("Rows of the largest figure", f"{rows}paid_for_orders", "12.50"),
        ("Rows of a figure that has none", f"{rows}unclaimed", "Unclaimed"),
        ("Card payments' rows", f"{card_rows}paid_for_orders", "12.50"),
        ("Card rows of a figure that has none", f"{card_rows}payouts", "Payouts"),
        ("Credits in a rare asset", f"/credits?asset={_RARE_ASSET}", "77.25"),
        ("Credits to a rare account", f"/credits?account={_RARE_ACCOUNT}", "77.25"),
    ]
