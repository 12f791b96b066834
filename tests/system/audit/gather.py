"""Turns databases and the simulators' records into the auditor's plain values."""

from collections.abc import Iterable, Mapping
from typing import Any

from tests.support.compressed import expanded
from tests.system.audit.record import Credit, Row, Tables, Transfer

_EVIDENCE = """
    SELECT id, subject, kind, detail->>'state' AS state,
           hashtextextended(concat(subject, at, kind, actor, detail), 0) AS digest
    FROM {}.evidence"""
_OPEN_CASES = """
    SELECT subject, kind, detail::text, dismissed FROM {}.cases
    WHERE closed_at IS NULL OR dismissed"""
_DEAD_LETTERS = 'SELECT topic, partition, "offset" FROM {}.dead_letters'
_PAYMENTS = """
    SELECT payment_id, order_id, network, state, reason, version, released, verdict,
           date_part('epoch', updated_at) AS updated_at
    FROM verifier.payments"""
_RECEIPTS = """
    SELECT payment_id, receipt_key, kind, refund_id, state, cause, version FROM receipts.receipts"""
_ATTEMPTS = """
    SELECT attempt_id, payment_id, kind, refund_id,
           ARRAY(SELECT jsonb_object_keys(facts) ORDER BY 1) AS facts,
           date_part('epoch', started_at) AS started_at
    FROM receipts.attempts JOIN receipts.receipts USING (receipt_key)"""


async def read_tables(verifier: Any, receipts: Any) -> Tables:
    """Each argument has asyncpg's `fetch`, and may read that service's schema.

    While the services run, read the topics first, then this, then the providers: each can only
    be ahead of the one before. Mail is the exception, and is read before this.
    """
    tables = Tables()
    rows = await receipts.fetch(_RECEIPTS)
    tables.receipts = {row["payment_id"]: row for row in rows if row["kind"] == "receipt"}
    tables.credit_notes = [row for row in rows if row["kind"] != "receipt"]
    tables.attempts = {row["attempt_id"]: row for row in await receipts.fetch(_ATTEMPTS)}
    tables.payments = {row["payment_id"]: row for row in await verifier.fetch(_PAYMENTS)}
    tables.payment_evidence = await verifier.fetch(_EVIDENCE.format("verifier"))
    tables.receipt_evidence = await receipts.fetch(_EVIDENCE.format("receipts"))
    for schema, db in (("verifier", verifier), ("receipts", receipts)):
        tables.open_cases = [*tables.open_cases, *await db.fetch(_OPEN_CASES.format(schema))]
        tables.dead_letters = [*tables.dead_letters, *await db.fetch(_DEAD_LETTERS.format(schema))]
    return tables


async def read_whole(db: Any, schema: str) -> dict[str, str]:
    """Every table as text, in which binary columns are hexadecimal."""
    names = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", schema)
    whole = "SELECT coalesce(string_agg(t::text, ' '), '') FROM {} t"
    tables = [f"{schema}.{name}" for (name,) in names]
    return {t: await db.fetchval(whole.format(t)) + await expanded(db, t) for t in tables}


def ledger_transfers(transactions: Iterable[Row]) -> list[Transfer]:
    """From the Stellar simulator's `/_sim/transactions`, or `Landed.truth()`."""
    return [
        Transfer(
            tx["inner_hash"],
            tx["hash"],
            tx["successful"],
            tuple(Credit(c["destination"], c["asset"], c["amount_stroops"]) for c in tx["credits"]),
            frozenset(credit["payer"] for credit in tx["credits"]),
            tx["source"],
            tx["sequence"],
            tx["ledger"],
        )
        for tx in transactions
    ]


def card_transfers(intents: Mapping[str, Row]) -> list[Transfer]:
    """From the Stripe simulator's summaries of intents on the key's own account."""
    return [
        Transfer(
            i.get("intent_id", name),
            name,
            True,
            (Credit("stripe", i["currency"].upper(), i["amount_received"]),),
        )
        for name, i in intents.items()
        if i["status"] == "succeeded"
    ]
