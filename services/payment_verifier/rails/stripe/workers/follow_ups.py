"""Makes the reads that events call for: refunds, disputes, renewals and unclaimed successes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from asyncpg import Record

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.dispatcher import Dispatcher
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.runtime.backoff import backoff_s
from counterfoil_contracts.redaction import scrub
from payment_verifier.domain.credits import UNCLAIMED_SUCCESS, NewCredit
from payment_verifier.rails.interface import Deployment
from payment_verifier.rails.stripe.rules import adjustments, renewals
from payment_verifier.rails.stripe.rules.events import FollowUp
from payment_verifier.rails.stripe.rules.objects import DescribedIntent, Invoice, RefundOrDispute
from payment_verifier.rails.stripe.rules.reading import Reading
from payment_verifier.rails.stripe.rules.sweep import is_another_products
from payment_verifier.rails.stripe.settings import StripeSettings
from payment_verifier.rails.stripe.sources import reads
from payment_verifier.rails.stripe.sources.client import RequestFailed, Requests, StripeClient
from payment_verifier.rails.stripe.store import events, follow_ups
from payment_verifier.rails.stripe.workers.rate_limited import lease_within
from payment_verifier.rails.stripe.workers.sweeper import ITEM_UNREADABLE

UNREADABLE = "adjustment_unreadable"
NO_CUSTOMER = "renewal_without_customer"
UNREADABLE_AFTER_S = 900.0

_BATCH = 20
_TRIES_FOR_DETAILS = 5


@dataclass(frozen=True, slots=True)
class _Result:
    save: Callable[[Transaction], Awaitable[None]] | None = None
    problem: str | None = None
    """Why the read has to be made again, if it does."""


@dataclass
class FollowUps:
    settings: StripeSettings
    db: Database
    client: StripeClient
    deployment: Deployment
    network: str

    def __post_init__(self) -> None:
        self.step = Dispatcher(self.db, follow_ups.WORKER, self._lease, self._follow_all).step

    async def _lease(self) -> tuple[list[Record], float | None]:
        lease = partial(follow_ups.lease, self.db, lease_s=self.settings.stripe_lease_s)
        due_s = await follow_ups.next_due(self.db)
        return await lease_within(self.client.rate_limit, due_s, lease, _BATCH)

    async def _follow_all(self, rows: list[Record]) -> None:
        await asyncio.gather(*map(self._follow, rows))

    async def _follow(self, row: Record) -> None:
        try:
            result = await self._read(self.client.on(row["account"] or None, reserved=1), row)
        except RequestFailed as error:
            result = _Result(problem=error.failure.code)
        wait_s = backoff_s(row["tries"] - 1, self.deployment.rng, first_s=1, max_s=3600)
        async with self.db.transaction() as tx:
            if not await follow_ups.finish(tx, row, retry_in_s=wait_s if result.problem else None):
                return
            if result.save:
                await result.save(tx)
            await _report(tx, row, result.problem)

    async def _read(self, stripe: Requests, row: Record) -> _Result:
        object_id = row["object_id"]
        match kind := FollowUp(row["kind"]):
            case FollowUp.REFUNDS:
                refunds = await reads.refunds(stripe, object_id)
                intent = await reads.intent(stripe, object_id)
                return self._adjusted(
                    row, refunds, await reads.find_release(stripe, intent, refunds)
                )
            case FollowUp.DISPUTES:
                return self._adjusted(row, await reads.disputes(stripe, object_id))
            case FollowUp.RENEWAL:
                return await self._renewal(stripe, object_id)
            case FollowUp.UNCLAIMED_SUCCESS:
                return await self._unclaimed_success(stripe, object_id, row["tries"])
            case _:
                objects = kind.removeprefix("intent_of_") + "s"
                intent_id = await reads.intent_id_of(stripe, objects, object_id)
                if intent_id is None:
                    return _Result()  # No payment can name a charge that has no intent.
                return _Result(lambda tx: events.file_under_intent(tx, object_id, intent_id))

    def _adjusted(
        self, row: Record, listed: list[RefundOrDispute], release: RefundOrDispute | None = None
    ) -> _Result:
        async def save(tx: Transaction) -> None:
            reports = [adjustments.report(each) for each in listed if each is not release]
            if release and await follow_ups.is_recorded(tx, release.id):
                reports.append(adjustments.withdrawal(release))
            await self.deployment.adjustments.record(
                tx, row["object_id"], reports, self.client.source
            )

        complete = listed and {each.id for each in listed} >= set(row["awaited"])
        return _Result(save, None if complete else "it is not listed")

    async def _renewal(self, stripe: Requests, invoice_id: str) -> _Result:
        if (key := self.settings.stripe_renewals_customer_key) is None:
            return _Result()
        invoice = await reads.invoice(stripe, invoice_id)
        shared_key = self.settings.stripe_metadata_key
        if shared_key and not renewals.is_ours(invoice, key, shared_key):
            return _Result()
        if (order := renewals.order_for(invoice, stripe.account, key)) is None:
            return await self._unreported_invoice(stripe, invoice) if shared_key else _Result()

        async def save(tx: Transaction) -> None:
            if await events.order_of(tx, invoice_id):
                return
            # It comes back through Kafka like any other payment, so a restore replays it too.
            tx.publish(order)
            if order.customer_id is None:
                summary = (
                    f"The subscription of {invoice_id} has no usable customer id under the metadata"
                    f' key "{key}". The renewal is fulfilled, but gets no receipt.'
                )
                tx.open_case(
                    invoice_id, NO_CUSTOMER, summary, order_id=invoice_id, dismissible=True
                )

        return _Result(save)

    async def _unreported_invoice(self, stripe: Requests, invoice: Invoice) -> _Result:
        """Records the money of an invoice that is no renewal, in case no payment ever names it.

        Only a shared account needs this, because there an invoice's intent looks like another
        product's. Elsewhere the intent's own event leads to a case.
        """
        wait_s = self.settings.stripe_unclaimed_after_s
        credits = [
            await self._credit(stripe, renewals.described(intent, invoice), wait_s)
            for intent in (await reads.reading(stripe, invoice.id)).succeeded
        ]
        return _Result(lambda tx: self.deployment.credits.record(tx, credits))

    async def _credit(self, stripe: Requests, intent: DescribedIntent, wait_s: float) -> NewCredit:
        credit = _unclaimed_credit(self.network, stripe.account, intent, wait_s)
        if intent.latest_charge and intent.latest_charge.amount_refunded:
            found = await reads.reading(stripe, intent.id)
            return credit._replace(refunded=found.refunded_minor >= found.received_minor)
        return credit

    async def _unclaimed_success(self, stripe: Requests, intent_id: str, tries: int) -> _Result:
        try:
            intent = await reads.described_intent(stripe, intent_id)
        except RequestFailed as error:
            # The case matters more than its details, so it does not wait long for them.
            if tries < _TRIES_FOR_DETAILS and not error.failure.is_missing:
                raise
            intent = None
        if (
            intent
            and is_another_products(intent.metadata, self.settings.stripe_metadata_key)
            and not await follow_ups.is_a_credit(self.db, intent_id)
        ):
            return _Result()

        if intent and intent.succeeded:
            # Its event has already waited for a payment, so its case opens at once.
            credit = await self._credit(stripe, intent, 0.0)
            return _Result(lambda tx: self.deployment.credits.record(tx, [credit]))

        async def open_case_with_no_credit(tx: Transaction) -> None:
            if await events.order_of(tx, intent_id) is None:
                where = f" on {stripe.account}" if stripe.account else ""
                summary = (
                    f"Stripe reported that {intent_id}{where} succeeded, and no payment names it."
                    " We could not read how much it collected."
                )
                detail = {"intent_id": intent_id, "account": stripe.account}
                tx.open_case(intent_id, UNCLAIMED_SUCCESS, summary, detail=detail, dismissible=True)

        return _Result(open_case_with_no_credit)


def _unclaimed_credit(
    network: str, account: str | None, intent: DescribedIntent, wait_s: float
) -> NewCredit:
    transfer = Reading(account, [intent]).transfer
    assert transfer.closed_at, "a successful intent has a time"
    detail = {
        "intent_id": intent.id,
        "account": account,
        "currency": intent.currency.upper(),
        "customer": intent.customer,
        "description": intent.description and scrub(intent.description),
        "metadata": {scrub(key): scrub(value) for key, value in (intent.metadata or {}).items()},
    }
    return NewCredit(network, transfer.received[0], transfer.closed_at, wait_s, detail)


async def _report(tx: Transaction, row: Record, problem: str | None) -> None:
    """Opens a case for a read that has been failing for a while, and closes it on success."""
    object_id, what = row["object_id"], row["kind"].removeprefix("intent_of_")
    subject = f"{object_id}/{what}s"
    if problem is None:
        tx.close_cases(subject, [UNREADABLE, ITEM_UNREADABLE], "It has now been read.")
    elif row["age_s"] > UNREADABLE_AFTER_S:
        summary = f"Stripe reported a {what} that we cannot read ({problem}). Look up {object_id}."
        if row["kind"] == FollowUp.RENEWAL:
            tx.open_case(subject, ITEM_UNREADABLE, summary, dismissible=True)
        elif row["kind"] != FollowUp.UNCLAIMED_SUCCESS:
            order_id = await events.order_of(tx, object_id)
            tx.open_case(subject, UNREADABLE, summary, order_id=order_id, dismissible=True)
