"""Erases a customer's addresses, and the free text of their receipts and credit notes."""

from dataclasses import dataclass
from datetime import datetime

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.erasure.eraser import OwnTables
from counterfoil_chassis.erasure.shared_tables import JsonColumn
from counterfoil_contracts.email_events import address_hash
from counterfoil_contracts.erasure import MAX_NAMES, Customer, Holdings
from receipt_sender.domain.receipt import CaseKind
from receipt_sender.store import recipients
from receipt_sender.store.snapshots import SNAPSHOT

# An attempt keeps its address's hash, so this also finds a customer whose address was deleted.
CUSTOMERS_AT = """
SELECT customer_id FROM recipients WHERE address_hash = ANY($1::text[])
UNION SELECT customer_id FROM attempts JOIN receipts USING (receipt_key)
WHERE address_hash = ANY($1::text[])
"""

ADDRESSES_OF = """
SELECT email FROM recipients WHERE customer_id = ANY($1::text[]) AND email IS NOT NULL
UNION SELECT address FROM attempts JOIN receipts USING (receipt_key)
WHERE customer_id = ANY($1::text[]) AND address IS NOT NULL
"""

COUNT_ORDERS = """
SELECT count(DISTINCT order_id) FROM receipts
WHERE customer_id = ANY($1::text[]) OR order_id = ANY($2::text[])
"""

GAVE_ADDRESS_SINCE = """
SELECT true FROM recipients WHERE customer_id = $1 AND email IS NOT NULL AND updated_at > $2
"""

ORDERS_OF_CUSTOMER = """
SELECT DISTINCT order_id FROM receipts WHERE customer_id = $1 AND created_at <= $2
"""

RECEIPTS_OF_ORDERS = "SELECT receipt_key, payment_id FROM receipts WHERE order_id = ANY($1::text[])"

_SNAPSHOTS = JsonColumn("snapshots", "payment_id", "confirmed", SNAPSHOT)
_AMENDMENTS = JsonColumn("snapshots", "payment_id", "amended", "text")


@dataclass(frozen=True)
class ReceiptTables(OwnTables):
    address_key: str

    quoting_cases = (CaseKind.RECEIPT_DETAILS_UNUSABLE,)

    async def find(self, db: Database, customer: Customer) -> Holdings:
        found = await db.fetch(CUSTOMERS_AT, self._hashes(customer.addresses))
        ids = list(dict.fromkeys([*customer.customer_ids, *sorted(row[0] for row in found)]))
        known = sorted(row[0] for row in await db.fetch(ADDRESSES_OF, ids))
        return Holdings(
            customer_ids=ids[:MAX_NAMES],
            addresses=list(dict.fromkeys([*customer.addresses, *known]))[:MAX_NAMES],
            order_ids=customer.order_ids,
            orders=await db.fetchval(COUNT_ORDERS, ids, customer.order_ids),
        )

    async def erase_addresses(self, tx: Transaction, addresses: list[str], at: datetime) -> None:
        recipients.announce_erasure(tx, self._hashes(addresses), at)

    async def erase_customer(
        self, tx: Transaction, customer_id: str, at: datetime, actor: str | None
    ) -> list[str]:
        await recipients.block_intake(tx)
        if not await tx.fetchval(GAVE_ADDRESS_SINCE, customer_id, at):
            await recipients.forget(tx, customer_id, at)
        return [row[0] for row in await tx.fetch(ORDERS_OF_CUSTOMER, customer_id, at)]

    async def erase_orders(
        self, tx: Transaction, order_ids: list[str], actor: str | None
    ) -> list[str]:
        # Otherwise a confirmation that is being stored would keep its text.
        await recipients.block_intake(tx)
        rows = await tx.fetch(RECEIPTS_OF_ORDERS, order_ids)
        keys, payment_ids = [key for key, _ in rows], [payment_id for _, payment_id in rows]
        await recipients.erase_attempts(tx, keys, actor)
        await _SNAPSHOTS.erase(tx, payment_ids)
        await _AMENDMENTS.erase(tx, payment_ids)
        return keys

    def _hashes(self, addresses: list[str]) -> set[str]:
        return {address_hash(self.address_key, address) for address in addresses}
