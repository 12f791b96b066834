"""What a database that was restored from a backup has to learn again."""

from payment_verifier.store.sql.claims import INSERT_CREDITS

RELEARN_CLAIMS = """
INSERT INTO claims SELECT * FROM unnest($1::text[], $2::text[], $3::bool[]) ON CONFLICT DO NOTHING
"""

RELEARN_CREDITS = f"""
{INSERT_CREDITS} ON CONFLICT (credit_id) DO UPDATE SET payment_id = excluded.payment_id,
    due_at = clock()
WHERE credits.payment_id IS NULL
"""

RELEARN_FULFILMENTS = """
INSERT INTO orders (order_id, fulfilled_by) SELECT * FROM unnest($1::text[], $2::text[])
ON CONFLICT (order_id) DO UPDATE SET fulfilled_by = excluded.fulfilled_by
WHERE orders.fulfilled_by IS NULL
"""

CONFIRMED_AMONG = """
SELECT payment_id FROM payments WHERE payment_id = ANY($1::text[]) AND state = 'confirmed'
"""

# Adds the rows that `{forgotten}` says the database lacks, keeping each subject's highest version.
_ADD_FORGOTTEN = """
INSERT INTO forgotten (kind, subject, order_id, version, event)
SELECT DISTINCT ON (subject) $1::text, subject, order_id, version, event::json
FROM unnest($2::text[], $3::text[], $4::int[], $5::text[]) WITH ORDINALITY
    AS told (subject, order_id, version, event, place)
WHERE {forgotten} ORDER BY subject, version DESC, place DESC
ON CONFLICT (subject, kind) DO UPDATE
SET (version, event, due_at) = (excluded.version, excluded.event, clock())
WHERE excluded.version >= forgotten.version
"""
ADD_FORGOTTEN = _ADD_FORGOTTEN.format(forgotten="true")
ADD_FORGOTTEN_STATUSES = _ADD_FORGOTTEN.format(
    forgotten="version > coalesce((SELECT version FROM payments WHERE payment_id = subject), 0)"
)
ADD_FORGOTTEN_WITHHELD = _ADD_FORGOTTEN.format(
    forgotten="NOT EXISTS (SELECT FROM payments WHERE payment_id = subject)"
)
# An adjustment's first version cannot fall.
ADD_FORGOTTEN_ADJUSTMENTS = _ADD_FORGOTTEN.format(
    forgotten="""
    version > coalesce((SELECT state_version FROM adjustments WHERE adjustment_id = subject), 1)
    """
)

OF_ORDERS = """
SELECT subject, kind, order_id, version, event FROM forgotten WHERE order_id = ANY($1::text[])
"""

DELETE_FORGOTTEN = """
DELETE FROM forgotten WHERE (subject, kind) IN (SELECT * FROM unnest($1::text[], $2::text[]))
"""

TAKE_ADJUSTMENT = """
DELETE FROM forgotten WHERE kind = 'adjustment' AND subject = $1
RETURNING version, event ->> 'status' AS status
"""

FORGOTTEN_DUE = "SELECT order_id FROM forgotten WHERE due_at IS NOT NULL LIMIT $1"

# A row whose order is not stored yet may be in use by the transaction that stores it.
FORGOTTEN_SEEN = """
UPDATE forgotten SET due_at = NULL WHERE (subject, kind) IN (
    SELECT subject, kind FROM forgotten WHERE order_id = ANY($1::text[]) FOR UPDATE SKIP LOCKED)
"""

ANY_FORGOTTEN = "SELECT count(*) > 0, bool_or(kind = 'record') FROM forgotten"

REFUNDS_TO_RECORD = """
SELECT event FROM forgotten JOIN refunds ON payment_id = subject
WHERE kind = 'record' AND state = 'needs_review'
"""

TAKE_WITHHELD = """
DELETE FROM forgotten WHERE kind = 'withheld' AND subject IN (
    SELECT subject FROM forgotten WHERE kind = 'withheld' LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING subject, order_id
"""

# No index is by time, so this goes through them all. It runs only when Kafka has lost records.
ADJUSTED_SINCE = """
SELECT adjustment_id FROM adjustments
WHERE adjustment_id > $1 AND updated_at >= coalesce($2::timestamptz, '-infinity')
ORDER BY adjustment_id LIMIT $3
"""

NOTE_RESTORE = """
INSERT INTO restores (backed_up_at) SELECT greatest(
    (SELECT max(updated_at) FROM payments WHERE state = 'confirmed'),
    (SELECT max(reported_at) FROM source_health))
"""
