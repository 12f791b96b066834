"""Pages and searches read few rows of a long history, whatever is asked for."""

import pytest

from counterfoil_chassis.db.database import open_database
from payment_verifier.store import credits, sql
from tests.support.clock import set_clock
from tests.verifier.core.conftest import empty
from tests.verifier.core.rig import migrated
from tests.verifier.core.shop import Shop
from tests.verifier.core.test_accounts import at
from tests.verifier.core.test_totals import HOUR, add_up

ROWS, HOURS = 20_000, 100
PERIOD = at(0), at(HOURS * HOUR)

# The oldest credit is the rare one. Of the others, one in four is unclaimed. Two search terms are
# very common, as a shop's own account and a usual memo are.
_FILL = f"""
WITH terms AS (
    INSERT INTO search_terms (term_hash, stored_at, payment_id)
    SELECT term_hash('common-' || n % 2), $1::timestamptz + n * interval '1 s', 'pay-' || n
    FROM generate_series(1, {ROWS}) AS n)
INSERT INTO credits (credit_id, network, tx_hash, account, destination, asset, amount, payer, memo,
                     closed_at, payment_id)
SELECT md5(n::text) || ':0', 'net', md5(n::text), 'shop', 'address-' || kind, kind || '-asset', 1,
       kind || '-payer', kind || '-memo', $1 + n * interval '{HOURS * HOUR // ROWS} s',
       CASE WHEN n % 4 <> 0 THEN 'pay-' || n END
FROM generate_series(0, {ROWS - 1}) AS n,
     LATERAL (SELECT CASE n WHEN 0 THEN 'rare' ELSE 'common' END) AS made (kind)
"""
_FILL_PAYMENTS = """
ALTER TABLE payments SET (autovacuum_enabled = off);
INSERT INTO payments (payment_id, order_id, position, network, reference, state, version, sending,
                      stored_at, updated_at, request, facts)
SELECT n, n, 0, 'net', n, 'confirmation_pending', 1, '', now(), now(), repeat('x', 1000), '{}'
FROM generate_series(1, 3000) AS n
"""


@pytest.fixture(scope="module")
async def db(shared_rig):
    await empty(shared_rig)
    # With no payment at all, a search for one would stop before it read anything else.
    await Shop(shared_rig).ask()
    await shared_rig.db.execute(_FILL, at(0))
    await shared_rig.db.execute("ANALYZE credits, search_terms")
    await set_clock(shared_rig.db, HOURS * HOUR)
    await add_up(shared_rig)
    await shared_rig.db.execute("ANALYZE hourly_totals, changed_hours")
    yield shared_rig.db
    await empty(shared_rig)
    await shared_rig.db.execute("VACUUM ANALYZE credits, search_terms, hourly_totals")


def rows_read(plan):
    own = 0
    if plan.get("Relation Name") in ("credits", "search_terms", "payments"):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own + sum(map(rows_read, plan.get("Plans", ())))


def listing(**filters):
    return credits._list_query(filters), 20, *filters.values()


def rows_of(asset, figure):
    return sql.books.ROWS, "net", "shop", *PERIOD, asset, figure, "", 20


QUERIES = {
    "figures": (sql.books.FIGURES, "net", "shop", *PERIOD),
    "rows of a large figure": rows_of("common-asset", "paid_for_orders"),
    "rows of an empty figure": rows_of("common-asset", "in_review"),
    "rows of a rare asset": rows_of("rare-asset", "unclaimed"),
    "credits in a rare asset": listing(asset="rare-asset"),
    "credits to a rare address": listing(account="address-rare"),
    # The planner weighs a limit against the table's size, so this is like 50 among a million.
    "one payment by an unknown term": (sql.search.SEARCH, ["unknown"], 1),
    "credits to the usual account": listing(account="shop"),
    "credits of a status that none has": listing(account="shop", unpaid_statuses=["surplus"]),
    "unclaimed credits in the usual asset": listing(
        asset="common-asset", unpaid_statuses=["unclaimed"]
    ),
    **{f"payments by {term}": (sql.search.SEARCH, [term], 50) for term in ("unknown", "common-1")},
    **{
        f"credits by {term}": (sql.search.SEARCH_CREDITS_FOR_NO_ORDER, [term], 50)
        for term in ("unknown", "rare-payer", "common-payer", "common-memo")
    },
}


@pytest.mark.parametrize("name", QUERIES)
async def test_it_reads_no_more_than_a_few_hours_of_rows(db, name):
    query, *arguments = QUERIES[name]
    (explained,) = await db.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}", *arguments)
    assert rows_read(explained["Plan"]) <= 3 * ROWS // HOURS


@pytest.mark.parametrize("term", ["rare-payer", "rare-memo"])
async def test_the_oldest_credit_is_found_by_its_payer_or_memo(db, shared_rig, term):
    oldest = await db.fetchval("SELECT credit_id FROM credits ORDER BY closed_at LIMIT 1")
    assert (await shared_rig.get("/v1/search", q=term))["credit_ids"] == [oldest]


@pytest.mark.parametrize("name", ["FIND_OPEN", "PAYMENTS_WITH_REFERENCES"])
async def test_a_page_of_hashes_reads_only_its_own_payments_in_a_new_database(database_url, name):
    await migrated(database_url)
    async with open_database(database_url, "verifier") as db:
        await db.execute(_FILL_PAYMENTS)
        query, hashes = getattr(sql.checks, name), [str(n) for n in range(1, 201)]
        (explained,) = await db.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}", "net", hashes)
    assert rows_read(explained["Plan"]) == 200
