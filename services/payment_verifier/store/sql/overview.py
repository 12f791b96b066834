"""The overview's figures, and the health of each source."""

from payment_verifier.store.sql.orders import PAYMENT_COLUMNS

CONFIRMED_SAMPLE = 1000

# The payments behind each figure. The counts and the lists both read these, so they always agree.
# `at` orders the list, and `seconds` is what a histogram divides it by.
_ROWS = {
    "unsettled": """
        SELECT payment_id, state, updated_at AS at, 0::float8 AS seconds FROM payments
        WHERE state IN ('confirmation_pending', 'awaiting_customer', 'awaiting_provider',
                        'needs_review')""",
    "pending": """
        SELECT payment_id, 'confirmation_pending' AS state, stored_at AS at,
               date_part('epoch', (SELECT clock()) - stored_at) AS seconds
        FROM checks WHERE pending""",
    "confirmed": f"""
        SELECT payment_id, state, updated_at AS at,
               date_part('epoch', updated_at - stored_at) AS seconds
        FROM payments WHERE state = 'confirmed'
        ORDER BY updated_at DESC LIMIT {CONFIRMED_SAMPLE}""",
    # An order's deadline is cleared when its case opens.
    "unacknowledged": """
        SELECT fulfilled_by AS payment_id, 'confirmed' AS state, acknowledge_by AS at,
               0::float8 AS seconds
        FROM orders WHERE acknowledge_by IS NOT NULL
        UNION ALL SELECT subject, 'confirmed', opened_at, 0 FROM cases
        WHERE kind = 'unacknowledged' AND closed_at IS NULL""",
}

LIST = {
    figure: f"""
    SELECT at, {PAYMENT_COLUMNS} FROM (
        SELECT at, payment_id FROM ({rows}) AS counted
        WHERE (at, payment_id) > ($1, $2) AND ($3::text IS NULL OR state = $3)
          AND ($4::int IS NULL OR width_bucket(seconds, $5::float8[]) = $4)
        ORDER BY at, payment_id LIMIT $6
    ) AS page JOIN payments p USING (payment_id) ORDER BY at, p.payment_id
    """
    for figure, rows in _ROWS.items()
}

UNSETTLED_BY_STATE = f"SELECT state, count(*) FROM ({_ROWS['unsettled']}) AS counted GROUP BY 1"

PENDING_BY_AGE = f"""
SELECT width_bucket(seconds, $1::float8[]), count(*), max(seconds)
FROM ({_ROWS["pending"]}) AS counted GROUP BY 1
"""

SECONDS_TO_CONFIRM = f"SELECT seconds FROM ({_ROWS['confirmed']}) AS counted"

COUNT_UNACKNOWLEDGED = f"SELECT count(*) FROM ({_ROWS['unacknowledged']} LIMIT 100000) AS capped"

COUNT_DELIVERIES = "SELECT count(*) FROM (SELECT FROM deliveries LIMIT 100000) AS capped"

OLDEST_DELIVERY_S = """
SELECT date_part('epoch', clock() - min(oldest)) FROM unnest($1::text[]) AS name,
LATERAL (SELECT min(queued_at) AS oldest FROM deliveries WHERE webhook = name) AS each
"""

# An overdue payment is checked slowly on purpose, and already has a case.
QUEUE_DELAYS_S = """
SELECT date_part('epoch', clock() - (SELECT min(due_at) FROM checks WHERE NOT overdue)) AS checks,
       date_part('epoch', clock() - min(first)) AS webhooks
FROM unnest($1::text[]) AS name,
LATERAL (SELECT min(due_at) AS first FROM deliveries WHERE webhook = name) AS each
"""

COUNT_ADJUSTMENTS = """
SELECT kind, status, count(*),
       count(*) FILTER (WHERE created_at > (SELECT clock()) - make_interval(days => $1)) AS recent
FROM adjustments GROUP BY kind, status ORDER BY kind, status
"""

SOURCES = """
SELECT network, source, healthy, problem, latest_ledger, latest_closed_at, reported_at
FROM source_health ORDER BY network, source
"""

# It is counted up to the last report and not to now, so that one failure does not grow by itself.
SECONDS_FAILING = """
SELECT network, source, date_part('epoch', reported_at - failing_since) FROM source_health
"""

# Replicas know of different ledgers, so the one that closed last is kept.
REPORT_SOURCES = """
INSERT INTO source_health
SELECT *, clock(), CASE WHEN NOT healthy THEN clock() END
FROM unnest($1::text[], $2::text[], $3::bool[], $4::text[], $5::bigint[], $6::timestamptz[])
    AS report (network, source, healthy)
ON CONFLICT (network, source) DO UPDATE
SET healthy = excluded.healthy, problem = excluded.problem, reported_at = excluded.reported_at,
    failing_since = CASE WHEN NOT excluded.healthy
                         THEN least(source_health.failing_since, excluded.failing_since) END,
    latest_ledger = CASE WHEN excluded.latest_closed_at < source_health.latest_closed_at
                         THEN source_health.latest_ledger
                         ELSE coalesce(excluded.latest_ledger, source_health.latest_ledger) END,
    latest_closed_at = greatest(excluded.latest_closed_at, source_health.latest_closed_at)
"""

FORGET_SOURCES = "DELETE FROM source_health"
