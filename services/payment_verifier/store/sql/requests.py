"""Payment requests, and which of them each credit belongs to."""

from payment_verifier.store.sql.credits import LOCK

INSERT = """
INSERT INTO requests (payment_id, order_id, network, account, reference, asset, or_more, opens_at,
                      pay_by, outstanding)
SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[],
                     $7::bool[], $8::timestamptz[], $9::timestamptz[], $10::text[]::numeric[])
"""

UPDATE = """
UPDATE requests r SET state = new.state, outstanding = new.outstanding, overdue_at = new.overdue_at
FROM unnest($1::text[], $2::text[], $3::text[]::numeric[], $4::timestamptz[])
    AS new (payment_id, state, outstanding, overdue_at)
WHERE r.payment_id = new.payment_id
"""

_IS_OPEN = "state IN ('awaiting_customer', 'awaiting_provider')"

# After a restore, a request has its credits back before it is confirmed again.
_HAS_CREDITS = """
EXISTS (SELECT FROM credits c
        WHERE coalesce(c.payment_id, c.sent_for) = {} AND c.payment_id IS NOT NULL)
"""

OPEN_WITH_REFERENCES = f"""
SELECT r.reference, r.payment_id, r.network, r.opens_at, r.pay_by FROM requests r
WHERE r.reference = ANY($1::text[]) AND r.{_IS_OPEN}
  AND (SELECT {_IS_OPEN} FROM payments WHERE payment_id = r.payment_id)
  AND NOT {_HAS_CREDITS.format("r.payment_id")}
"""

PAID_AMONG = f"SELECT id FROM unnest($1::text[]) AS id WHERE {_HAS_CREDITS.format('id')}"

# The condition on `overdue_at` lets an index find the few that await a claim.
AWAITED_ASSETS = """
SELECT asset, min(opens_at), max(pay_by) FROM requests
WHERE network = $1 AND account = $2
  AND (state = 'awaiting_customer' OR state = 'awaiting_provider' AND overdue_at IS NOT NULL)
GROUP BY asset
"""

QUEUE = """
INSERT INTO request_queue (payment_id)
SELECT payment_id FROM requests WHERE payment_id = ANY($1::text[])
"""

QUEUE_FOR_BALANCES = f"""
INSERT INTO request_queue (payment_id)
SELECT payment_id FROM requests WHERE {_IS_OPEN} AND reference = ANY(array(
    SELECT reference FROM claimable_balances
    WHERE network = $1 AND account = $2 AND balance_id = ANY($3::text[])))
"""

# One replica matches at a time, so two batches never disagree about whose a credit is.
TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtext(current_schema() || ' credits'))"

# A credit stays with the payment that has taken it, or the request that has counted it. Otherwise
# it belongs to the open request in whose time it was sent or, failing that, to the latest one made
# before it was sent.
_OWNER = f"""
coalesce(c.payment_id, (
    SELECT payment_id FROM requests
    WHERE payment_id = c.sent_for AND c.standing IN ('part_payment', 'in_review')
), (
    SELECT payment_id FROM requests
    WHERE reference = c.reference AND network = c.network
      AND opens_at <= coalesce(c.sent_at, c.closed_at)
    ORDER BY {_IS_OPEN} AND coalesce(c.sent_at, c.closed_at) <= pay_by DESC,
             opens_at DESC, position DESC
    LIMIT 1))
"""

DUE_CREDITS = f"""
SELECT credit_id, reference, CASE WHEN reference IS NOT NULL THEN {_OWNER} END
FROM credits c WHERE due_at <= (SELECT clock()) ORDER BY due_at LIMIT $1
"""

LOCK_CREDITS_UNLESS_HELD = f"{LOCK} SKIP LOCKED"

DUE_REQUESTS = """
WITH queued AS (
    DELETE FROM request_queue
    WHERE id = ANY(array(SELECT id FROM request_queue ORDER BY id LIMIT $1))
    RETURNING payment_id
)
SELECT payment_id FROM queued
UNION (SELECT payment_id FROM requests WHERE overdue_at <= (SELECT clock()) LIMIT $1)
UNION (SELECT payment_id FROM watched_accounts a, LATERAL (
           SELECT payment_id FROM requests
           WHERE state = 'awaiting_customer' AND account = a.account AND network = a.network
             AND pay_by < a.read_to AND opens_at >= a.read_from
           LIMIT $1) AS ended
       LIMIT $1)
"""

# Run this before CREDITS, so that every credit in the period that it vouches for is then seen.
READ = """
SELECT r.payment_id, r.order_id, r.or_more, r.pay_by,
       coalesce(a.read_from <= r.opens_at AND r.pay_by < a.read_to, false) AS read_through,
       EXISTS (SELECT FROM account_gaps g
               WHERE (g.network, g.account) = (r.network, r.account)
                 AND g.since <= r.pay_by AND r.opens_at <= g.until) AS has_a_gap,
       (SELECT coalesce(sum(amount), 0) FROM claimable_balances b
        WHERE b.reference = r.reference AND b.claimed_at IS NULL AND b.network = r.network
          AND b.asset = r.asset AND b.closed_at BETWEEN r.opens_at AND r.pay_by) AS claimable
FROM requests r LEFT JOIN watched_accounts a USING (network, account)
WHERE r.payment_id = ANY($1::text[]) ORDER BY r.position
"""

_SENT_FOR = """
({0}.reference, {0}.network) = (c.reference, c.network)
AND coalesce(c.sent_at, c.closed_at) BETWEEN {0}.opens_at AND {0}.pay_by
"""

# It was sent for the request, and has paid a payment that it was not sent for.
_TAKEN_FROM_IT = f"""
c.payment_id IS NOT NULL AND {_SENT_FOR.format("r")} AND (
    SELECT {_SENT_FOR.format("taker")} FROM requests taker WHERE payment_id = c.payment_id
) IS NOT TRUE
"""

# Anyone can send any number of credits under a reference, so those that matter most come first.
CREDITS = f"""
SELECT r.payment_id, c.credit_id, c.tx_hash FROM requests r, LATERAL (
    SELECT credit_id, tx_hash FROM credits c
    WHERE c.reference = r.reference AND c.closed_at >= r.opens_at
      AND ({_OWNER} = r.payment_id OR {_TAKEN_FROM_IT})
    ORDER BY c.payment_id IS NOT NULL OR c.standing IN ('part_payment', 'in_review') DESC,
             c.asset = r.asset AND coalesce(c.sent_at, c.closed_at) <= r.pay_by DESC,
             c.amount DESC, c.credit_id
    LIMIT $2) AS c
WHERE r.payment_id = ANY($1::text[])
"""

SECONDS_UNTIL_DUE = """
SELECT extract(epoch FROM least((SELECT min(due_at) FROM credits),
                                (SELECT min(overdue_at) FROM requests)) - clock())::float8
"""

_LIKELY = """
SELECT order_id, payment_id, outstanding, opens_at FROM requests r
WHERE account = c.account AND network = c.network AND asset = c.asset AND outstanding > 0
  AND opens_at BETWEEN c.sent_at - interval '7 days' AND c.sent_at + interval '1 minute'
  AND (SELECT fulfilled_by IS NULL FROM orders WHERE order_id = r.order_id)
"""

# Unpaid requests that a credit would complete: the exact amount first, and then the most recent.
SUGGESTIONS = f"""
SELECT c.credit_id, order_id, payment_id, outstanding::text, opens_at AS submitted_at
FROM (SELECT credit_id, account, network, asset, amount, coalesce(sent_at, closed_at) AS sent_at
      FROM credits WHERE credit_id = ANY($1::text[])) AS c,
LATERAL (
    SELECT * FROM (
        ({_LIKELY} AND outstanding = c.amount ORDER BY opens_at DESC LIMIT $2)
        UNION ALL
        ({_LIKELY} AND or_more AND outstanding < c.amount ORDER BY opens_at DESC LIMIT $2)
    ) AS either ORDER BY outstanding = c.amount DESC, opens_at DESC LIMIT $2) AS likely
ORDER BY c.credit_id, outstanding = c.amount DESC, opens_at DESC, payment_id
"""
