"""Each hour's totals of credits and account entries, and the rows that they add up."""

from counterfoil_contracts.refunds import REFUND_SUBJECT

HOUR = "interval '1 hour'"

# A claim that version 0.1 stored holds every credit of its transaction. It is older than those
# credits' rows and never changes, so it cannot put a total out of date.
_WHOLE_CLAIM = "(SELECT payment_id FROM claims WHERE tx_hash = c.tx_hash AND whole)"

FIGURE_OF_STANDING = """
CASE WHEN standing IN ('unclaimed', 'set_aside') THEN standing ELSE 'in_review' END
"""

# Each row says which figure it belongs to, so a figure and its rows always agree. A credit that a
# refund has taken is one that the shop sent to another of its own accounts.
CREDITS = f"""
SELECT network, account, destination, credit_id AS row_id, coalesce(closed_at, recorded_at) AS at,
       'credit' AS kind, asset, amount, tx_hash, payer AS counterparty,
       coalesce(payment_id, {_WHOLE_CLAIM}, sent_for) AS subject,
       CASE WHEN starts_with(payment_id, '{REFUND_SUBJECT}') THEN 'set_aside'
            WHEN coalesce(payment_id, {_WHOLE_CLAIM}) IS NOT NULL THEN 'paid_for_orders'
            ELSE {FIGURE_OF_STANDING} END AS figure
FROM credits c
"""

# An outgoing payment is a refund if a refund has taken the credit that it made.
ENTRIES = f"""
SELECT network, account, NULL AS destination, entry_id AS row_id, closed_at AS at, kind, asset,
       -amount AS amount, tx_hash, counterparty, subject,
       CASE WHEN subject IS NOT NULL THEN 'refunded'
            WHEN kind = 'fee' THEN 'fees' ELSE 'other_outgoings' END AS figure
FROM account_entries e, LATERAL (SELECT CASE WHEN kind = 'outgoing' THEN (
    SELECT payment_id FROM credits
    WHERE credit_id = e.entry_id AND starts_with(payment_id, '{REFUND_SUBJECT}')
) END) AS r (subject)
"""

ROWS = f"({CREDITS} UNION ALL {ENTRIES}) AS counted"

UP_TO_DATE = "hour NOT IN (SELECT DISTINCT hour FROM changed_hours)"

# An address ends in its checksum, so few share an ending, and those only cost a little reading.
ENDING = "right({0}, 6)"


def spans(matches: str) -> str:
    """For each hour that may have a row whose total `matches`, when the first and last could be."""
    return f"""
    SELECT hour, min(first_at) AS first_at, max(last_at) AS last_at FROM (
        SELECT hour, first_at, last_at FROM hourly_totals WHERE {matches}
        UNION ALL SELECT DISTINCT hour, hour, hour + {HOUR} - interval '1 microsecond'
                  FROM changed_hours) AS possible
    GROUP BY hour
    """


TAKE_TURN = "SELECT pg_try_advisory_xact_lock('hourly_totals'::regclass::bigint)"

# Takes up to $1 hours that have ended off the list, and leaves one row for each of the others.
TAKE_CHANGED = """
WITH listed AS (DELETE FROM changed_hours RETURNING hour),
taken AS (
    SELECT DISTINCT hour FROM listed WHERE hour < (SELECT hour_of(clock()))
    ORDER BY hour DESC LIMIT $1),
kept AS (INSERT INTO changed_hours SELECT hour FROM listed EXCEPT SELECT hour FROM taken)
SELECT array(TABLE taken), EXISTS (TABLE listed)
"""

ADD_UP = f"""
WITH outdated AS (DELETE FROM hourly_totals WHERE hour = ANY($1::timestamptz[]))
INSERT INTO hourly_totals
SELECT hour, totals.* FROM unnest($1) AS hour, LATERAL (
    SELECT network, account, asset, figure, sum(amount), min(at), max(at),
           array_agg(DISTINCT {ENDING.format("destination")}) FILTER (WHERE kind = 'credit')
    FROM {ROWS} WHERE at >= hour AND at < hour + {HOUR}
    GROUP BY network, account, asset, figure) AS totals
"""
