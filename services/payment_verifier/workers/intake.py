"""Takes in what checkouts and fulfilment say, from Kafka or HTTP, a batch at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import asyncpg

from counterfoil_chassis.db.group_commit import GroupCommit
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Mention
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_contracts.message import Refusal, read
from counterfoil_contracts.orders import FulfilmentAcknowledged, OrderRevised
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain import erasure, fulfilment, revisions, submissions
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.errors import Conflict
from payment_verifier.domain.order import Order, Revision
from payment_verifier.domain.payment import Payment, request_json_of
from payment_verifier.domain.references import References
from payment_verifier.domain.refusals import ACKNOWLEDGEMENT_REFUSED, REVISION_REFUSED
from payment_verifier.domain.submissions import Admitted
from payment_verifier.store import decisions, refusals, requests, sql
from payment_verifier.store.erasure import keep_erased
from payment_verifier.store.orders import Store
from payment_verifier.store.refusals import MENDED
from payment_verifier.workers.refused_messages import RefusedMessages

Stored = tuple[Payment, bool]
"""A payment, and whether it is new."""


class Intake:
    def __init__(self, store: Store, *, live: bool) -> None:
        self._store = store
        self._live = live
        self._refusals = RefusedMessages(store)
        self._posted: GroupCommit[Admitted, Stored | Refusal] = GroupCommit(self._store_posted)

    @property
    def subscriptions(self) -> list[Subscription[Any]]:
        as_cases = self._refusals.dead_letters_as_cases
        return [
            Subscription(
                PaymentSubmitted, self._store_published, self._refusals.published_payments
            ),
            Subscription(OrderRevised, self._store_revisions, partial(as_cases, REVISION_REFUSED)),
            Subscription(
                FulfilmentAcknowledged,
                self._store_acknowledgements,
                partial(as_cases, ACKNOWLEDGEMENT_REFUSED),
            ),
        ]

    async def post(self, body: bytes) -> Stored:
        """Returns once the message is stored. A refusal is noted on its order, then raised."""
        try:
            admitted = self._admit(read(PaymentSubmitted, body))
            try:
                result = await self._posted.submit(admitted)
            except asyncpg.UniqueViolationError:
                # Another replica stored this id under another order, as a second try will find.
                result = await self._posted.submit(admitted)
            if isinstance(result, Refusal):
                raise result
            return result
        except Refusal as refusal:
            await self._refusals.posted_payment(body, refusal)
            raise

    async def revise(self, body: bytes) -> tuple[Revision, bool]:
        async with (
            self._refusals.as_cases(REVISION_REFUSED, body),
            self._store.db.transaction() as tx,
        ):
            (message,) = await _without_erased(tx, [read(OrderRevised, body)])
            async with self._store.locked(tx, [message.order_id], create=True) as (changes, orders):
                revision, new = revisions.revise(changes, orders[message.order_id], message)
                tx.close_cases(orders[message.order_id].subject, [REVISION_REFUSED], MENDED)
                if new:
                    tx.publish(message)
                return revision, new

    async def acknowledge(self, body: bytes) -> None:
        async with (
            self._refusals.as_cases(ACKNOWLEDGEMENT_REFUSED, body),
            self._store.db.transaction() as tx,
        ):
            message = read(FulfilmentAcknowledged, body)
            if refused := await self._store_acknowledgements(tx, [message]):
                raise refused[0]

    def _admit(self, message: PaymentSubmitted) -> Admitted:
        return submissions.admit(message, self._store.rails, live=self._live)

    async def _store_posted(self, batch: list[Admitted]) -> list[Stored | Refusal]:
        async with self._store.db.transaction() as tx:
            return await self._receive(tx, batch, posted=True)

    async def _store_published(
        self, tx: Transaction, messages: list[PaymentSubmitted]
    ) -> dict[int, Refusal]:
        refused, admitted = {}, {}
        for position, message in await _not_yet_stored(tx, messages):
            try:
                admitted[position] = self._admit(message)
            except Refusal as refusal:
                refused[position] = refusal
        if not admitted:
            return refused
        results = zip(admitted, await self._receive(tx, list(admitted.values())), strict=True)
        return refused | {at: result for at, result in results if isinstance(result, Refusal)}

    async def _receive(
        self, tx: Transaction, batch: Sequence[Admitted], *, posted: bool = False
    ) -> list[Stored | Refusal]:
        messages = (each.message for each in batch)
        mentions = [Mention(m.order_id, m.customer_id, m.submitted_at) for m in messages]
        erased = await tombstones.erased_orders(tx, mentions)
        references = await requests.lock_references(tx, batch)
        order_ids = (each.message.order_id for each in batch)
        async with self._store.locked(tx, order_ids, create=True) as (changes, orders):
            ids = [each.message.payment_id for each in batch]
            owners = {row[0]: row[1] for row in await tx.fetch(sql.orders.ORDERS_OF_PAYMENTS, ids)}
            results = [_receive_one(changes, orders, owners, references, each) for each in batch]
            await requests.add(tx, changes.created.values())
            await keep_erased(tx, changes, erased)
            for each, result in zip(batch, results, strict=True):
                if isinstance(result, Refusal):
                    continue
                payment, new = result
                news = new or payment.payment_id in changes.updated
                # Kafka then holds every payment, so a restored database can read these again too.
                if posted and news and each.message.part.safe_to_publish:
                    gone = payment.order_id in erased
                    tx.publish(erasure.erased(each.message) if gone else each.message)
                elif posted and new:
                    decisions.publish_withheld(tx, payment.order_id, payment.payment_id)
                # A record that adds nothing may be an old one read again, so it mends nothing.
                order = orders[payment.order_id]
                if order.open_refusals and (news or posted):
                    await refusals.mend(tx, changes, order, payment)
            return results

    async def _store_revisions(
        self, tx: Transaction, messages: list[OrderRevised]
    ) -> dict[int, Refusal]:
        refused, messages = {}, await _without_erased(tx, messages)
        order_ids = (message.order_id for message in messages)
        async with self._store.locked(tx, order_ids, create=True) as (changes, orders):
            for position, message in enumerate(messages):
                try:
                    order = orders[message.order_id]
                    if revisions.revise(changes, order, message)[1]:
                        tx.close_cases(order.subject, [REVISION_REFUSED], MENDED)
                except Refusal as refusal:
                    refused[position] = refusal
        return refused

    async def _store_acknowledgements(
        self, tx: Transaction, messages: list[FulfilmentAcknowledged]
    ) -> dict[int, Refusal]:
        refused = {}
        async with self._store.locked(tx, (m.key for m in messages)) as (changes, orders):
            for position, message in enumerate(messages):
                try:
                    order = orders.get(message.key, Order(message.key))
                    fulfilment.acknowledge(changes, order)
                    tx.close_cases(order.subject, [ACKNOWLEDGEMENT_REFUSED], MENDED)
                except Refusal as refusal:
                    refused[position] = refusal
        return refused


async def _without_erased(tx: Transaction, messages: list[OrderRevised]) -> list[OrderRevised]:
    erased = await tombstones.erased_orders(tx, [Mention(each.order_id) for each in messages])
    return [erasure.erased(each) if each.order_id in erased else each for each in messages]


async def _not_yet_stored(
    tx: Transaction, messages: list[PaymentSubmitted]
) -> list[tuple[int, PaymentSubmitted]]:
    """The messages and their positions, less exact copies of what is stored, which change nothing.

    Every payment that is posted comes back to us from Kafka as such a copy.
    """
    ids = [message.payment_id for message in messages]
    stored = {row[0]: row[1] for row in await tx.fetch(sql.orders.REQUESTS_AS_FIRST_SENT, ids)}
    return [
        (position, message)
        for position, message in enumerate(messages)
        if message.payment_id not in stored
        or stored[message.payment_id] != request_json_of(message)
    ]


def _receive_one(
    changes: Changes,
    orders: dict[str, Order],
    owners: dict[str, str],
    references: References,
    admitted: Admitted,
) -> Stored | Refusal:
    payment_id, order_id = admitted.message.payment_id, admitted.message.order_id
    if owners.get(payment_id, order_id) != order_id:
        return Conflict("order_id")
    try:
        if payment_id not in owners:
            references.reserve(admitted)
        stored = submissions.receive(changes, orders[order_id], admitted)
    except Refusal as refusal:
        return refusal
    owners[payment_id] = order_id
    return stored
