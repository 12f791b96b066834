"""Fills a database with history, by copying the rows that the services wrote for two payments."""

import asyncio
import hashlib
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import asyncpg

from bench import mail
from bench.horizon import Horizon
from bench.payments import SHOP
from counterfoil_sandbox.client import Client, Json, eventually
from counterfoil_sandbox.simulators.stellar import USDC, Leg
from counterfoil_sandbox.simulators.stellar.wallet import Wallet

# The verifier needs this while the patterns are made, so that one of them is soon overdue.
PATTERN_SETTINGS = {"OVERDUE_AFTER_S": "5"}

_TABLES = {
    "verifier": (
        "payments",
        "evidence",
        "orders",
        "claims",
        "credits",
        "checks",
        "cases",
        "search_terms",
    ),
    "receipts": ("snapshots", "receipts", "attempts", "evidence"),
}
_COLUMNS = """
SELECT quote_ident(attname), format_type(atttypid, NULL) FROM pg_attribute
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attidentity = ''
"""
CUSTOMER = "customer-of-the-patterns"
# The names of an order with a surplus and a pending refund, and of a suppressed address.
ODD_ONE = "odd-one"
# The names of an order whose receipt has unusable items, and whose refund paid the wrong amount.
FLAWED_ONE = "flawed-one"
SUPPRESSED = "0" * 64

_NUMBERED = """
SELECT receipt_key, digits FROM receipts.receipts JOIN receipts.snapshots USING (payment_id)
"""
_SUPPRESS = """
WITH first AS (
    UPDATE receipts.attempts SET address_hash = $1 WHERE provider_message_id = $2
    RETURNING address_hash, attempt_id)
INSERT INTO receipts.suppressions (address_hash, attempt_id, cause, since)
SELECT *, 'complained', now() FROM first
"""
_ALL_ADDED_UP = """
SELECT NOT EXISTS (SELECT FROM verifier.changed_hours WHERE hour < verifier.hour_of(now()))
"""


class Copy(NamedTuple):
    """The names of one copy. They are digests, which scatter over an index as real ones do."""

    payment_id: str
    tx_hash: str
    provider_message_id: str


def copy_of(pattern: str, number: int) -> Copy:
    def md5(prefix: str) -> str:
        return hashlib.md5(f"{prefix}{pattern}{number}".encode()).hexdigest()

    return Copy(md5(""), md5("a") + md5("b"), md5("message"))


async def fill(client: Client, horizon: Horizon, settled: int, overdue: int) -> str:
    """Copies are a second apart, going back from the pattern. Every overdue one is due now.

    Returns the hash of a transaction that paid the shop and that no payment names.
    """
    url = client.endpoints["postgres"]
    # The copies agree with each other, so their foreign keys need no checking.
    unchecked = {"session_replication_role": "replica"}
    async with asyncpg.create_pool(url, min_size=2, max_size=2, server_settings=unchecked) as db:
        patterns = await _make_patterns(client, horizon, db)
        await asyncio.gather(
            *(
                _copy(db, f"{schema}.{table}", patterns[pattern], count)
                for schema, tables in _TABLES.items()
                for table in tables
                for pattern, count in (("paid", settled), ("late", overdue))
            )
        )
        unreported = await _add_odd_ones(client, horizon, db)
        await _add_flawed_one(client, horizon)
        await db.execute("VACUUM ANALYZE")
        await wait_for_totals(db)
        await db.execute("CHECKPOINT")
    return unreported


async def wait_for_totals(db: asyncpg.Pool | asyncpg.Connection) -> None:
    """In service the verifier adds up each hour as it ends. Here the hours all arrive at once."""
    await db.execute("SELECT pg_notify('verifier', 'totals')")
    await eventually(partial(db.fetchval, _ALL_ADDED_UP), timeout_s=600)
    await db.execute("VACUUM ANALYZE verifier.hourly_totals, verifier.changed_hours")


async def _add_odd_ones(client: Client, horizon: Horizon, db: asyncpg.Pool) -> str:
    """One of each record that has a page or a form of its own, and that the copies lack."""
    wallet, price = Wallet("bench odd one"), Leg(SHOP, "12.50", USDC)
    await horizon.open_accounts([wallet.address], "1000")
    paid = wallet.pay_many([price, Leg(SHOP, "1", USDC)])
    unreported = wallet.pay(SHOP, "12.50", USDC)
    for each in (paid, unreported):
        await horizon.control("POST", "transactions", envelopes=[each.xdr], close=True)
    payment = paid.message(ODD_ONE, ODD_ONE, stellar={"expected": [price._asdict()]})
    await client.submit(payment)
    await eventually(partial(client.get, "verifier", "/v1/credits", status="surplus"), _has_items)
    back = Leg(wallet.address, "1", USDC)._asdict()
    refund = payment | {
        "type": "refund.submitted",
        "refund_id": ODD_ONE,
        "credit_id": f"{paid.hash}:0",
        "submitted_at": datetime.now(UTC).isoformat(),
        "stellar": {"network": "testnet", "tx_hash": "f" * 64, "payer": SHOP, "expected": [back]},
    }
    await client.call("POST", "verifier", "/v1/refunds", json=refund)
    await client.publish({"type": "payment.submitted"})
    await eventually(partial(client.get, "verifier", "/v1/dead-letters"), _has_items)
    await db.execute(_SUPPRESS, SUPPRESSED, copy_of("paid", 1).provider_message_id)
    return unreported.hash


async def _add_flawed_one(client: Client, horizon: Horizon) -> None:
    buyer, till = Wallet("bench flawed one"), Wallet("bench till")
    await horizon.open_accounts([buyer.address, till.address], "1000")
    paid, back = buyer.pay(SHOP, "12.50", USDC), till.pay(buyer.address, "2", USDC)
    await horizon.control("POST", "transactions", envelopes=[paid.xdr, back.xdr], close=True)
    await client.put_recipient(FLAWED_ONE, mail.address(FLAWED_ONE))
    items = [{"name": "Less than the price", "quantity": 1, "unit_amount": "9.99"}]
    terms = {"customer_id": FLAWED_ONE, "items": items}
    await client.submit(paid.message(FLAWED_ONE, FLAWED_ONE) | terms)
    await eventually(partial(client.receipts, FLAWED_ONE), lambda its: its and its[0]["cause"])
    reported = {"expected": [Leg(buyer.address, "3", USDC)._asdict()]}
    refund = back.message(FLAWED_ONE, FLAWED_ONE, bare_hash=True, stellar=reported)
    refund |= {"type": "refund.submitted", "refund_id": FLAWED_ONE}
    await client.call("POST", "verifier", "/v1/refunds", json=refund)
    read = partial(client.get, "verifier", f"/v1/refunds/{FLAWED_ONE}")
    await eventually(read, lambda shown: "record" in shown["actions"])


def _has_items(page: Json) -> bool:
    return bool(page["items"])


async def _make_patterns(
    client: Client, horizon: Horizon, db: asyncpg.Pool
) -> dict[str, dict[str, str]]:
    """For each pattern, the SQL that takes the place of each of its names in copy `n`."""
    wallet = Wallet("bench pattern")
    await horizon.open_accounts([wallet.address], "1000")
    envelopes = {name: wallet.pay(SHOP, "12.50", USDC, memo=name) for name in ("paid", "late")}
    await horizon.control("POST", "transactions", envelopes=[envelopes["paid"].xdr], close=True)
    await client.put_recipient(CUSTOMER, mail.address(CUSTOMER))
    patterns = {}
    for name, envelope in envelopes.items():
        # A bare hash can never be proved absent, so it stays pending.
        message = envelope.message(f"pattern-{name}", bare_hash=name == "late")
        await client.submit(message | {"customer_id": CUSTOMER})
        patterns[name] = {
            f"pattern-{name}": f"md5('{name}' || n)",
            envelope.hash: f"md5('a{name}' || n) || md5('b{name}' || n)",
            CUSTOMER: "'customer-' || n % 200000",
        }
    await eventually(partial(db.fetchval, "SELECT count(*) FROM verifier.cases"))
    sent = "SELECT attempt_id, provider_message_id FROM receipts.attempts WHERE facts <> '{}'"
    attempt_id, message_id = await eventually(partial(db.fetchrow, sent))
    patterns["paid"] |= {attempt_id: "md5('attempt' || n)", message_id: "md5('messagepaid' || n)"}
    key, digits = await db.fetchrow(_NUMBERED)
    key_of_copy = _varied(f"'{key}'", key, "text", patterns["paid"])
    patterns["paid"][digits] = f"receipts.receipt_digits({key_of_copy})"
    return patterns


async def _copy(db: asyncpg.Pool, table: str, names: dict[str, str], count: int) -> None:
    columns = dict(await db.fetch(_COLUMNS, table))
    as_text = ", ".join(f"{column}::text" for column in columns)
    own = "|".join(name for name in names if name != CUSTOMER)
    # Only among the first rows, since copies of the other pattern may be there already.
    rows = f"SELECT {as_text} FROM (SELECT * FROM {table} LIMIT 100) t WHERE t::text ~ $1"
    copies, texts = [], []
    for row in await db.fetch(rows, own):
        values = []
        for text, kind in zip(row, columns.values(), strict=True):
            texts.append(text)
            values.append(_varied(f"${len(texts)}::text", text, kind, names))
        copies.append(f"({', '.join(values)})")
    if copies:
        await db.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT copy.* FROM "
            f"generate_series({count}, 1, -1) AS n, LATERAL (VALUES {', '.join(copies)}) AS copy",
            *texts,
        )


def _varied(value: str, text: str | None, kind: str, names: dict[str, str]) -> str:
    for name, replacement in names.items():
        if name in (text or ""):
            value = f"replace({value}, '{name}', {replacement})"
    earlier = " - make_interval(secs => n)" if kind.startswith("timestamp") else ""
    return f"({value})::{kind}{earlier}"
