"""Credits, and where each stands until a payment takes it (G11)."""

from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.store.sql import totals
from payment_verifier.store.sql.orders import PAYMENT_COLUMNS

ARRIVED_AT = "coalesce(c.closed_at, c.recorded_at)"

# A claim that version 0.1 stored holds every credit of its transaction.
CREDIT_COLUMNS = f"""
c.credit_id, c.tx_hash, c.destination, c.asset, c.amount::text, c.amount_minor, c.payer, c.network,
c.account, c.ledger, {ARRIVED_AT}, coalesce(c.sent_at, {ARRIVED_AT}), c.recorded_at,
c.unclaimed_at, c.memo_type, c.memo, c.reference,
coalesce(c.payment_id, (SELECT payment_id FROM claims WHERE tx_hash = c.tx_hash AND whole)),
c.standing, c.sent_for, c.set_aside_rule, c.set_aside_by, c.set_aside_reason, c.version, c.detail
"""

LOCK = f"""
SELECT {CREDIT_COLUMNS} FROM credits c WHERE credit_id = ANY($1::text[])
ORDER BY credit_id FOR NO KEY UPDATE OF c
"""

# `{where}` is made of FILTERS, each with its parameter's number. What a refund paid to a buyer is
# stored only so that it serves one refund, and is left out.
_MATCHING = f"""
FROM credits c
WHERE {{where}}
  AND (c.account IS NOT NULL OR starts_with(c.payment_id, '{REFUND_SUBJECT}') IS NOT TRUE)
"""
_LISTED = f"""
{CREDIT_COLUMNS},
(SELECT order_id FROM payments WHERE payment_id = coalesce(c.payment_id, c.sent_for))
"""
_NEWEST_FIRST = "ORDER BY {order} DESC, credit_id DESC LIMIT $1"

LIST = f"SELECT {_LISTED} {_MATCHING} {_NEWEST_FIRST}"

# No index serves a network, an account or an asset, so only the hours that have such a credit are
# read. `{totals}` is made of TOTAL_FILTERS, and `{hours}` of HOUR_FILTERS.
LIST_BY_HOUR = f"""
SELECT {_LISTED}
FROM (SELECT * FROM ({totals.spans("destination_endings IS NOT NULL AND {totals}")}) AS spans
      WHERE {{hours}} ORDER BY hour DESC) AS spans,
LATERAL (SELECT * {_MATCHING} AND {ARRIVED_AT} BETWEEN first_at AND last_at {_NEWEST_FIRST}) AS c
ORDER BY hour DESC, {ARRIVED_AT} DESC, credit_id DESC LIMIT $1
"""

TOTAL_FILTERS = {
    "network": "network = {0}",
    "account": f"(account = {{0}} OR {totals.ENDING} = ANY(destination_endings))",
    "asset": "asset = {0}",
    "unpaid_statuses": f"""figure = ANY(array(
        SELECT {totals.FIGURE_OF_STANDING} FROM unnest({{0}}::text[]) AS standing))""",
}
HOUR_FILTERS = {"since": "last_at >= {0}", "until": "first_at < {0}", "page_at": "first_at <= {0}"}

# Each of these gives newest first. PostgreSQL overestimates how many credits these filters match,
# and would read all of credits_by_time for a few, so the last two are orders that it cannot serve.
BY_TIME = ARRIVED_AT
BY_TIME_AFTER_FILTERING = f"{ARRIVED_AT} + interval '0'"
BY_TIME_IN_ONE_STANDING = f"c.standing DESC, {ARRIVED_AT}"

# A credit's id is its transaction's, alone or followed by a colon, so the primary key finds it.
NAMED = "(c.credit_id = {0} OR c.credit_id > {0} || ':' AND c.credit_id < {0} || ';')"

FILTERS = {
    "credit_id": "c.credit_id = {0}",
    "network": "c.network = {0}",
    "account": "{0} IN (c.account, c.destination)",
    "asset": "c.asset = {0}",
    "tx_hash": f"({NAMED} OR {NAMED.format('lower({0})')})",
    "payment_id": "coalesce(c.payment_id, c.sent_for) = {0}",
    "order_id": """coalesce(c.payment_id, c.sent_for)
                   = ANY(array(SELECT payment_id FROM payments WHERE order_id = {0}))""",
    "since": f"{ARRIVED_AT} >= {{0}}",
    "until": f"{ARRIVED_AT} < {{0}}",
    "set_aside_rule": "c.payment_id IS NULL AND c.set_aside_rule = {0}",
    "unpaid_statuses": "c.payment_id IS NULL AND c.standing = ANY({0}::text[])",
    "statuses_or_paid": "(c.payment_id IS NOT NULL OR c.standing = ANY({0}::text[]))",
    "page_at": f"{ARRIVED_AT} <= {{0}}",
    # It follows `page_at`, whose parameter is {1}.
    "page_id": f"({ARRIVED_AT} < {{1}} OR c.credit_id < {{0}})",
}

RECORD = """
INSERT INTO credits (credit_id, network, tx_hash, account, destination, asset, amount, amount_minor,
                     payer, closed_at, unclaimed_at, detail, due_at)
SELECT credit_id, network, tx_hash, destination, destination, asset, amount::numeric, amount_minor,
       payer, closed_at, clock() + make_interval(secs => wait_s), detail::json, clock()
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bigint[],
            $8::text[], $9::timestamptz[], $10::float8[], $11::text[])
    AS new (credit_id, network, tx_hash, destination, asset, amount, amount_minor, payer,
            closed_at, wait_s, detail)
ON CONFLICT (credit_id) DO UPDATE
SET (account, amount_minor, unclaimed_at, detail, due_at) = (
    excluded.account, excluded.amount_minor, excluded.unclaimed_at, excluded.detail, clock())
WHERE credits.account IS NULL
"""

PLACE = """
UPDATE credits c
SET (standing, sent_for, set_aside_rule, set_aside_by, set_aside_reason, due_at, version) = (
        new.standing, new.sent_for, new.rule, new.operator, new.reason, new.due_at, new.version),
    payment_id = coalesce(c.payment_id, new.payment_id)
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
            $8::timestamptz[], $9::int[])
    AS new (credit_id, payment_id, standing, sent_for, rule, operator, reason, due_at, version)
WHERE c.credit_id = new.credit_id
"""

_FREE_AMONG = """
SELECT credit_id FROM credits WHERE credit_id = ANY($1::text[]) AND payment_id IS NULL
ORDER BY credit_id FOR NO KEY UPDATE
"""

MAKE_DUE = f"UPDATE credits SET due_at = clock() WHERE credit_id = ANY(array({_FREE_AMONG}))"

# The worker looks at it once more, because a request may be showing it as late money.
SET_ASIDE = f"""
UPDATE credits
SET standing = 'set_aside', set_aside_rule = $2, set_aside_by = $3, set_aside_reason = $4,
    due_at = clock(), version = version + 1
WHERE credit_id = ANY(array({_FREE_AMONG})) RETURNING credit_id
"""

REFUND_FAILED = f"""
UPDATE credits
SET standing = 'unclaimed', set_aside_rule = NULL, set_aside_reason = NULL, due_at = clock(),
    version = version + 1
WHERE credit_id = ANY(array({_FREE_AMONG})) AND set_aside_rule = 'refunded'
"""

NAMED_BY = f"""
SELECT {PAYMENT_COLUMNS},
       EXISTS (SELECT FROM cases WHERE subject = p.payment_id AND closed_at IS NULL
                                   AND kind = 'landed_after_close'),
       decision.actor, decision.detail ->> 'reason'
FROM payments p LEFT JOIN LATERAL (
    SELECT actor, detail FROM evidence
    WHERE subject = p.payment_id AND kind IN ('close', 'case_dismissed') AND p.state = 'closed'
    ORDER BY id DESC LIMIT 1) AS decision ON true
WHERE p.state NOT IN ('confirmed', 'definitively_failed') AND p.payment_id = ANY(array(
    SELECT payment_id FROM payments WHERE reference = ANY($1::text[])
    UNION ALL SELECT payment_id FROM payments WHERE aliases && $1))
"""

ADD_SHOP_ASSETS = """
INSERT INTO shop_assets SELECT * FROM unnest($1::text[], $2::text[], $3::numeric[])
ON CONFLICT DO NOTHING
"""

SHOP_ASSETS = "SELECT network, asset, min(scale) FROM shop_assets GROUP BY network, asset"

# For what was set aside before the shop was known to take its asset.
RECONSIDER_ASSETS = """
UPDATE credits SET due_at = clock() WHERE credit_id = ANY(array(
    SELECT credit_id FROM credits
    WHERE set_aside_rule = 'other_asset' AND payment_id IS NULL AND due_at IS NULL
      AND ((network, asset) IN (SELECT network, asset FROM shop_assets) OR asset = ANY($1::text[]))
      AND asset = ANY($1 || array(SELECT asset FROM shop_assets))
    FOR NO KEY UPDATE SKIP LOCKED))
"""
