"""Reads one watched account's history, a page at a time, and proves that nothing is missing.

The position moves only as far as a reply shows that its server had got. So a lagging server can
delay a credit, but cannot make us skip one. An empty page from Horizon shows nothing at all, which
is why `read_to` moves only at a checkpoint.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from math import inf

from payment_verifier.domain.accounts import Gap, Stretch, WatchedAccount
from payment_verifier.rails.interface import Accounts, Payments
from payment_verifier.rails.stellar.lookup import Lookup
from payment_verifier.rails.stellar.rules.account_history import History
from payment_verifier.rails.stellar.rules.claimable import taker_of
from payment_verifier.rails.stellar.rules.failure_proofs import LedgerClose
from payment_verifier.rails.stellar.rules.landed import instant
from payment_verifier.rails.stellar.rules.poll_timer import PollTimer
from payment_verifier.rails.stellar.rules.watch_cursor import (
    Cursor,
    end_of,
    last_whole_ledger,
    unreadable_gap,
)
from payment_verifier.rails.stellar.sources.endpoint import SourceError
from payment_verifier.rails.stellar.sources.feeds import NODES_TRIED, FeedPage
from payment_verifier.rails.stellar.sources.interface import Source
from payment_verifier.rails.stellar.workers.checkpoint import PATIENCE_S, CheckpointAttempt, Step
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader
from payment_verifier.rails.stellar.workers.page_reader import PageReader

# After a pause this long, a source may have pruned what we still need.
_LONG_PAUSE_S = 120.0
# Behind a balancer, one node may have pruned what another has. So a source must say for this long,
# in every answer, that it lacks the history.
_PRUNED_FOR_S, _ASK_AGAIN_S = 30.0, 5.0
_BALANCES_A_CHECKPOINT = 5
# A ledger's close time may be this far ahead of our clock.
_CLOCKS_APART_S = 60


class _Overtaken(Exception):
    """Another replica has moved the cursor, or the database was restored."""


class AccountReader:
    def __init__(
        self,
        lookup: Lookup,
        accounts: Accounts,
        payments: Payments,
        ledgers: LedgerReader,
        timer: PollTimer,
    ) -> None:
        self.wants_checkpoint = True
        self._lookup, self._network, self._clock = lookup, lookup.network, lookup.network.clock
        self._accounts, self._payments, self._ledgers = accounts, payments, ledgers
        self._timer, self._pages = timer, PageReader(lookup, accounts)
        self._account: WatchedAccount
        self._cursor: Cursor
        self._attempt: CheckpointAttempt | None = None
        self._read_by: tuple[Source, float] | None = None
        self._doubted: Source | None = None
        self._balances_asked = 0
        self._new_ledgers_due_at = -inf
        self._empty_at: float | None = None
        self._listed_in: set[int] = set()
        self._pruned: dict[Source, LedgerClose] = {}
        self._pruned_since: float | None = None

    async def read(self, account: WatchedAccount) -> bool:
        """Returns whether there is more to read at once. Raises `SourceError`."""
        self._account = account
        self._pruned.clear()
        self._doubted = None
        try:
            _, more = await self._network.ask(self._read_from, everywhere=True)
            if more is None:
                return await self._give_up_on_pruned()
        except _Overtaken:
            self._attempt = self._read_by = None
            self._listed_in.clear()
            return True
        self._pruned_since = None
        if self._doubted:
            self._doubted.demote()
        return more

    async def _read_from(self, source: Source) -> bool | None:
        """None if this source does not have the ledgers that come next."""
        last, self._read_by = self._read_by, None
        account = self._account
        if account.cursor is not None:
            self._cursor = Cursor.parse(account.cursor)
        if self._attempt and self._attempt.previous != self._cursor.checkpoint:
            # Another replica has led meanwhile, and its balances may be newer than this attempt's.
            self._attempt, self.wants_checkpoint = None, True
        goes_on = last and last[0] is source and self._clock() - last[1] < _LONG_PAUSE_S
        wants_earlier = not account.cursor or account.wanted_from < instant(self._cursor.since)
        if (wants_earlier or not goes_on) and not await self._place_cursor(source):
            return None
        await self._cover_claimable_balances(source)
        self._read_by = source, self._clock()
        if self.wants_checkpoint and self._attempt is None:
            self._attempt = await CheckpointAttempt.begin(
                self._network, self._accounts, source, self._account, self._cursor
            )
            if self._attempt:
                self._timer.note_close(self._attempt.close)
                self.wants_checkpoint = False
            else:
                # The source is lagging or was reset, and `_place_cursor` will tell which.
                self._read_by, self._doubted = None, source

        page = await self._page_after(source, self._cursor.position)
        if page is None:
            self._read_by = None
            return None if not goes_on else True
        if await self._may_skip_pruned_history(source, page):
            await self._store(source, page, self._cursor)
            self._read_by = None
            return None
        closes = [LedgerClose(each.ledger, each.closed_at) for each in page.records]
        self._note_timing(closes, more=page.more)
        cursor = self._cursor.advanced(page.position, closes[-1].closed_at if closes else None)
        await self._store(source, page, cursor)
        if page.more:
            await self._keep_up_with_new_ledgers(source)
        if (attempt := self._attempt) and (
            not page.more or last_whole_ledger(page.position) >= attempt.state.at_ledger
        ):
            return await self._take_checkpoint_step(source, attempt) or page.more
        return page.more

    async def _page_after(self, source: Source, position: int) -> FeedPage | None:
        """Asks again if a node lacks the page, or skips ledgers that no balance can check.

        An RPC node that emits no events for ordinary payments answers with an empty page.
        """
        account, cursor, page = self._account.account, self._cursor, None
        for _ in range(NODES_TRIED):
            asked = source.feeds.after(account, position, cursor.since, cursor.claimable)
            page = await asked or page
            if page and (page.listed or page.position <= position or cursor.has_opening_balance):
                break
        return page

    async def _may_skip_pruned_history(self, source: Source, page: FeedPage) -> bool:
        """Whether it could be from a node that lacks ledgers which no balance can check."""
        cursor = self._cursor
        # Horizon gives no balances for a contract.
        known = cursor.checkpoint if cursor.has_opening_balance else None
        if (known and known.stroops) or page.starts_in <= cursor.passed_ledger + 1:
            return False
        for _ in range(NODES_TRIED):
            oldest = await source.oldest()
            if oldest and oldest.ledger <= page.starts_in and cursor.is_older_than(oldest):
                self._pruned[source] = oldest
                return True
        return False

    async def _cover_claimable_balances(self, source: Source) -> None:
        """Has RPC look for those of the open requests, also in ledgers that it has already read."""
        if all(each.feeds.lists_claimable_balances for each in self._network.sources):
            return
        awaited = await self._accounts.awaited_assets(self._account)
        wanted = {asset: [int(t.timestamp()) for t in period] for asset, period in awaited.items()}
        cursor = self._cursor
        since = cursor.unsearched_from(wanted)
        if since <= self._account.now.timestamp() + _CLOCKS_APART_S:
            cursor = cursor.read_again_from(int(since), await source.latest())
        await self._commit(replace(cursor, claimable=wanted))

    async def _keep_up_with_new_ledgers(self, source: Source) -> None:
        """Reading earlier history can take hours, and today's payments must not wait for that."""
        cursor, now = self._cursor, self._clock()
        if cursor.resume_at is None or now < self._new_ledgers_due_at:
            return
        self._new_ledgers_due_at = now + self._timer.period_s
        if page := await self._page_after(source, cursor.resume_at):
            await self._store(source, page, replace(cursor, resume_at=page.position))

    async def _place_cursor(self, source: Source) -> bool:
        """Sets the cursor where needed, and returns whether the source has what comes after it."""
        account, latest = self._account, await source.latest()
        self._timer.note_close(latest)
        if account.cursor is None:
            await self._commit(Cursor.start(account.wanted_from, latest))
        elif account.wanted_from < instant(self._cursor.since):
            self._attempt, self.wants_checkpoint = None, True
            await self._commit(self._cursor.back_to(account.wanted_from, latest))
        if self._cursor.was_reset(latest):
            source.closes.clear()
            cursor, gap = self._cursor.after_reset(await source.oldest() or latest, latest)
            self._attempt, self.wants_checkpoint = None, True
            await self._commit(cursor, gap=gap)
        pruned = []
        for _ in range(NODES_TRIED):
            if (oldest := await source.oldest()) is None:
                return False
            if not self._cursor.is_older_than(oldest):
                self._cursor = self._cursor.advanced(end_of(oldest.ledger - 1))
                return True
            pruned.append(oldest)
        self._pruned[source] = min(pruned)
        return False

    async def _give_up_on_pruned(self) -> bool:
        """Records a gap if no source has the history. A source that is failing may yet have it."""
        if not self._pruned:
            self._pruned_since = None
            return False
        now = self._clock()
        since = self._pruned_since = self._pruned_since or now
        all_say_so = len(self._pruned) == len(self._network.sources)
        if now - since < (_PRUNED_FOR_S if all_say_so else PATIENCE_S):
            problem = "no source has shown the history that comes next"
            raise SourceError(self._network.name, "pruned", problem, _ASK_AGAIN_S)
        self._pruned_since = None
        cursor, gap = self._cursor.past_pruned(min(self._pruned.values()))
        if self._attempt and self._attempt.lacks_last_change:
            # The start was pruned while we were reading again, as it would be on every further try.
            until = max(self._attempt.closed_at, cursor.lost_until)
            gap = self._cursor.unexplained_gap(until, {}, from_start=True)
            cursor = replace(cursor, lost_until=until)
        self._attempt, self.wants_checkpoint = None, True
        await self._commit(cursor, gap=gap)
        return True

    def _note_timing(self, closes: list[LedgerClose], *, more: bool) -> None:
        if closes:
            self._timer.note_close(closes[-1])
            if self._empty_at:
                self._timer.note_missed(closes[0].closed_at, self._empty_at)
        self._empty_at = None if more else self._account.now.timestamp()

    async def _store(self, source: Source, page: FeedPage, cursor: Cursor) -> None:
        wanted = [each for each in page.listed if each.record.closed_at >= cursor.since]
        # A payment that names its transaction has the first claim on the credit.
        await self._ledgers.settle_listed(source, page.records)
        history, unreadable = await self._pages.read(source, self._account, wanted)
        if claimed := [(each.tx_hash, None) for each in self._pages.claimed]:
            await self._payments.prompt(self._network.name, claimed)
        if unreadable:
            cursor = replace(cursor, has_unreadable=True)
        await self._commit(cursor, history, unreadable_gap(unreadable) if unreadable else None)
        self._listed_in.update(each.ledger for each in page.records)

    async def _take_checkpoint_step(self, source: Source, attempt: CheckpointAttempt) -> bool:
        """Returns whether another step is due at once."""
        cursor = self._cursor
        match await attempt.next_step(source, self._account, cursor, self._listed_in):
            case Step.SEARCH:
                start = attempt.search_from(cursor)
                if page := await attempt.search(source, self._account.account, start):
                    goes_on = page.complete and start <= cursor.position
                    await self._store(
                        source, page, cursor.advanced(page.position if goes_on else 0)
                    )
                attempt.note_searched(page)
                return True
            case Step.READ_AGAIN:
                self._doubted = source
                await self._commit(attempt.rewind(cursor))
                if not self._cursor.has_opening_balance:
                    self._read_by = None  # The source must show again that it has the start.
                return True
            case Step.TRY_ANOTHER_SOURCE:
                self._doubted = source
            case Step.FINISH:
                cursor = cursor.checked(attempt.state, attempt.closed_at)
                stretch = Stretch(
                    cursor.text,
                    reclaimed=await self._reclaimed(source),
                    balances=attempt.balances,
                    gaps=attempt.gaps,
                    read_from=instant(cursor.since),
                    read_to=instant(attempt.closed_at),
                )
                await self._commit_stretch(cursor, stretch)
                self._attempt = None
                self._listed_in.clear()
        return False

    async def _reclaimed(self, source: Source) -> list[tuple[str, datetime]]:
        """Asks about a few awaited balances in turn, since others' claims are not in the feed."""
        awaited, reclaimed = sorted(await self._accounts.awaited_balances(self._account)), []
        with suppress(SourceError):
            for _ in range(min(len(awaited), _BALANCES_A_CHECKPOINT)):
                self._balances_asked += 1
                balance = awaited[self._balances_asked % len(awaited)]
                claim = await self._lookup.claim_of(balance.balance_id, balance.ledger, source)
                taker = claim and taker_of(balance.balance_id, claim)
                if claim and taker and taker[0] != self._account.account:
                    reclaimed.append((balance.balance_id, instant(claim.record.closed_at)))
        return reclaimed

    async def _commit(
        self, cursor: Cursor, history: History | None = None, gap: Gap | None = None
    ) -> None:
        found = history or History()
        if cursor.text != self._account.cursor or found != History() or gap:
            money = found.credits, found.entries, found.claimable_balances
            await self._commit_stretch(
                cursor, Stretch(cursor.text, *money, gaps=[gap] if gap else [])
            )

    async def _commit_stretch(self, cursor: Cursor, stretch: Stretch) -> None:
        if (account := await self._accounts.commit(self._account, stretch)) is None:
            raise _Overtaken
        self._account, self._cursor = account, cursor
