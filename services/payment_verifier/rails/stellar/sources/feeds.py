"""What we ask of a server about one account's history, whichever API it speaks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from payment_verifier.rails.stellar.rules.account_history import Change, may_concern
from payment_verifier.rails.stellar.rules.landed import Record
from payment_verifier.rails.stellar.rules.watch_cursor import AccountState, Periods

# Behind a balancer, a question that one node is too far behind to answer may reach another next.
NODES_TRIED = 3


class Listed(NamedTuple):
    position: int
    record: Record


class FeedPage(NamedTuple):
    listed: list[Listed]
    """Oldest first, failed transactions too."""
    position: int
    """The reply itself shows that the server had everything up to here."""
    more: bool
    """Another page may be waiting already."""
    complete: bool = True
    """False if it holds only some of the account's transactions up to its position."""
    starts_in: int = 0
    """The first ledger in the reply, from a server that silently skips what it has pruned."""

    def only_of(self, account: str) -> "FeedPage":
        return self._replace(listed=[e for e in self.listed if may_concern(account, e.record)])

    @property
    def records(self) -> Sequence[Record]:
        return [each.record for each in self.listed]


class Feeds(ABC):
    """An account is a G or C address. Every method raises `SourceError` if it gets no answer."""

    lists_whole_transactions: bool
    """Whether one request gives a G account's transactions, and not only their hashes."""
    lists_claimable_balances: bool
    """Whether `after` lists the claimable balances made for the account without being told to."""

    @abstractmethod
    async def after(
        self, account: str, position: int, since: int = 0, claimable: Periods | None = None
    ) -> FeedPage | None:
        """The account's next transactions. Those that closed before `since` may be left out.

        So may those that only make a claimable balance for it, unless `claimable` covers them.

        None means that the position is outside the server's history. Horizon never says so.
        """

    @abstractmethod
    async def omitted(self, account: str, position: int) -> FeedPage | None:
        """A costlier search, for transactions that moved the balance but that `after` can miss."""

    @abstractmethod
    async def scan(self, account: str, position: int) -> FeedPage | None:
        """Looks through all of the network's transactions, so it shows how far the server has got.

        None means that the server does not have the ledger that comes next.
        """

    @abstractmethod
    async def state(self, account: str, assets: Collection[str]) -> AccountState:
        """The balances of at least those of `assets` that the server can tell."""

    @abstractmethod
    async def changes(self, account: str, listed: Listed) -> list[Change]:
        """How each of the transaction's operations changed the balance, as far as it knows."""

    @abstractmethod
    async def claim_of(self, balance_id: str, made_in: int) -> Record | None:
        """The transaction that took a claimable balance. None is no proof that none has."""
