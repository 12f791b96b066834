"""Proves that a watched account's history has been read, with nothing missing, up to a ledger.

We take the account's balances at a known ledger, and require two things. The feed must have shown
the ledger in which they last changed, which a lagging server cannot do. And our credits and entries
must explain every change since the previous checkpoint, which they cannot if a server has left a
transaction out. History from before the first checkpoint has no earlier balances to be compared
with. If the last change is in it, a transaction must have been listed in that ledger.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import count
from typing import Self

from counterfoil_contracts.money import to_decimal
from payment_verifier.domain.accounts import Balance, Gap, WatchedAccount
from payment_verifier.rails.interface import Accounts
from payment_verifier.rails.stellar.rules.account_history import may_concern
from payment_verifier.rails.stellar.rules.addresses import NATIVE, issuer
from payment_verifier.rails.stellar.rules.failure_proofs import LedgerClose
from payment_verifier.rails.stellar.rules.landed import instant
from payment_verifier.rails.stellar.rules.watch_cursor import (
    AccountState,
    Checkpoint,
    Cursor,
    end_of,
    last_whole_ledger,
)
from payment_verifier.rails.stellar.sources.endpoint import SourceError
from payment_verifier.rails.stellar.sources.feeds import NODES_TRIED, FeedPage
from payment_verifier.rails.stellar.sources.interface import PAGE_SIZE, Source
from payment_verifier.rails.stellar.sources.network import Network

PATIENCE_S = 300.0
"""How long we wait for a lagging or failing source before we record a gap and go on."""
_LAGGING_S = 12.0
_MOST_SEARCH_PAGES, _MOST_SEARCH_FAILURES = 2000, 3
_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)


class Step(Enum):
    SEARCH = auto()
    """Look for transactions that the feed leaves out."""
    WAIT = auto()
    """The feed is behind the balances."""
    TRY_ANOTHER_SOURCE = auto()
    READ_AGAIN = auto()
    """Read everything since the previous checkpoint again, from another source if there is one."""
    FINISH = auto()


@dataclass(slots=True)
class _Search:
    reached: int = 0
    pages: int = 0
    failures: int = 0
    ended: bool = False


@dataclass(slots=True)
class CheckpointAttempt:
    network: Network
    accounts: Accounts
    state: AccountState
    closed_at: int
    previous: Checkpoint | None
    gaps: list[Gap] = field(default_factory=list)
    _differences: dict[str, int] = field(default_factory=dict)
    _search: _Search = field(default_factory=_Search)
    _waiting_since: float | None = None
    _last_change_is_listed: bool | None = None
    _readings: int = 0
    _start: int | None = None
    """Where to search from, while the last change is wanted and has not been listed."""

    @classmethod
    async def begin(
        cls,
        network: Network,
        accounts: Accounts,
        source: Source,
        account: WatchedAccount,
        cursor: Cursor,
    ) -> Self | None:
        """None if the source has only balances that are older than what we have read."""
        known = cursor.checkpoint
        after = instant(known.closed_at if known else cursor.since - 1)
        moved = await accounts.moved(account, after, _FAR_FUTURE)
        awaited = await accounts.awaited_assets(account)
        assets = dict.fromkeys([NATIVE, *awaited, *(known.stroops if known else ()), *moved])
        least = max(cursor.begun_in, cursor.passed_ledger, known.ledger if known else 0)
        for _ in range(NODES_TRIED):
            if (state := await source.feeds.state(account.account, assets)).at_ledger >= least:
                break
        else:
            return None
        if account.account in map(issuer, awaited):
            # Paying an issuer in its own asset changes none of its balances.
            state = state._replace(changed_in=None)
        for _ in range(NODES_TRIED):
            if (
                close := await source.close_by(state.at_ledger)
            ) and close.ledger == state.at_ledger:
                return cls(network, accounts, state, close.closed_at, known)
        return None

    @property
    def close(self) -> LedgerClose:
        return LedgerClose(self.state.at_ledger, self.closed_at)

    @property
    def balances(self) -> list[Balance]:
        when = self.state.at_ledger, instant(self.closed_at)
        return [Balance(asset, to_decimal(n), *when) for asset, n in self.state.stroops.items()]

    @property
    def lacks_last_change(self) -> bool:
        return self._start is not None

    @property
    def _must_scan(self) -> bool:
        """The balances do not say when the account last changed, so every ledger must be seen."""
        return self.state.changed_in is None

    async def next_step(
        self, source: Source, account: WatchedAccount, cursor: Cursor, listed_in: Collection[int]
    ) -> Step:
        """Call it when the feed has been read as far as it goes.

        `listed_in` holds the ledgers of what this replica has read since the last checkpoint.
        """
        self._differences = {}
        if known := cursor.checkpoint:
            period = instant(known.closed_at), instant(self.closed_at)
            moved = await self.accounts.moved(account, *period)
            self._differences = known.unexplained(self.state, moved)
        if self.state.known_change_in in listed_in:
            self._start = None
        elif self._start is None:
            self._start = await self._start_if_change_is_missing(source, account, cursor)
        hides_change = self.lacks_last_change
        # The search may have reached a fresher server than the feed did, so it shows how far we
        # have read only if there are earlier balances, and they agree with these.
        has_opening = cursor.has_opening_balance
        searched_to = self._search.reached if has_opening and not self._differences else 0
        shown = self.state.is_shown_by(max(cursor.position, searched_to))
        if (self._differences or hides_change or not shown) and not self._search.ended:
            return Step.SEARCH
        shown = shown or not await self._should_be_listed(source, account.account)
        unexplained = hides_change or (bool(self._differences) and not cursor.has_unreadable)

        if not shown:
            if self._must_scan:
                self._search.ended = self._search.pages >= _MOST_SEARCH_PAGES
            self._waiting_since = self._waiting_since or self.network.clock()
            if (waited_s := self.network.clock() - self._waiting_since) < PATIENCE_S:
                return Step.TRY_ANOTHER_SOURCE if waited_s > _LAGGING_S else Step.WAIT
        elif unexplained and self._readings < len(self.network.sources) * NODES_TRIED:
            self._readings += 1
            self._search = _Search()
            return Step.READ_AGAIN
        if unexplained or not (shown or has_opening):
            self.gaps = [
                cursor.unexplained_gap(self.closed_at, self._differences, from_start=hides_change)
            ]
        return Step.FINISH

    def search_from(self, cursor: Cursor) -> int:
        known = cursor.checkpoint if self._differences else None
        start = self._start or (end_of(known.ledger) if known else cursor.position)
        return self._search.reached or start

    def rewind(self, cursor: Cursor) -> Cursor:
        if self.lacks_last_change:
            return cursor.back_to_start(self.close)
        return cursor.back_to_checkpoint()

    async def search(self, source: Source, account: str, start: int) -> FeedPage | None:
        feeds = source.feeds
        try:
            return await (feeds.scan if self._must_scan else feeds.omitted)(account, start)
        except SourceError as error:
            self._search.failures += error.sent
            if self._search.failures < _MOST_SEARCH_FAILURES:
                raise
            return None

    def note_searched(self, page: FeedPage | None) -> None:
        """Call it once the page is stored."""
        search = self._search
        search.reached, search.pages = page.position if page else search.reached, search.pages + 1
        search.ended = (
            not (page and page.more)
            or last_whole_ledger(search.reached) >= self.state.at_ledger
            or search.pages >= _MOST_SEARCH_PAGES
        )

    async def _start_if_change_is_missing(
        self, source: Source, account: WatchedAccount, cursor: Cursor
    ) -> int | None:
        """The start of the history that no checkpoint covers, if it lacks the last change."""
        changed_in, since = self.state.known_change_in, cursor.readable_since
        covered_from = account.read_from if cursor.checkpoint else None
        start = Cursor.start(instant(since), self.close).position
        if end_of(changed_in) <= start or (covered_from and covered_from <= instant(since)):
            return None
        if (oldest := await source.oldest()) and oldest.closed_at <= since:
            start = max(start, end_of(oldest.ledger - 1))
        if end_of(changed_in) <= start:
            return None
        if (changed_at := await _close_time(source, changed_in)) is None:
            return start
        if changed_at < since or (covered_from and covered_from <= instant(changed_at)):
            return None
        # Another replica may have read it.
        stored = await self.accounts.moved(account, instant(changed_at - 1), instant(changed_at))
        return None if stored else start

    async def _should_be_listed(self, source: Source, account: str) -> bool:
        """Whether the ledger of the last change has a transaction that the feed has yet to show.

        Unlike a feed, a ledger's page is refused by a server that does not have the ledger.
        """
        if (changed_in := self.state.changed_in) is None:
            return True
        if self._last_change_is_listed is None:
            found = False
            for number in count():
                if (records := await source.page(changed_in, number)) is None:
                    return True
                found = any(may_concern(account, each) for each in records)
                if found or len(records) < PAGE_SIZE:
                    break
            self._last_change_is_listed = found
        return self._last_change_is_listed


async def _close_time(source: Source, ledger: int) -> int | None:
    if (close := await source.close_by(ledger)) and close.ledger == ledger:
        return close.closed_at
    # RPC gives an older ledger's close time only with its transactions.
    records = await source.page(ledger, 0)
    return records[0].closed_at if records else None
