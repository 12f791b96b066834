"""The worker that matches credits with requests, and places those that no request counts (G11)."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from counterfoil_chassis.db.transaction import Transaction
from payment_verifier.domain import unclaimed
from payment_verifier.domain.accepting import MAX_CREDITS
from payment_verifier.domain.credits import Credit
from payment_verifier.domain.requests import match
from payment_verifier.domain.unclaimed import CreditRules, NamedBy
from payment_verifier.store import credits, refunds, requests, rows, sql
from payment_verifier.store.claims import locked_transactions
from payment_verifier.store.orders import Store

_BATCH = 1000
# Room for the credits that a request has counted, and for as many that could replace them.
_READ_FOR_A_REQUEST = 2 * MAX_CREDITS
_HELD_RETRY_S = 0.05


@dataclass(frozen=True)
class CreditMatcher:
    store: Store
    rules: CreditRules

    async def step(self) -> float | None:
        async with self.store.db.transaction() as tx:
            await tx.execute(sql.requests.TAKE_TURN)
            due = await tx.fetch(sql.requests.DUE_CREDITS, _BATCH)
            payment_ids = {row[0] for row in await tx.fetch(sql.requests.DUE_REQUESTS, _BATCH)}
            if due or payment_ids:
                payment_ids.update(owner for _, _, owner in due if owner)
                worked = await self._match(tx, {row[0]: row[1] for row in due}, payment_ids)
                return 0 if worked else _HELD_RETRY_S
        await self.store.db.execute(sql.credits.RECONSIDER_ASSETS, self.rules.accepted_assets)
        due_in_s: float | None = await self.store.db.fetchval(sql.requests.SECONDS_UNTIL_DUE)
        return due_in_s

    async def _match(
        self, tx: Transaction, due: Mapping[str, str | None], payment_ids: Collection[str]
    ) -> bool:
        """`due` gives the reference that each due credit had when its request was looked for.

        Returns false if it did nothing, because other transactions hold all the due credits.
        """
        rules = await self._present_rules(tx)
        found = await tx.fetch(sql.requests.READ, list(payment_ids))
        async with self.store.locked(tx, (row["order_id"] for row in found)) as (changes, orders):
            by_id = {row["payment_id"]: requests.to_request(row, orders) for row in found}
            theirs = await tx.fetch(sql.requests.CREDITS, list(by_id), _READ_FOR_A_REQUEST)
            transactions = {tx_hash: payment_id for payment_id, _, tx_hash in theirs}
            credit_ids = [row["credit_id"] for row in theirs]
            async with locked_transactions(tx, transactions, credit_ids) as claims:
                locked = await _lock(tx, credit_ids, due)
                were = {credit_id: credit.standing for credit_id, credit in locked.items()}
                named_by = await self._named_by(tx, locked.values(), rules)
                awaited = {h for h, named in named_by.items() if any(n.may_take_it for n in named)}
                for payment_id, credit_id, _ in theirs:
                    by_id[payment_id].credits.append(locked[credit_id])
                for request in by_id.values():
                    match(
                        changes, orders[request.payment.order_id], request, claims, rules, awaited
                    )
            for credit_id, credit in locked.items():
                # One that has only just gained a reference stays due, and is matched next time.
                if not credit.placed and due.get(credit_id, credit.reference) == credit.reference:
                    unclaimed.place(credit, named_by.get(credit.tx_hash, ()), rules, changes.now)
            await credits.save(tx, [credit for credit in locked.values() if credit.placed], were)
            await requests.save(tx, by_id.values())
            changes.matched.update(by_id)
        return bool(locked or by_id)

    async def _present_rules(self, tx: Transaction) -> CreditRules:
        asked_for: dict[str, dict[str, Decimal]] = {}
        for network, asset, scale in await tx.fetch(sql.credits.SHOP_ASSETS):
            asked_for.setdefault(network, {})[asset] = scale
        return replace(self.rules, asked_for=asked_for)

    async def _named_by(
        self, tx: Transaction, locked: Iterable[Credit], rules: CreditRules
    ) -> Mapping[str, Sequence[NamedBy]]:
        """By transaction, the unsettled payments that name it."""
        hashes = {c.tx_hash for c in locked if c.payment_id is None and not rules.is_dust(c)}
        named: dict[str, list[NamedBy]] = {}
        for row in await tx.fetch(sql.credits.NAMED_BY, list(hashes)) if hashes else ():
            payment = rows.to_payment(row[:-3], self.store.rails)
            for name in (payment.reference, *payment.aliases):
                named.setdefault(name, []).append(NamedBy(payment, *row[-3:]))
        return named


async def _lock(
    tx: Transaction, of_requests: Collection[str], due: Collection[str]
) -> dict[str, Credit]:
    """Waits only for the requests' credits, whose claims we hold. Any other that is held stays due.

    Settling a batch locks the credits that it takes, and later those of the payments that it sends
    to review. If we waited for one of the first while holding one of the second, both would stop.
    """
    locked = await credits.lock(tx, of_requests)
    others = await tx.fetch(sql.requests.LOCK_CREDITS_UNLESS_HELD, set(due) - locked.keys())
    locked |= {row["credit_id"]: credits.to_credit(row) for row in others}
    # A credit can be refunded before the account's history has shown it.
    if refunded := await refunds.set_aside_refunded(tx, locked.keys() & due):
        locked |= await credits.lock(tx, refunded)
    return locked
