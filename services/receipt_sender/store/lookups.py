"""Finds receipts by what a customer can tell support: a number, a Message-ID or an address."""

from counterfoil_chassis.db.database import Database

LIMIT = 50

_FIND = f"""
SELECT receipt_key FROM (
    SELECT receipt_key, position FROM receipts WHERE receipt_key = ANY(ARRAY(
        SELECT $1::text
        UNION ALL SELECT receipt_key FROM snapshots JOIN receipts USING (payment_id)
                  WHERE digits = $2 AND kind = 'receipt'
        UNION ALL SELECT receipt_key FROM receipts
                  WHERE receipt_digits(receipt_key) COLLATE "C" = $2 AND receipt_key LIKE 'credit%'
        UNION ALL SELECT receipt_key FROM attempts WHERE attempt_id = $3
        UNION ALL SELECT receipt_key FROM attempts WHERE provider_message_id IN ($1, lower($1))
        UNION ALL (SELECT receipt_key FROM attempts WHERE address_hash = $4
                   ORDER BY started_at DESC LIMIT {LIMIT})))
    UNION SELECT receipt_key, position FROM receipts WHERE customer_id = ANY($5::text[])
    UNION SELECT receipt_key, position FROM receipts WHERE order_id = $1
    UNION SELECT receipt_key, position FROM receipts WHERE payment_id = $1
) AS found ORDER BY position DESC LIMIT {LIMIT}
"""

_CUSTOMERS_AT = "SELECT customer_id FROM recipients WHERE address_hash = $1 ORDER BY 1 LIMIT 10"

_UNDELIVERED_TO = """
SELECT receipt_key, position FROM (
    SELECT receipt_key, position FROM receipts
    WHERE receipt_key = ANY(ARRAY(SELECT receipt_key FROM attempts WHERE address_hash = $1))
      AND state IN ('suppressed', 'bounced', 'failed') OFFSET 0
) AS found WHERE position < $2 ORDER BY position DESC LIMIT $3
"""


async def find(
    db: Database,
    text: str,
    *,
    digits: str | None,
    attempt_id: str | None,
    address_hash: str | None,
    customer_ids: list[str],
) -> list[str]:
    """The keys of the receipts that match any of these, newest first."""
    rows = await db.fetch(_FIND, text, digits, attempt_id, address_hash, [text, *customer_ids])
    return [key for (key,) in rows]


async def customers_at(db: Database, address_hash: str) -> list[str]:
    return [customer_id for (customer_id,) in await db.fetch(_CUSTOMERS_AT, address_hash)]


async def undelivered_to(
    db: Database, address_hash: str, before: int, limit: int
) -> tuple[list[str], str | None]:
    """A page of keys, newest first, and the next page's cursor. The first has `before` 0."""
    rows = await db.fetch(_UNDELIVERED_TO, address_hash, before or 2**62, limit + 1)
    more = str(rows[limit - 1]["position"]) if rows[limit:] else None
    return [row["receipt_key"] for row in rows[:limit]], more
