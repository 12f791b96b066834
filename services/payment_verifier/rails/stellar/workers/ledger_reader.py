"""Reads whole ledgers, and settles every pending payment that is in one."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial

import structlog

from counterfoil_contracts.payments import PaymentState
from payment_verifier.rails.interface import Outcome, Payments, PaymentSnapshot
from payment_verifier.rails.stellar.lookup import Lookup
from payment_verifier.rails.stellar.rules.landed import Record
from payment_verifier.rails.stellar.sources.endpoint import SourceError
from payment_verifier.rails.stellar.sources.interface import PAGE_SIZE, Source

Listed = tuple[Source, Record]

# About 17,000 simple transactions. An older one is found by reading its ledger again.
_RECENT_BYTES = 16 * 1024 * 1024
_RECORD_OVERHEAD_BYTES = 500
_PAGES_AT_ONCE = 5
# Such a payment is waiting for another source's record, or for a claim of its claimable balance.
_PAST_ITS_RECORD = (PaymentState.NEEDS_REVIEW, PaymentState.AWAITING_PROVIDER)

log = structlog.get_logger()


class RecentTransactions:
    """The transactions of the pages read last, for messages that arrive after their ledger."""

    def __init__(self) -> None:
        self.by_hash: dict[str, Listed] = {}
        self.forgotten_to = 0
        """The latest close time of any transaction that has been dropped."""
        self._pages: deque[tuple[list[str], int]] = deque()
        self._bytes = 0

    def add(self, page: Mapping[str, Listed]) -> None:
        size = 0
        for name, (source, record) in page.items():
            # Meta can be far larger than the rest, and is fetched again if it is needed.
            self.by_hash[name] = source, Record(*record[:-1]) if record.meta_xdr else record
            size += len(record.envelope_xdr) + len(record.result_xdr) + _RECORD_OVERHEAD_BYTES
        self._pages.append((list(page), size))
        self._bytes += size
        while self._bytes > _RECENT_BYTES:
            oldest, size = self._pages.popleft()
            self._bytes -= size
            for name in oldest:
                self.forget(name)

    def forget(self, name: str) -> None:
        if listed := self.by_hash.pop(name, None):
            self.forgotten_to = max(self.forgotten_to, listed[1].closed_at)


class LedgerReader:
    def __init__(self, lookup: Lookup, payments: Payments) -> None:
        self.leased: dict[str, PaymentSnapshot] = {}
        """What this process has leased and not yet settled. Whoever settles one removes it."""
        self.pages_read = 0
        self.payments_found = 0
        self.last_unusable_at = 0.0
        """When a listed transaction last could not be used, and was left to a lookup."""
        self._lookup = lookup
        self._network = lookup.network
        self._payments = payments
        self._recent = RecentTransactions()
        self._settling: set[str] = set()
        # A payment that is being settled takes many times the memory of its record in a page.
        self._pages_settling = asyncio.Semaphore(_PAGES_AT_ONCE)
        self._reading: dict[int, asyncio.Task[Source | None]] = {}
        self._next_page: dict[int, int] = {}
        self._usual_pages = 1

    @property
    def forgotten_to(self) -> int:
        return self._recent.forgotten_to

    def unsettled(self, batch: Iterable[PaymentSnapshot]) -> list[PaymentSnapshot]:
        """Those that are still leased. Reading a page may have settled the others."""
        return [payment for payment in batch if self.leased.get(payment.payment_id) is payment]

    async def read(self, ledger: int, *, everywhere: bool = False) -> Source | None:
        """Returns the source of its last page, or None if a page was not there.

        Raises `SourceError`. Another call goes on from the page at which this one stopped.
        """
        if reading := self._reading.get(ledger):
            return await asyncio.shield(reading)
        self._reading[ledger] = reading = asyncio.create_task(self._read(ledger, everywhere))
        try:
            return await reading
        finally:
            del self._reading[ledger]

    async def settle_recently_read(self, payments: Iterable[PaymentSnapshot]) -> list[int]:
        """Settles those whose transactions were read lately, and returns the ledger of each."""
        return await self._settle(payments, self._recent.by_hash)

    async def settle_listed(self, source: Source, records: Iterable[Record]) -> None:
        """Settles the payments in a page of an account's feed."""
        if listed := _by_hash(source, records):
            self._recent.add(listed)
            await self._settle_watched(listed)

    async def _settle(
        self, payments: Iterable[PaymentSnapshot], by_hash: Mapping[str, Listed]
    ) -> list[int]:
        found = [
            (self.leased.pop(payment.payment_id, payment), listed)
            for payment in payments
            if (listed := by_hash.get(payment.reference)) and payment.state not in _PAST_ITS_RECORD
        ]
        found = [each for each in found if each[0].payment_id not in self._settling]
        if not found:
            return []
        ids = {payment.payment_id for payment, _ in found}
        self._settling |= ids
        try:
            await self._payments.settle([await self._judge(each, *at) for each, at in found])
        finally:
            self._settling -= ids
        self.payments_found += len(found)
        return [record.ledger for _, (_, record) in found]

    async def _judge(self, payment: PaymentSnapshot, source: Source, record: Record) -> Outcome:
        try:
            landed = await self._lookup.read(source, record, payment.reference)
            result = self._lookup.judge(source, landed, payment.message)
        except Exception as error:
            if not isinstance(error, SourceError):
                log.exception("stellar_check_failed", payment_id=payment.payment_id)
            self._recent.forget(payment.reference)
            self.last_unusable_at = self._network.clock()
            return Outcome(payment, next_check_in_s=0)
        # The balance may have been claimed already, which only a lookup will show.
        delay_s = 0 if result.awaited_balances else None
        return Outcome(payment, result.verdict, result.observations, delay_s)

    async def _read(self, ledger: int, everywhere: bool) -> Source | None:
        number, width = self._next_page.pop(ledger, 0), 1
        settling: list[asyncio.Task[None]] = []
        ended = False
        try:
            while True:
                pages = (self._page(ledger, number + n, everywhere) for n in range(width))
                fetched = await asyncio.gather(*pages, return_exceptions=True)
                for page in fetched:
                    if isinstance(page, BaseException):
                        raise page
                    source, records = page
                    if records is None:
                        return None
                    listed = _by_hash(source, records)
                    self._recent.add(listed)
                    # Each page is settled while the others are fetched or wait for PostgreSQL.
                    settling.append(asyncio.create_task(self._settle_watched(listed)))
                    self.pages_read += 1
                    number += 1
                    if ended := len(records) < PAGE_SIZE:
                        self._usual_pages = number
                        return source
                # A source does not say how many pages a ledger has, so we guess from the last one.
                likely = self._usual_pages - number if self._usual_pages > number else number
                width = 1 if self._network.low_budget else min(likely, _PAGES_AT_ONCE)
        finally:
            if number and not ended:
                self._next_page[ledger] = number
            if _cancelled():
                for task in settling:
                    task.cancel()
            for fault in await asyncio.gather(*settling, return_exceptions=True):
                if isinstance(fault, Exception):
                    raise fault

    async def _page(
        self, ledger: int, number: int, everywhere: bool
    ) -> tuple[Source, list[Record] | None]:
        question = partial(_page_of, ledger, number)
        return await self._network.ask(question, everywhere=everywhere)

    async def _settle_watched(self, read: Mapping[str, Listed]) -> None:
        if not read:
            return
        try:
            async with self._pages_settling:
                watched = await self._payments.find_open(self._network.name, list(read))
                await self._settle(watched, read)
        except Exception:
            self.last_unusable_at = self._network.clock()
            raise


def _by_hash(source: Source, records: Iterable[Record]) -> dict[str, Listed]:
    return {
        name: (source, record)
        for record in records
        for name in (record.tx_hash, record.fee_bump_hash)
        if name
    }


async def _page_of(ledger: int, number: int, source: Source) -> list[Record] | None:
    return await source.page(ledger, number)


def _cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
