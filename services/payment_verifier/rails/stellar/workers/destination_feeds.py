"""Finds payments in their destination's feed, where that takes fewer requests than other ways.

One page of a feed holds 200 of the account's transactions and no stranger's. That suits a shop
whose payments are too many to look up one by one, and too few to fill the network's ledgers. A
payment that the feed does not show is still looked up later, so nothing here is ever evidence
that a payment did not land.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from payment_verifier.rails.interface import PaymentSnapshot
from payment_verifier.rails.stellar.lookup import terms_of
from payment_verifier.rails.stellar.rules.addresses import base_account
from payment_verifier.rails.stellar.rules.backlog import WORTH_A_PAST_LEDGER
from payment_verifier.rails.stellar.rules.envelope import read_envelope
from payment_verifier.rails.stellar.rules.failure_proofs import FIRST_LEDGER, LedgerClose
from payment_verifier.rails.stellar.rules.planner import Priority
from payment_verifier.rails.stellar.rules.poll_timer import PollTimer
from payment_verifier.rails.stellar.rules.watch_cursor import end_of
from payment_verifier.rails.stellar.sources.endpoint import SourceError, with_priority
from payment_verifier.rails.stellar.sources.feeds import FeedPage
from payment_verifier.rails.stellar.sources.network import Network
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader

# A feed costs a request a ledger, and so do the lookups of this many payments in this time.
_ARRIVALS, _ARRIVAL_WINDOW_S, _AFTER_ARRIVALS_S = 3, 15.0, 30.0
# With more accounts or payments than these, reading whole ledgers is as cheap, and is quicker.
_MOST_ACCOUNTS, _MOST_AT_ONCE, _WEIGHT_OF_AN_ARRIVAL = 2, 20, 0.25
_LEDGERS_BACK = 60
_MOST_PAGES, _PAUSE_S = 25, 30.0
# A checkout may set `submitted_at` only when the wallet tells it that the transaction has landed.
_REPORTED_LATE_S = 60


@dataclass(slots=True)
class _Destination:
    arrivals: deque[float] = field(default_factory=lambda: deque(maxlen=_ARRIVALS))
    followed_until: float = -inf
    position: int | None = None
    polled_at: float | None = None
    due_at: float = -inf


class DestinationFeeds:
    def __init__(
        self,
        network: Network,
        ledgers: LedgerReader,
        timer: PollTimer,
        watched: Collection[str],
        followed_to: Callable[[], int | None],
        wake: Callable[[], None],
    ) -> None:
        """`watched` holds the accounts whose feeds the watcher is reading after every ledger.

        `followed_to` gives the last ledger that was read, while whole ledgers are being followed.
        """
        self._network, self._ledgers, self._timer = network, ledgers, timer
        self._watched, self._followed_to, self._wake = watched, followed_to, wake
        self._destinations: dict[str, _Destination] = {}
        self._paused_until = self._backlog_paused_until = -inf
        self._unix_offset_s = self._arrivals_left_over = 0.0
        self._reading_back = asyncio.Lock()
        self._read_back_from: LedgerClose | None = None
        self._listed_since: dict[str | None, float] = {}
        """By account, the close time from which its feed was read as far as that ledger."""

    def note_arrivals(self, payments: Sequence[PaymentSnapshot]) -> int:
        """Returns how many of these new payments count as a reason to read whole ledgers."""
        if not (payments and len(payments) <= _MOST_AT_ONCE and self._is_usable()):
            return len(payments)
        now = self._network.clock()
        self._unix_offset_s = payments[0].now.timestamp() - now
        self._destinations = {
            account: each
            for account, each in self._destinations.items()
            if now < each.arrivals[-1] + _AFTER_ARRIVALS_S
        }
        for account in filter(None, map(_account_of, payments)):
            each = self._destinations.setdefault(account, _Destination())
            each.arrivals.append(now)
            frequent = (
                len(each.arrivals) == _ARRIVALS and now - each.arrivals[0] < _ARRIVAL_WINDOW_S
            )
            if now < each.followed_until or (frequent and len(self._followed()) < _MOST_ACCOUNTS):
                each.followed_until = now + _AFTER_ARRIVALS_S
                self._wake()
        weight = sum(_WEIGHT_OF_AN_ARRIVAL if self.covers(each) else 1 for each in payments)
        whole, self._arrivals_left_over = divmod(self._arrivals_left_over + weight, 1)
        return int(whole)

    def covers(self, payment: PaymentSnapshot) -> bool:
        """Whether the feed that would list this payment is being read after every ledger."""
        followed = self._followed()
        return bool(followed) and _account_of(payment) in followed

    async def step(self) -> float | None:
        """Only the leader checks payments, so only the leader has any feed to follow."""
        followed, now = self._followed(), self._network.clock() + self._unix_offset_s
        for account, each in followed.items():
            if account in self._watched:
                each.position, each.due_at = None, now + 2 * self._timer.period_s
            elif ledger := self._followed_to():
                # Whole ledgers hold all that the feed would list.
                each.position, each.polled_at = end_of(ledger), None
                each.due_at = now + self._timer.period_s
            elif each.due_at <= now:
                try:
                    await self._poll(account, each, now)
                except SourceError:
                    # Each payment is then looked up as usual.
                    self._paused_until = self._network.clock() + _PAUSE_S
                    return None
        now = self._network.clock() + self._unix_offset_s
        return min((max(each.due_at - now, 0) for each in followed.values()), default=None)

    async def read_backlog(
        self, found: PaymentSnapshot, ledger: int, waiting: Sequence[PaymentSnapshot]
    ) -> bool:
        """Reads the feed around the ledger of a payment that a lookup found, if others may be near.

        Returns whether that saved requests.
        """
        # One reading usually settles the batches of the other checkers too.
        async with self._reading_back:
            return await self._read_backlog(_account_of(found), ledger, waiting)

    async def read_before(self, first: LedgerClose, waiting: Sequence[PaymentSnapshot]) -> None:
        """Reads what came just before the first followed ledger, for accounts that many are to.

        Following shows that a payment has not landed since, and this that it had not before.
        """
        async with self._reading_back:
            if first != self._read_back_from:
                self._read_back_from, self._listed_since = first, {}
            unsure = Counter(_account_of(p) for p in waiting if not self.would_list(p, first))
            for account, count in unsure.most_common(_MOST_ACCOUNTS):
                pages = min(count // WORTH_A_PAST_LEDGER, _MOST_PAGES)
                if account and pages and account not in self._listed_since and self._is_usable():
                    self._listed_since[account] = inf
                    with with_priority(Priority.BACKLOG), suppress(SourceError):
                        await self._read_up_to(account, first.ledger, pages)

    def would_list(self, payment: PaymentSnapshot, first: LedgerClose) -> bool:
        """Whether it would be in a page that we remember, had it landed since it was submitted."""
        since: float = first.closed_at
        if self._listed_since and first == self._read_back_from and self._pays_its_account(payment):
            since = min(since, self._listed_since.get(_account_of(payment), inf))
        earliest = payment.message.submitted_at.timestamp() - _REPORTED_LATE_S
        return max(since, self._ledgers.forgotten_to + 1) <= earliest

    def _pays_its_account(self, payment: PaymentSnapshot) -> bool:
        """A transaction that pays elsewhere is not in the feed, and a bare hash may be one."""
        text = terms_of(payment.message).envelope_xdr
        transaction = read_envelope(text, self._network.passphrase).transaction if text else None
        paid = (each.destination for each in (transaction.operations if transaction else ()))
        return _account_of(payment) in {base_account(each) for each in paid if each}

    async def _read_up_to(self, account: str, ledger: int, most_pages: int) -> None:
        start = max(ledger - _LEDGERS_BACK, FIRST_LEDGER)
        if (close := (await self._network.ask(lambda each: each.close_by(start)))[1]) is None:
            return
        position = end_of(close.ledger - 1)
        for _ in range(most_pages):
            page = await self._read_page(account, position)
            position = page.position
            if not page.more or position >= end_of(ledger - 1):
                self._listed_since[account] = 0 if start == FIRST_LEDGER else close.closed_at
                return

    async def _read_backlog(
        self, account: str | None, ledger: int, waiting: Sequence[PaymentSnapshot]
    ) -> bool:
        now, leased = self._network.clock(), self._ledgers.leased
        if not (account and self._is_usable()) or now < self._backlog_paused_until:
            return False
        alike = [p for p in waiting if p.payment_id in leased and _account_of(p) == account]
        if len(alike) < WORTH_A_PAST_LEDGER:
            return False
        found_before = self._ledgers.payments_found
        with with_priority(Priority.FRESH), suppress(SourceError):
            await self._read_while_it_pays(account, end_of(ledger - 1), inf)
            if left := sum(each.payment_id in leased for each in alike):
                start = end_of(max(ledger - 1 - left, 0))
                await self._read_while_it_pays(account, start, end_of(ledger - 1))
        if not (paid := self._ledgers.payments_found - found_before > 2):
            self._backlog_paused_until = now + _PAUSE_S
        return paid

    def _is_usable(self) -> bool:
        feeds = self._network.sources[0].feeds
        return feeds.lists_whole_transactions and self._network.clock() >= self._paused_until

    def _followed(self) -> dict[str, _Destination]:
        now, all_of_them = self._network.clock(), self._destinations.items()
        if now < self._paused_until:
            return {}
        return {account: each for account, each in all_of_them if now < each.followed_until}

    async def _poll(self, account: str, each: _Destination, now: float) -> None:
        if each.position is None:
            _, latest = await self._network.ask(lambda source: source.latest())
            assert latest
            self._timer.note_close(latest)
            each.position, each.polled_at = end_of(max(latest.ledger - _LEDGERS_BACK, 0)), None
        page = await self._read_page(account, each.position)
        if records := page.records:
            self._timer.note_close(LedgerClose(records[-1].ledger, records[-1].closed_at))
            if each.polled_at:
                self._timer.note_missed(records[0].closed_at, each.polled_at)
        each.position, each.polled_at = page.position, None if page.more else now
        each.due_at = now if page.more else self._timer.next_poll_at(now)

    async def _read_while_it_pays(self, account: str, position: int, until: float) -> None:
        for _ in range(_MOST_PAGES):
            found_before = self._ledgers.payments_found
            page = await self._read_page(account, position)
            position = page.position
            if (
                not page.more
                or position >= until
                or self._ledgers.payments_found < found_before + 2
            ):
                return

    async def _read_page(self, account: str, position: int) -> FeedPage:
        source, page = await self._network.ask(lambda each: each.feeds.after(account, position))
        page = page or FeedPage([], position, more=False)
        await self._ledgers.settle_listed(source, page.records)
        return page


def _account_of(payment: PaymentSnapshot) -> str | None:
    """The account whose feed would list it. A contract has no feed."""
    account = base_account(terms_of(payment.message).expected[0].destination)
    return account if account.startswith("G") else None
