"""Stores what arrives from Kafka. Reading a message again adds nothing."""

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Mention
from counterfoil_contracts.adjustments import PaymentAdjusted
from counterfoil_contracts.email_events import EmailEvent
from counterfoil_contracts.erasure import json_without_text
from counterfoil_contracts.keys import receipt_key
from counterfoil_contracts.payments import PaymentConfirmed
from receipt_sender.domain.provider_events import can_be_matched
from receipt_sender.store import new_receipts, provider_events, recipients, refunds
from receipt_sender.store.new_receipts import NewReceipt


async def store_confirmations(tx: Transaction, payments: list[PaymentConfirmed]) -> None:
    wanted: dict[str, NewReceipt] = {}
    for paid in payments:
        if paid.receipt and paid.customer_id:
            # Version 0.1's events have no key, and there a transaction paid only one payment.
            key = paid.receipt_key or receipt_key(paid.network, paid.tx_hash, paid.message_type)
            ids = (key, paid.payment_id, paid.order_id, paid.customer_id, paid.message_type)
            wanted.setdefault(key, NewReceipt(*ids, paid.occurred_at, paid.model_dump_json()))
    if wanted:
        await recipients.block_erasure(tx)
        mentions = [Mention(r.order_id, r.customer_id, r.requested_at) for r in wanted.values()]
        erased = await tombstones.erased_orders(tx, mentions)
        for key, each in wanted.items():
            if each.confirmed and each.order_id in erased:
                wanted[key] = each._replace(confirmed=json_without_text(each.confirmed))
        await new_receipts.add(tx, list(wanted.values()))
        await refunds.queue_credit_notes(tx, (each.payment_id for each in wanted.values()))


async def store_adjustments(tx: Transaction, adjustments: list[PaymentAdjusted]) -> None:
    await refunds.add(tx, adjustments)


async def store_events(tx: Transaction, events: list[EmailEvent]) -> None:
    await provider_events.add(tx, filter(can_be_matched, events))
