"""The figures of watched accounts, and the rows that they add up (G11)."""

from payment_verifier.store.sql import totals

_IN_PERIOD = "network = $1 AND account = $2 AND closed_at >= $3 AND closed_at < $4"
_OF_ACCOUNT = "network = $1 AND account = $2"
_OUTGOING = "('refunded', 'fees', 'other_outgoings')"

ACCOUNTS = """
SELECT network, account, own, wanted_from, last_pay_by, cursor, read_from, read_to, (SELECT clock())
FROM watched_accounts ORDER BY network, NOT own, account
"""

_LAST = "(SELECT max(closed_at) FROM {} WHERE (network, account) = (w.network, w.account))"

# A ledger's close time can be ahead of our clock, and what it moved has already happened.
PRESENT = f"""
SELECT greatest(clock(), interval '1 microsecond' + max(greatest(
    {_LAST.format("credits")}, {_LAST.format("account_entries")})))
FROM watched_accounts w
"""

_LAST_UNCHECKED = """(
SELECT max(closed_at) FROM {table}
WHERE (network, account) = (w.network, w.account) AND closed_at > w.read_to AND closed_at < $1)
"""

# For each account with a movement before $1 that the network's last balance does not include.
ASK_FOR_BALANCES = f"""
UPDATE watched_accounts SET balance_wanted_at = greatest(balance_wanted_at, at)
FROM (SELECT network, account, greatest({_LAST_UNCHECKED.format(table="credits")},
                                        {_LAST_UNCHECKED.format(table="account_entries")}) AS at
      FROM watched_accounts w ORDER BY network, account) AS last
WHERE (watched_accounts.network, watched_accounts.account) = (last.network, last.account)
  AND at IS NOT NULL
RETURNING last.network
"""

AWAITING_BALANCES = "SELECT EXISTS (SELECT FROM watched_accounts WHERE read_to < balance_wanted_at)"

IS_WATCHED = "SELECT true FROM watched_accounts WHERE network = $1 AND account = $2"

# The rows themselves are read for the hours at the period's ends, and for those that have changed.
FIGURES = f"""
SELECT asset, figure, sum(amount), max(last_at) FROM (
    SELECT asset, figure, amount, last_at FROM hourly_totals
    WHERE {_OF_ACCOUNT} AND hour > $3 AND hour < hour_of($4) AND {totals.UP_TO_DATE}
    UNION ALL SELECT counted.* FROM (
        SELECT hour FROM changed_hours WHERE hour > $3 AND hour < $4
        UNION VALUES (hour_of($3)), (hour_of($4))) AS uncounted, LATERAL (
        SELECT asset, figure, sum(amount), max(at) FROM {totals.ROWS}
        WHERE {_OF_ACCOUNT} AND at >= greatest(hour, $3) AND at < least(hour + {totals.HOUR}, $4)
        GROUP BY asset, figure) AS counted) AS parts
GROUP BY asset, figure
"""

_OF_FIGURE = f"{_OF_ACCOUNT} AND asset = $5 AND figure = $6"
_PAGE = f"""
{_OF_FIGURE} AND at BETWEEN greatest(first_at, $3) AND least(last_at, $4) AND at < $4
AND (at > $3 OR row_id > $7) ORDER BY at, row_id LIMIT $8
"""

# A figure's rows are all in one of the two tables. Only the hours that have any are read, in order,
# until the page is full.
ROWS = f"""
SELECT row_id, at, kind, page.asset, page.amount, page.tx_hash, counterparty, subject, figure,
       coalesce((SELECT order_id FROM payments WHERE payment_id = subject),
                (SELECT order_id FROM refunds WHERE payment_id = subject)) AS order_id
FROM (SELECT * FROM ({totals.spans(_OF_FIGURE)}) AS spans
      WHERE hour >= hour_of($3) AND hour < $4 ORDER BY hour) AS spans, LATERAL (
    (SELECT * FROM ({totals.CREDITS}) AS c WHERE $6::text NOT IN {_OUTGOING} AND {_PAGE})
    UNION ALL (SELECT * FROM ({totals.ENTRIES}) AS e WHERE $6 IN {_OUTGOING} AND {_PAGE})) AS page
ORDER BY hour, at, row_id LIMIT $8
"""

# For each asset, the network's last balance before the period and its first after it. Where there
# is none, the nearest one inside the period stands in. A balance includes what closed at its time.
BALANCES = """
SELECT asset, opening.amount, opening.closed_at, closing.amount, closing.closed_at
FROM (SELECT asset,
             coalesce(max(closed_at) FILTER (WHERE closed_at < $3), min(closed_at)) AS first,
             coalesce(min(closed_at) FILTER (WHERE closed_at >= $4), max(closed_at)) AS last
      FROM account_balances WHERE network = $1 AND account = $2 GROUP BY asset) AS ends
JOIN account_balances opening USING (asset) JOIN account_balances closing USING (asset)
WHERE (opening.network, opening.account, opening.closed_at) = ($1, $2, first)
  AND (closing.network, closing.account, closing.closed_at) = ($1, $2, last)
"""

MOVED = f"""
SELECT coalesce(sum(amount), 0) FROM (
    SELECT amount FROM credits WHERE {_IN_PERIOD} AND asset = $5
    UNION ALL SELECT amount FROM account_entries WHERE {_IN_PERIOD} AND asset = $5) AS changes
"""
