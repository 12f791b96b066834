"""An account's history, from Horizon."""

from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any

from payment_verifier.rails.stellar.rules.account_history import Change
from payment_verifier.rails.stellar.rules.addresses import NATIVE, issuer
from payment_verifier.rails.stellar.rules.failure_proofs import FIRST_LEDGER
from payment_verifier.rails.stellar.rules.landed import Record
from payment_verifier.rails.stellar.rules.watch_cursor import AccountState, Periods, end_of
from payment_verifier.rails.stellar.sources.feeds import NODES_TRIED, FeedPage, Feeds, Listed
from payment_verifier.rails.stellar.sources.horizon_records import asset_in, record_in, stroops_in
from payment_verifier.rails.stellar.sources.interface import PAGE_SIZE, Source, ledger_number

Json = Mapping[str, Any]

_OPERATION_BITS = 0xFFF
_TRADES_A_PAGE = 4
_ROOTS_REMEMBERED = 32
_SIGNS = {"account_credited": 1, "account_debited": -1}
_POOL_EFFECTS = {
    "liquidity_pool_deposited": ("reserves_deposited", -1),
    "liquidity_pool_withdrew": ("reserves_received", 1),
}


class HorizonFeeds(Feeds):
    lists_whole_transactions = lists_claimable_balances = True

    def __init__(
        self,
        source: Source,
        get: Callable[[str, Mapping[str, str | int]], Awaitable[Json | None]],
        get_account: Callable[[str], Awaitable[tuple[Json | None, int]]],
    ) -> None:
        self._source, self._get, self._get_account = source, get, get_account
        self.oldest_ledgers: deque[int] = deque(maxlen=_ROOTS_REMEMBERED)
        """Where history starts, by its latest roots. Nodes behind a balancer may disagree."""

    async def after(
        self, account: str, position: int, since: int = 0, claimable: Periods | None = None
    ) -> FeedPage:
        # Horizon has no feed for a contract, so for one we read the whole network's.
        is_contract = account.startswith("C")
        path = "/transactions" if is_contract else f"/accounts/{account}/transactions"
        # A node that has pruned the position silently skips ahead. If one has and another has
        # not, we ask several times and take the page that starts earliest.
        ledger = max(position + 1 >> 32, FIRST_LEDGER)
        in_doubt = len({oldest <= ledger for oldest in self.oldest_ledgers}) > 1
        pages = [await self._page(path, position) for _ in range(NODES_TRIED if in_doubt else 1)]
        # An account that has no history yet is answered with a 404.
        page = min(
            (each for each in pages if each and each.listed),
            key=lambda each: each.listed[0].position,
            default=FeedPage([], position, more=False),
        )
        if page.listed:
            page = page._replace(starts_in=page.records[0].ledger)
        return page.only_of(account) if is_contract else page

    async def scan(self, account: str, position: int) -> FeedPage | None:
        # Unlike the network's feed, a ledger's page shows that the server has that ledger.
        ledger = position + 1 >> 32
        page = await self._page(f"/ledgers/{ledger}/transactions", position)
        if page is None:
            return None
        reached = page.position if page.more else end_of(ledger)
        return FeedPage(page.listed, reached, more=True).only_of(account)

    async def omitted(self, account: str, position: int) -> FeedPage:
        """A trade with one of the account's offers is only in its effects, unless it is in XLM."""
        effects = await self._effects(account, position)
        with self._source.reading("page of effects"):
            tokens = [_token(each) for each in effects]
            kinds = [each["type"] for each in effects]
        traded = sorted(
            {t & ~_OPERATION_BITS for t, kind in zip(tokens, kinds, strict=True) if kind == "trade"}
        )
        listed = []
        for token in traded[:_TRADES_A_PAGE]:
            path = f"/ledgers/{token >> 32}/transactions"
            page = await self._page(path, token - 1, limit=1)
            found = page.listed if page else []
            if not found or found[0].position != token:
                problem = f"it lists a trade in ledger {token >> 32}, but not its transaction"
                raise self._source.endpoint.report_problem("no_operations", problem)
            listed += found
        if len(traded) > _TRADES_A_PAGE:
            return FeedPage(listed, traded[_TRADES_A_PAGE] - 1, more=True, complete=False)
        if len(effects) == PAGE_SIZE:
            # The last operation's effects may go on, unless they have filled the whole page.
            return FeedPage(listed, max(tokens[-1] - 1, tokens[0]), more=True, complete=False)
        reached = end_of(tokens[-1] >> 32) if tokens else position
        return FeedPage(listed, reached, more=False, complete=False)

    async def state(self, account: str, assets: Collection[str]) -> AccountState:
        if account.startswith("C"):
            return AccountState({}, (await self._source.latest()).ledger)
        body, at_ledger = await self._get_account(account)
        stroops = {asset: 0 for asset in assets if issuer(asset) != account}
        if body is None:
            return AccountState(stroops, at_ledger, 0)
        with self._source.reading("account"):
            lines = [each for each in body["balances"] if "liquidity_pool_id" not in each]
            stroops |= {asset_in(each): stroops_in(each["balance"]) for each in lines}
            changed = [ledger_number(e.get("last_modified_ledger") or 1) for e in (body, *lines)]
            return AccountState(stroops, at_ledger, max(changed), max(changed))

    async def changes(self, account: str, listed: Listed) -> list[Change]:
        changes: list[Change] = []
        cursor: int | str = listed.position
        while not account.startswith("C"):
            effects = await self._effects(account, cursor)
            with self._source.reading("page of effects"):
                own = [e for e in effects if _token(e) & ~_OPERATION_BITS == listed.position]
                changes += (change for effect in own for change in _changes_in(effect))
                if len(own) < PAGE_SIZE:
                    break
                cursor = str(own[-1]["paging_token"])
        return changes

    async def claim_of(self, balance_id: str, made_in: int) -> Record | None:
        # Nothing can touch a balance once it has been taken, so that is its last transaction.
        path = f"/claimable_balances/00000000{balance_id}/transactions"
        body = await self._get(path, {"order": "desc", "limit": 1})
        with self._source.reading("page of transactions"):
            return next(map(record_in, body["_embedded"]["records"] if body else ()), None)

    async def _page(self, path: str, position: int, limit: int = PAGE_SIZE) -> FeedPage | None:
        query: dict[str, str | int] = {"order": "asc", "limit": limit, "include_failed": "true"}
        body = await self._get(path, {**query, "cursor": position})
        with self._source.reading("page of transactions"):
            if body is None:
                return None
            found = body["_embedded"]["records"]
            listed = [Listed(int(each["paging_token"]), record_in(each)) for each in found]
            if not listed:
                return FeedPage([], position, more=False)
            last, record = listed[-1]
            if listed[0].position <= position or last >> 32 != record.ledger:
                raise ValueError("not the page that was asked for")
            self._source.note_close(record.ledger, record.closed_at)
            # Horizon stores each ledger in one database transaction, so it has all of this one.
            more = len(listed) >= limit
            return FeedPage(listed, last if more else end_of(record.ledger), more)

    async def _effects(self, account: str, cursor: int | str) -> list[Json]:
        # A cursor names an operation and one of its effects. A position means all of them.
        text = cursor if isinstance(cursor, str) else f"{cursor}-{2**31 - 1}"
        query: dict[str, str | int] = {"order": "asc", "limit": PAGE_SIZE, "cursor": text}
        body = await self._get(f"/accounts/{account}/effects", query)
        with self._source.reading("page of effects"):
            return list(body["_embedded"]["records"]) if body else []


def _token(effect: Json) -> int:
    return int(effect["paging_token"].partition("-")[0])


def _changes_in(effect: Json) -> Iterator[Change]:
    operation = (_token(effect) & _OPERATION_BITS) - 1
    if sign := _SIGNS.get(effect["type"]):
        yield Change(operation, asset_in(effect), sign * stroops_in(effect["amount"]))
    elif effect["type"] in _POOL_EFFECTS:
        field, sign = _POOL_EFFECTS[effect["type"]]
        for reserve in effect[field]:
            asset = str(reserve.get("asset") or NATIVE)
            yield Change(operation, asset, sign * stroops_in(reserve["amount"]))
