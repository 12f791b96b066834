"""Removes free text from the tables that every service has."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from counterfoil_chassis.db.compressed_json import CompressedJson
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.kafka.subscription import dead_letter_subject
from counterfoil_contracts.erasure import ERASED_TEXT, json_without_text

ERASED_SUMMARY = "This summary was erased with the customer's other text."

# A letter keeps its state. An open one may stand for money that nobody is watching (G9).
_LETTERS = """
UPDATE dead_letters SET key = NULL, value = NULL, redacted = true, field = split_part(field, '.', 1)
WHERE order_id = ANY($1::text[]) OR digest = ANY($2::bytea[])
RETURNING id
"""

_EVIDENCE = """
UPDATE evidence SET detail = erased_detail(detail)::json
WHERE subject = ANY($1::text[]) AND kind <> ALL($2::text[])
    AND detail::text <> erased_detail(detail)
"""

_LOCK_CASES = """
SELECT id, detail::text FROM cases WHERE order_id = ANY($1::text[]) OR subject = ANY($2::text[])
ORDER BY id FOR UPDATE
"""

_CASES = """
UPDATE cases SET detail = new.detail::json,
    summary = CASE WHEN kind = ANY($3::text[]) THEN $4 ELSE summary END,
    resolution = CASE WHEN closed_by IS NULL THEN resolution ELSE $5 END
FROM unnest($1::bigint[], $2::text[]) AS new (id, detail) WHERE cases.id = new.id
"""


class JsonColumn(NamedTuple):
    """A column that holds JSON, in rows that are found by the column `by`."""

    table: str
    by: str
    name: str
    type: Literal["text", "json", "bytea"] | CompressedJson

    async def erase(self, tx: Transaction, wanted: Collection[str]) -> None:
        table, by, name, kind = self
        as_bytes = kind not in ("text", "json")
        rows = await tx.fetch(
            f"""SELECT ctid::text, {name if as_bytes else f"{name}::text"} FROM {table}
            WHERE {by} = ANY($1::text[]) AND {name} IS NOT NULL ORDER BY {by} FOR NO KEY UPDATE""",
            wanted,
        )
        if rows:
            value = "new.value" if as_bytes else f"convert_from(new.value, 'UTF8')::{kind}"
            await tx.execute(
                f"""UPDATE {table} t SET {name} = {value}
                FROM unnest($1::text[], $2::bytea[]) AS new (place, value)
                WHERE t.ctid = new.place::tid AND t.ctid = ANY($1::text[]::tid[])""",
                *columns(((place, self._without_text(stored)) for place, stored in rows), 2),
            )

    def _without_text(self, stored: Any) -> bytes:
        if isinstance(self.type, CompressedJson):
            return self.type.compress(json_without_text(self.type.expand(stored)))
        return json_without_text(stored).encode()


# The messages are still published, under the same event ids.
OUTBOX = JsonColumn("outbox", "key", "value", "bytea")


async def erase_letters(
    tx: Transaction, order_ids: Collection[str], digests: Collection[str]
) -> list[str]:
    """Returns the subjects of their evidence."""
    rows = await tx.fetch(_LETTERS, order_ids, [bytes.fromhex(each) for each in digests])
    return [dead_letter_subject(letter_id) for (letter_id,) in rows]


async def erase_evidence(
    tx: Transaction, subjects: Collection[str], except_kinds: Collection[str]
) -> None:
    await tx.execute(_EVIDENCE, subjects, except_kinds)


async def erase_cases(
    tx: Transaction, order_ids: Collection[str], subjects: Collection[str], quoting: Collection[str]
) -> None:
    """`quoting` has the kinds of case whose summary quotes a message."""
    if rows := await tx.fetch(_LOCK_CASES, order_ids, subjects):
        details = columns(((case_id, json_without_text(detail)) for case_id, detail in rows), 2)
        await tx.execute(_CASES, *details, quoting, ERASED_SUMMARY, ERASED_TEXT)
