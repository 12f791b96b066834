"""Takes in `refund.submitted` from Kafka or HTTP, and looks up where each refund is going."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import asyncpg

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Mention
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_contracts.message import Refusal, read
from counterfoil_contracts.refunds import RefundSubmitted
from payment_verifier.domain import erasure, refund_rules, submissions
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.errors import Conflict, Refused
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Submitting
from payment_verifier.domain.refund import DestinationWarning, Refund, RefundRequest
from payment_verifier.domain.refund_parts import shortfall
from payment_verifier.domain.refusals import REFUND_REFUSED
from payment_verifier.domain.submissions import Admitted
from payment_verifier.rails.refunds import RefundRail
from payment_verifier.store import decisions, refund_parts, sql
from payment_verifier.store.erasure import keep_erased
from payment_verifier.store.orders import Store
from payment_verifier.store.refusals import MENDED
from payment_verifier.workers.refused_messages import RefusedMessages

WORKER = "refunds:destinations"
_AT_ONCE = 20


class RefundIntake:
    def __init__(self, store: Store, *, live: bool) -> None:
        self._store = store
        self._live = live
        self._refusals = RefusedMessages(store)

    @property
    def subscription(self) -> Subscription[RefundSubmitted]:
        as_cases = partial(self._refusals.dead_letters_as_cases, REFUND_REFUSED)
        return Subscription(RefundSubmitted, self._store_published, as_cases)

    async def post(self, body: bytes) -> tuple[str, bool]:
        """Returns the refund's id and whether it is new, once it is stored.

        The caller is waiting, so one that we cannot submit now is refused. From Kafka it is held
        instead, because it may have overtaken the payment that it refunds.
        """
        async with self._refusals.as_cases(REFUND_REFUSED, body):
            message = read(RefundSubmitted, body)
            admitted = self._admit(message)
            warnings = await self._look_up(RefundRequest.of(message))
            try:
                new = await self._store_posted(message, admitted, warnings)
            except asyncpg.UniqueViolationError:
                # Another replica stored this id under another order, as a second try will find.
                new = await self._store_posted(message, admitted, warnings)
        return message.refund_id, new

    async def step(self) -> float | None:
        """Looks up the destinations of the refunds that came through Kafka."""
        if not (due := await self._store.db.fetch(sql.refunds.AWAITING_WARNINGS, _AT_ONCE)):
            return None
        await asyncio.gather(*(self._warn_about(*row) for row in due))
        return 0

    def _admit(self, message: RefundSubmitted) -> Admitted:
        request = RefundRequest.of(message)
        admitted = submissions.admit(request, self._store.rails, live=self._live)
        self._rail(request.rail).admit_refund(request)
        return admitted

    def _rail(self, name: str) -> RefundRail:
        if not isinstance(rail := self._store.rails[name], RefundRail):
            raise Refused(name, "takes no refunds in this deployment")
        return rail

    async def _look_up(self, request: RefundRequest) -> list[DestinationWarning]:
        order = await self._store.order(request.order_id)
        payment = order.payment(request.refunded_payment_id) if order else None
        paid_by = payment.message if payment else None
        return await self._rail(request.rail).refund_warnings(request, paid_by)

    async def _warn_about(self, subject: str, order_id: str) -> None:
        order = await self._store.order(order_id)
        if not (refund := order.refund(subject) if order else None):
            return
        warnings = await self._look_up(refund.request)
        async with (
            self._store.db.transaction() as tx,
            self._store.locked(tx, [order_id]) as (changes, orders),
        ):
            if locked := orders[order_id].refund(subject):
                await _save_warnings(tx, changes, locked, warnings)

    async def _store_posted(
        self, message: RefundSubmitted, admitted: Admitted, warnings: Sequence[DestinationWarning]
    ) -> bool:
        async with self._store.db.transaction() as tx:
            erased = await tombstones.erased_orders(tx, [Mention(message.key)])
            async with self._store.locked(tx, [message.key], create=True) as (changes, orders):
                order = orders[message.key]
                owners = await _owners(tx, [message])
                refund, new = _receive(changes, order, owners, message, admitted)
                await keep_erased(tx, changes, erased)
                news = new or refund.payment_id in changes.updated
                asked_now = news and refund.submitting in (Submitting.HELD, Submitting.ALLOWED)
                if asked_now and (why := next((w.text for w in warnings if w.lost), None)):
                    raise Refused(f"{admitted.message.rail}.memo", f"is needed. {why}")
                await _save_warnings(tx, changes, refund, warnings)
                await _make_searchable(tx, [refund])
                tx.close_cases(order.subject, [REFUND_REFUSED], MENDED)
            if asked_now and refund.submitting is not Submitting.ALLOWED:
                await _refuse_if_too_much(tx, order, refund)
            # Kafka then holds every refund, so a restored database can read these again too.
            if news and admitted.message.part.safe_to_publish:
                tx.publish(erasure.erased(message) if erased else message)
            elif new:
                decisions.publish_withheld(tx, message.key, refund.payment_id)
            return new

    async def _store_published(
        self, tx: Transaction, messages: list[RefundSubmitted]
    ) -> dict[int, Refusal]:
        refused, created = {}, []
        erased = await tombstones.erased_orders(tx, [Mention(each.key) for each in messages])
        async with self._store.locked(tx, (m.key for m in messages), create=True) as locked:
            changes, orders = locked
            owners = await _owners(tx, messages)
            for position, message in enumerate(messages):
                order = orders[message.key]
                try:
                    admitted = self._admit(message)
                    refund, new = _receive(changes, order, owners, message, admitted)
                except Refusal as refusal:
                    refused[position] = refusal
                    continue
                if new:
                    created.append(refund)
                    tx.close_cases(order.subject, [REFUND_REFUSED], MENDED)
            await keep_erased(tx, changes, erased)
            if created:
                await tx.execute(sql.refunds.AWAIT_WARNINGS, [each.payment_id for each in created])
                await _make_searchable(tx, created)
                tx.wake(WORKER)
        return refused


class _Owners(NamedTuple):
    """The orders that the ids in some messages already belong to."""

    refunds: dict[str, str | None]
    payments: Mapping[str, str]


async def _owners(tx: Transaction, messages: Sequence[RefundSubmitted]) -> _Owners:
    of_refunds = await tx.fetch(sql.refunds.OWNERS, [each.refund_id for each in messages])
    payment_ids = [each.payment_id for each in messages]
    of_payments = await tx.fetch(sql.orders.ORDERS_OF_PAYMENTS, payment_ids)
    return _Owners({r[0]: r[1] for r in of_refunds}, {r[0]: r[1] for r in of_payments})


def _receive(
    changes: Changes, order: Order, owners: _Owners, message: RefundSubmitted, admitted: Admitted
) -> tuple[Refund, bool]:
    if owners.refunds.get(message.refund_id, order.order_id) != order.order_id:
        raise Conflict("refund_id", "is already the id of another refund")
    if owners.payments.get(message.payment_id or "", order.order_id) != order.order_id:
        raise Conflict("payment_id", "is a payment of another order")
    stored = refund_rules.receive(changes, order, admitted)
    owners.refunds[message.refund_id] = order.order_id
    return stored


async def _save_warnings(
    tx: Transaction, changes: Changes, refund: Refund, warnings: Sequence[DestinationWarning]
) -> None:
    texts = [each.text for each in warnings]
    if await tx.fetchval(sql.refunds.SAVE_WARNINGS, refund.payment_id, texts):
        refund_rules.record_warnings(changes, refund, warnings)


async def _make_searchable(tx: Transaction, stored: Sequence[Refund]) -> None:
    """A search for a refund's id or transaction finds the payment that it refunds."""
    terms = [
        (term, refund.stored_at, payment_id)
        for refund in stored
        if (payment_id := refund.request.refunded_payment_id)
        for term in (refund.refund_id, refund.reference)
    ]
    await tx.execute(sql.search.ADD_TERMS, *columns(terms, 3))


async def _refuse_if_too_much(tx: Transaction, order: Order, refund: Refund) -> None:
    credit_ids = filter(None, [refund.request.refunded_credit_id])
    money = await refund_parts.read(tx, order.payments, list(credit_ids), [refund.payment_id])
    if refund.status == "not_sent" or shortfall(refund, money.parts):
        why = refund_rules.too_much(refund, money.open_to(refund), money.parts)
        raise Conflict(f"{refund.request.rail}.expected", f"will not be submitted. {why}")
