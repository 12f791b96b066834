"""Where a lookup finds a payment in a past ledger, reads the pages that may hold many more."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from payment_verifier.rails.interface import PaymentSnapshot
from payment_verifier.rails.stellar.lookup import CheckResult
from payment_verifier.rails.stellar.rules.backlog import PastLedgerSavings, Sampler
from payment_verifier.rails.stellar.rules.planner import Priority
from payment_verifier.rails.stellar.sources.endpoint import SourceError, with_priority
from payment_verifier.rails.stellar.sources.network import Network
from payment_verifier.rails.stellar.workers.destination_feeds import DestinationFeeds
from payment_verifier.rails.stellar.workers.follower import Follower
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader

LEDGERS_AT_ONCE = 3
_WELL_FILLED_PAGE = 20

Batch = Sequence[PaymentSnapshot]
Checked = Sequence[tuple[PaymentSnapshot, CheckResult]]


class BacklogReader:
    def __init__(
        self, network: Network, ledgers: LedgerReader, follower: Follower, feeds: DestinationFeeds
    ) -> None:
        self.sampler = Sampler()
        self._network, self._clock, self._ledgers = network, network.clock, ledgers
        self._follower, self._feeds = follower, feeds
        self._savings = PastLedgerSavings()

    async def read_past_ledgers(self, checked: Checked, waiting: Batch, *, sampling: bool) -> bool:
        """Reads the past ledgers that checks found. Returns whether that saved requests."""
        low_budget = self._network.low_budget
        found = [result.ledger for _, result in checked if result.ledger]
        past = [ledger for ledger in found if self._follower.is_past(ledger)]
        if sampling:
            counts = len(checked), len(past), len(found) - len(past)
            self.sampler.note_samples(*counts, self._clock(), low_budget=low_budget)
        if not past:
            return False
        self.sampler.note_past_find()
        sample = next(payment for payment, result in checked if result.ledger == past[0])
        found_before = self._ledgers.payments_found
        paid = await self._read_around(sample, past, waiting)
        self.sampler.note_saved(self._ledgers.payments_found - found_before)
        return paid

    async def _read_around(
        self, sample: PaymentSnapshot, past: Sequence[int], waiting: Batch
    ) -> bool:
        low_budget = self._network.low_budget
        # A feed takes the fewest requests, but several ledgers can be read at once.
        if low_budget and await self._feeds.read_backlog(
            sample, past[0], self._ledgers.unsettled(waiting)
        ):
            return True
        pages = saved = 0
        paid = False
        if self._savings.is_worth_reading(len(past), len(self._ledgers.unsettled(waiting))):
            pages, saved = await self._read_ledgers(past)
            paid = self._savings.note_reading(pages, saved, low_budget=low_budget)
        if saved > pages * _WELL_FILLED_PAGE:
            return paid
        # The backlog is scattered among strangers' transactions, which a feed leaves out.
        return (
            await self._feeds.read_backlog(sample, past[0], self._ledgers.unsettled(waiting))
            or paid
        )

    async def _read_ledgers(self, past: Sequence[int]) -> tuple[int, int]:
        """Returns the pages that it read, and the payments that it found in them."""
        pages_before, found_before = self._ledgers.pages_read, self._ledgers.payments_found
        chosen = list(dict.fromkeys(past))[:LEDGERS_AT_ONCE]
        await asyncio.gather(*map(self._read_ledger, chosen))
        pages = max(self._ledgers.pages_read - pages_before, len(chosen))
        return pages, self._ledgers.payments_found - found_before

    async def _read_ledger(self, ledger: int) -> None:
        with with_priority(Priority.FRESH), suppress(SourceError):
            await self._ledgers.read(ledger)

    async def settle_recently_read(self, batch: Batch) -> None:
        ledgers = await self._ledgers.settle_recently_read(self._ledgers.unsettled(batch))
        if any(map(self._follower.began_after, set(ledgers))):
            self.sampler.note_past_find()
