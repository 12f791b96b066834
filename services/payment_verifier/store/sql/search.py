"""Lists and searches of payments."""

from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.store.sql.credits import NAMED
from payment_verifier.store.sql.orders import PAYMENT_COLUMNS

WITH_AN_OUTCOME = """
SELECT payment_id, version FROM payments
WHERE payment_id = ANY($1::text[]) AND state <> 'confirmation_pending'
"""

# One index serves with and without a state: each state is read in order, then they are merged.
LIST_PAYMENTS = f"""
SELECT {PAYMENT_COLUMNS} FROM payments p WHERE payment_id = ANY(array(
    SELECT payment_id FROM unnest($1::text[]) AS wanted (state),
    LATERAL (SELECT payment_id, updated_at FROM payments
             WHERE state = wanted.state COLLATE "C" AND (updated_at, payment_id) > ($2, $3)
               AND updated_at < coalesce($4::timestamptz, 'infinity')
             ORDER BY updated_at, payment_id LIMIT $5) AS page
    ORDER BY updated_at, payment_id LIMIT $5))
ORDER BY updated_at, payment_id
"""

LIST_PAYMENTS_OF_CUSTOMER = f"""
SELECT {PAYMENT_COLUMNS} FROM payments p
WHERE customer_id = $6 AND state = ANY($1::text[]) AND (updated_at, payment_id) > ($2, $3)
  AND updated_at < coalesce($4::timestamptz, 'infinity')
ORDER BY updated_at, payment_id LIMIT $5
"""

FULFILLING_PAYMENTS = "SELECT fulfilled_by FROM orders WHERE order_id = ANY($1::text[])"

# With a LIMIT here, the planner would expect to fill it early in a scan of the whole table.
_NAMED_CREDITS = f"""
unnest($1::text[]) AS wanted,
LATERAL (SELECT * FROM credits c WHERE {NAMED.format("wanted")} OFFSET 0) AS c
"""

# Terms are read as a range, so that only the primary key gives their order. Where a few terms are
# very common, the planner would otherwise read the whole index by time to look for a rare one.
SEARCH = f"""
SELECT {PAYMENT_COLUMNS} FROM payments p WHERE payment_id = ANY(array(
    SELECT payment_id FROM payments WHERE payment_id = ANY($1::text[])
    UNION ALL SELECT payment_id FROM payments WHERE order_id = ANY($1)
    UNION ALL SELECT payment_id FROM payments WHERE reference = ANY($1)
    UNION ALL SELECT payment_id FROM payments WHERE aliases && $1
    UNION ALL SELECT payment_id FROM adjustments WHERE adjustment_id = ANY($1)
    UNION ALL SELECT coalesce(payment_id, sent_for) FROM {_NAMED_CREDITS}
    UNION ALL SELECT payment_id FROM unnest($1) AS term, term_hash(term) AS wanted,
              LATERAL (SELECT payment_id FROM search_terms WHERE term_hash BETWEEN wanted AND wanted
                       ORDER BY term_hash DESC, stored_at DESC LIMIT $2) AS latest
    UNION ALL SELECT payment_id FROM unnest($1) AS id,
              LATERAL (SELECT payment_id FROM payments WHERE customer_id = id
                       ORDER BY stored_at DESC LIMIT $2) AS latest))
ORDER BY stored_at DESC, payment_id LIMIT $2
"""

ADD_TERMS = """
INSERT INTO search_terms SELECT term_hash(term), stored_at, payment_id
FROM unnest($1::text[], $2::timestamptz[], $3::text[]) AS new (term, stored_at, payment_id)
ON CONFLICT DO NOTHING
"""

SEARCH_ORDERS = f"""
SELECT order_id FROM orders WHERE order_id = ANY($1::text[])
UNION (SELECT order_id FROM refusals WHERE payment_id = ANY($1) LIMIT $2)
UNION (SELECT order_id FROM refunds WHERE reference = ANY($1) LIMIT $2)
UNION SELECT order_id FROM refunds
      WHERE payment_id = ANY(array(SELECT '{REFUND_SUBJECT}' || unnest($1)))
"""

_FOR_NO_ORDER = """
payment_id IS NULL AND sent_for IS NULL AND account IS NOT NULL
AND (SELECT true FROM claims WHERE tx_hash = c.tx_hash AND whole) IS NULL
"""

# It is read as a range for the same reason as the search terms are.
_LATEST_WITH = f"""
SELECT c.* FROM unnest($1) AS wanted, LATERAL (
    SELECT credit_id, closed_at FROM credits c
    WHERE {{0}} BETWEEN wanted AND wanted AND due_at IS NULL AND {_FOR_NO_ORDER}
    ORDER BY {{0}} DESC, closed_at DESC LIMIT $2) AS c
"""

# The indexes by payer and memo leave out the credits that are still due, which are the newest few.
SEARCH_CREDITS_FOR_NO_ORDER = f"""
SELECT credit_id FROM (
    SELECT credit_id, closed_at FROM {_NAMED_CREDITS} WHERE {_FOR_NO_ORDER}
    UNION {_LATEST_WITH.format("payer")}
    UNION {_LATEST_WITH.format("memo")}
    UNION SELECT credit_id, closed_at
          FROM (SELECT * FROM credits WHERE due_at IS NOT NULL ORDER BY due_at OFFSET 0) AS c
          WHERE (payer = ANY($1) OR memo = ANY($1)) AND {_FOR_NO_ORDER}) AS found
ORDER BY closed_at DESC, credit_id LIMIT $2
"""

LATEST_EVIDENCE = """
SELECT subject, at, kind, actor, detail FROM evidence WHERE subject = ANY($1::text[])
ORDER BY id DESC LIMIT $2
"""
