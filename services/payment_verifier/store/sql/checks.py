"""The queue of payments and refunds that the rails check."""

from counterfoil_chassis.db.work_queue import WorkQueue, seconds_until_due
from payment_verifier.store.sql.orders import PAYMENTS_AND_REFUNDS

_CHECKS = WorkQueue("checks", key=("payment_id",), fence="checks")

_FOR_RAIL = """
p.payment_id, p.order_id, p.network, p.reference, p.state, p.reason, p.version, p.stored_at,
p.expires_at, p.sending, p.facts, c.memory, c.checks, p.request, (SELECT clock())
"""

_LEASE = _CHECKS.lease(
    where="network = $3 AND overdue = $4",
    also_set="leased = true, prompted = false",
    returning="payment_id, memory, checks",
)
LEASE_DUE = f"""
WITH c AS ({_LEASE}) SELECT {_FOR_RAIL} FROM c,
LATERAL (SELECT * FROM {PAYMENTS_AND_REFUNDS} p WHERE payment_id = c.payment_id LIMIT 1) p
"""

PROMPT_FRESH = """
UPDATE checks SET due_at = (SELECT clock()) WHERE payment_id = ANY(array(
    SELECT payment_id FROM checks
    WHERE network = $1 AND NOT overdue AND due_at > (SELECT clock()) AND NOT leased
    FOR UPDATE SKIP LOCKED))
"""

# One reference at a time. Until the table has statistics, `= ANY` would read all of it.
_WITH_REFERENCES = f"""
(SELECT DISTINCT unnest($2::text[])) AS wanted (name),
LATERAL (SELECT * FROM {PAYMENTS_AND_REFUNDS} p WHERE reference = name AND network = $1 OFFSET 0) p
"""

FIND_OPEN = f"""
SELECT {_FOR_RAIL} FROM {_WITH_REFERENCES},
LATERAL (SELECT * FROM checks WHERE payment_id = p.payment_id LIMIT 1) c
"""

PAYMENTS_WITH_REFERENCES = f"SELECT payment_id, order_id, reference FROM {_WITH_REFERENCES}"

NEXT_DUE = f"""
SELECT coalesce(({seconds_until_due("checks", where="network = $1 AND NOT overdue")}), 'infinity'),
       coalesce(({seconds_until_due("checks", where="network = $1 AND overdue")}), 'infinity')
"""
