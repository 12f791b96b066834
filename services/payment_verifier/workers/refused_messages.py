"""Puts each refused message, from Kafka or HTTP, on the order that it names."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.kafka.subscription import DeadLetter, ids_in
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.domain.refusals import (
    LOST_IN_RESTORE,
    PAYMENT_REFUSED,
    REFUND_REFUSED,
    RefusedMessage,
    refuse,
)
from payment_verifier.store import refusals
from payment_verifier.store.orders import Store


class RefusedMessages:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def posted_payment(self, body: bytes, refusal: Refusal) -> None:
        payment_id, order_id = ids_in(body)
        if order_id is not None:
            fingerprint = hashlib.sha256(body).hexdigest()
            refused = RefusedMessage(payment_id, order_id, refusal, fingerprint)
            async with self._store.db.transaction() as tx:
                await self._block_orders(tx, [refused], followed=set(), announce=False)

    async def published_payments(self, tx: Transaction, letters: list[DeadLetter]) -> None:
        refused = [
            RefusedMessage(each.payment_id, each.order_id, each.refusal, _fingerprint(each))
            for each in letters
            if each.order_id is not None
        ]
        if refused:
            followed = {_fingerprint(each) for each in letters if each.followed}
            await self._block_orders(tx, refused, followed=followed, announce=True)

    async def lost_in_restore(self, tx: Transaction, order_id: str, subject: str) -> None:
        """Asks for a payment or refund again. A payment blocks its order, as a refused one does."""
        if subject.startswith(REFUND_SUBJECT):
            lost = Refusal(
                "lost", f"refund {subject.removeprefix(REFUND_SUBJECT)} {LOST_IN_RESTORE}"
            )
            await self._open_cases(tx, REFUND_REFUSED, {order_id: lost})
        else:
            lost = Refusal("lost", f"payment {subject} {LOST_IN_RESTORE}")
            refused = RefusedMessage(subject, order_id, lost, f"lost {subject}")
            await self._block_orders(tx, [refused], followed=set(), announce=False)

    @asynccontextmanager
    async def as_cases(self, kind: str, body: bytes) -> AsyncIterator[None]:
        """Opens a case for a refusal raised inside it, which does not block the order."""
        try:
            yield
        except Refusal as refusal:
            if (order_id := ids_in(body)[1]) is not None:
                async with self._store.db.transaction() as tx:
                    await self._open_cases(tx, kind, {order_id: refusal})
            raise

    async def dead_letters_as_cases(
        self, kind: str, tx: Transaction, letters: list[DeadLetter]
    ) -> None:
        by_order = {e.order_id: e.refusal for e in letters if e.order_id and not e.followed}
        if by_order:
            await self._open_cases(tx, kind, by_order)

    async def _open_cases(self, tx: Transaction, kind: str, by_order: dict[str, Refusal]) -> None:
        # The order is made if need be, so that the case has a page to point to.
        async with self._store.locked(tx, by_order, create=True):
            await refusals.open_cases(tx, kind, by_order)

    async def _block_orders(
        self, tx: Transaction, refused: list[RefusedMessage], *, followed: set[str], announce: bool
    ) -> None:
        """`followed` has the fingerprints of those whose mended message is stored already."""
        order_ids = (each.order_id for each in refused)
        async with self._store.locked(tx, order_ids, create=True) as (changes, orders):
            unmended = {}
            for each in await refusals.add(tx, refused):
                order = orders[each.order_id]
                open_before = order.open_refusals
                refuse(changes, order, each, announce=announce)
                if each.fingerprint in followed and (payment := order.payment(each.payment_id)):
                    await refusals.mend(tx, changes, order, payment, only=[each.fingerprint])
                if order.open_refusals > open_before:
                    unmended[each.order_id] = each.refusal
            if unmended:
                await refusals.open_cases(tx, PAYMENT_REFUSED, unmended)


def _fingerprint(letter: DeadLetter) -> str:
    return f"dead letter {letter.id}"
