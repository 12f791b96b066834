"""All of the service's SQL."""

# Storing takes this lock shared and erasing takes it exclusively, so that a body cannot be stored
# in the middle of the erasure of its address.
TAKE_ERASURE_LOCK = "SELECT pg_advisory_xact_lock('erased_addresses'::regclass::bigint)"
# Storing reads no queue table, so it can reuse its plans instead of making them for each batch.
BEGIN_STORING = """
SELECT pg_advisory_xact_lock_shared('erased_addresses'::regclass::bigint),
    set_config('plan_cache_mode', 'force_generic_plan', true)
"""

# Returns the events that are new. The order keeps two replicas from deadlocking on repeats.
INSERT_EVENTS = """
INSERT INTO events (event_id, provider, kind, state, cause, attempt_id, provider_message_id,
    published, problem, raw, address_marks, occurred_at, complaint, recipient_hash)
SELECT event_id, provider, kind, state, cause, attempt_id, provider_message_id, published, problem,
    CASE WHEN erased.mark IS NULL THEN raw END,
    CASE WHEN erased.mark IS NULL THEN marks::bigint[] END,
    occurred_at, complaint, decode(recipient_hash, 'hex')
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
        $8::boolean[], $9::text[], $10::bytea[], $11::text[], $12::timestamptz[], $13::boolean[],
        $14::text[])
    AS e(event_id, provider, kind, state, cause, attempt_id, provider_message_id, published,
        problem, raw, marks, occurred_at, complaint, recipient_hash)
LEFT JOIN LATERAL (
    SELECT mark FROM erased_addresses WHERE mark = ANY(marks::bigint[]) LIMIT 1
) AS erased ON true
ORDER BY event_id COLLATE "C"
ON CONFLICT (event_id) DO NOTHING
RETURNING event_id
"""

# Returns the event that each token is bound to, whether just now or earlier.
BIND_TOKENS = """
INSERT INTO mailgun_tokens (signed_digest, event_digest)
SELECT * FROM unnest($1::bytea[], $2::bytea[]) ORDER BY 1
ON CONFLICT (signed_digest) DO UPDATE SET event_digest = mailgun_tokens.event_digest
RETURNING signed_digest, event_digest
"""

ERASE = """
WITH remembered AS (
    INSERT INTO erased_addresses SELECT unnest($1::bigint[]) ON CONFLICT DO NOTHING
)
UPDATE events SET raw = NULL, address_marks = NULL WHERE raw IS NOT NULL AND address_marks && $1
"""

MAILBOX_POSITION = """
SELECT coalesce(uid_validity, 0) AS uid_validity, coalesce(last_uid, 0) AS last_uid, caught_up_at,
    clock() AS now
FROM (SELECT) AS always LEFT JOIN mailboxes ON name = $1
"""

MOVE_MAILBOX_POSITION = """
INSERT INTO mailboxes VALUES ($1, $2, $3, $4)
ON CONFLICT (name) DO UPDATE SET uid_validity = $2, last_uid = $3, caught_up_at = $4
"""

_EVENTS = """
SELECT id, event_id, provider, kind, state, cause, attempt_id, provider_message_id, published,
    problem, received_at, raw IS NOT NULL AS has_body
FROM events
"""

LIST_EVENTS = f"""
{_EVENTS}
WHERE ($1::bigint = 0 OR id < $1) AND ($2::text IS NULL OR attempt_id = $2)
    AND (NOT $3 OR problem IS NOT NULL)
ORDER BY id DESC LIMIT $4
"""

EVENT = f"{_EVENTS} WHERE event_id = $1"

EMAIL_EVENTS_BETWEEN = """
SELECT id, event_id, occurred_at, provider, kind, state, cause, complaint, attempt_id,
    provider_message_id, encode(recipient_hash, 'hex') AS recipient_hash
FROM events
WHERE id > $1 AND occurred_at IS NOT NULL
    AND received_at BETWEEN coalesce($2::timestamptz, '-infinity') AND $3
ORDER BY id LIMIT $4
"""

EVENT_BODY = "SELECT raw FROM events WHERE event_id = $1"
