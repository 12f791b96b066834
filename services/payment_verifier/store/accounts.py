"""Stores the history of watched accounts, each piece together with its cursor (G11)."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from counterfoil_chassis.db.transaction import Transaction, columns
from payment_verifier.domain.accounts import (
    WATCH_AFTER_PAY_BY,
    AccountCredit,
    ClaimableBalance,
    Gap,
    Moved,
    Stretch,
    WatchedAccount,
)
from payment_verifier.rails.interface import watcher_worker
from payment_verifier.store import sql
from payment_verifier.store.credits import WORKER as CREDITS_WORKER
from payment_verifier.store.orders import Store


async def watch(
    tx: Transaction, requests: Iterable[tuple[str, str, datetime, datetime]]
) -> list[WatchedAccount]:
    """Watches the destinations of requests, each a network, account, `submitted_at` and `pay_by`.

    Call it before locking any order. The accounts stay locked, so each credit to them is either
    stored already or will be stored after this transaction has committed.
    """
    periods: dict[tuple[str, str], tuple[datetime, datetime]] = {}
    for network, account, since, pay_by in requests:
        earliest, latest = periods.get((network, account), (since, pay_by))
        periods[network, account] = min(earliest, since), max(latest, pay_by)
    if not periods:
        return []
    wanted = columns(((*key, *period) for key, period in sorted(periods.items())), 4)
    await tx.execute(sql.accounts.FORGET_ENDED, WATCH_AFTER_PAY_BY, *wanted[:2])
    accounts = [WatchedAccount(*row) for row in await tx.fetch(sql.accounts.WATCH, *wanted)]
    for each in accounts:
        if not each.own or each.read_from is None or each.wanted_from < each.read_from:
            tx.wake(watcher_worker(each.network))
    return accounts


async def gaps_of(tx: Transaction, account: WatchedAccount) -> list[Gap]:
    rows = await tx.fetch(sql.accounts.GAPS, account.network, account.account)
    return [Gap(*row) for row in rows]


@dataclass(frozen=True)
class StoredAccounts:
    """Implements the rails' `Accounts`."""

    store: Store

    async def set_own(self, network: str, accounts: Collection[str]) -> None:
        await self.store.db.execute(sql.accounts.SET_OWN, network, sorted(set(accounts)))

    async def watched(self, network: str) -> list[WatchedAccount]:
        rows = await self.store.db.fetch(sql.accounts.WATCHED, WATCH_AFTER_PAY_BY, network)
        return [WatchedAccount(*row) for row in rows]

    async def moved(self, account: WatchedAccount, after: datetime, until: datetime) -> Moved:
        key = account.network, account.account
        rows = await self.store.db.fetch(sql.accounts.MOVED, *key, after, until)
        return {row[0]: row[1] for row in rows}

    async def claimable_balances(
        self, account: WatchedAccount, balance_ids: Sequence[str]
    ) -> list[ClaimableBalance]:
        key = account.network, account.account
        rows = await self.store.db.fetch(sql.accounts.BALANCES_WITH_IDS, *key, balance_ids)
        return [ClaimableBalance(*row) for row in rows]

    async def awaited_balances(self, account: WatchedAccount) -> list[ClaimableBalance]:
        key = account.network, account.account
        rows = await self.store.db.fetch(sql.accounts.AWAITED_BALANCES, *key)
        return [ClaimableBalance(*row) for row in rows]

    async def awaited_assets(self, account: WatchedAccount) -> dict[str, tuple[datetime, datetime]]:
        key = account.network, account.account
        rows = await self.store.db.fetch(sql.requests.AWAITED_ASSETS, *key)
        return {asset: (since, until) for asset, since, until in rows}

    async def commit(self, account: WatchedAccount, stretch: Stretch) -> WatchedAccount | None:
        key = account.network, account.account
        progress = stretch.cursor, stretch.read_from, stretch.read_to
        async with self.store.db.transaction() as tx:
            if not (
                row := await tx.fetchrow(sql.accounts.ADVANCE, *key, account.cursor, *progress)
            ):
                return None
            account = WatchedAccount(*row)
            for query, rows in (
                (sql.accounts.ADD_ENTRIES, stretch.entries),
                (sql.accounts.ADD_CLAIMABLE_BALANCES, stretch.claimable_balances),
                (sql.accounts.MARK_CLAIMED, stretch.reclaimed),
                (sql.accounts.ADD_BALANCES, stretch.balances),
            ):
                if rows:
                    await tx.execute(query, *key, *columns(rows, len(rows[0])))
            for gap in stretch.gaps:
                await _add_gap(tx, account, gap)
            await _add_credits(tx, account, stretch.credits)
            await _wake_matching(tx, account, stretch)
        return account


async def _wake_matching(tx: Transaction, account: WatchedAccount, stretch: Stretch) -> None:
    """New credits are due by themselves. A request also depends on its claimable balances."""
    balance_ids = [each.balance_id for each in stretch.claimable_balances if each.reference]
    balance_ids += (balance_id for balance_id, _ in stretch.reclaimed)
    if balance_ids:
        key = account.network, account.account
        await tx.execute(sql.requests.QUEUE_FOR_BALANCES, *key, balance_ids)
    tx.wake(CREDITS_WORKER)


async def _add_credits(
    tx: Transaction, account: WatchedAccount, credits: Sequence[AccountCredit]
) -> None:
    if not credits:
        return
    key = account.network, account.account
    if claims := [(each.balance_id, each.closed_at) for each in credits if each.balance_id]:
        rows = await tx.fetch(sql.accounts.MARK_CLAIMED, *key, *columns(claims, 2))
        makers = {row[0]: dict(list(row.items())[1:]) for row in rows}
        credits = [each._replace(**makers.get(each.balance_id, {})) for each in credits]
    by_id = {each.credit_id: each for each in credits}
    in_lock_order = columns((by_id[credit_id] for credit_id in sorted(by_id)), 13)
    await tx.execute(sql.accounts.ADD_CREDITS, *key, *in_lock_order)


async def _add_gap(tx: Transaction, account: WatchedAccount, gap: Gap) -> None:
    if not await tx.fetchval(sql.accounts.ADD_GAP, account.network, account.account, *gap):
        return
    since, until = (f"{end.astimezone(UTC):%Y%m%dT%H%M%SZ}" for end in (gap.since, gap.until))
    place = {"network": account.network, "account": account.account}
    detail = {**place, "since": gap.since, "until": gap.until}
    subject = f"{account.account}:{since}-{until}"
    tx.open_case(subject, "history_gap", gap.summary, detail=detail, dismissible=True)
