"""Hourly totals give the same answers as the rows, and spare pages from reading a long history."""

from collections import defaultdict
from decimal import Decimal
from random import Random

import pytest

from counterfoil_chassis.db.database import DATABASE_OUTAGES
from counterfoil_contracts.reconciliation import Figure
from payment_verifier.store import sql
from tests.support.clock import set_clock
from tests.verifier.core.test_accounts import at
from tests.verifier.core.test_books import period

HOUR = 3600

_WATCH = """
INSERT INTO watched_accounts (network, account, own, wanted_from, read_from, read_to)
VALUES ('net', 'shop', true, $1, $1, $2)
"""
_CREDIT = """
INSERT INTO credits (credit_id, network, tx_hash, account, destination, asset, amount, closed_at)
VALUES ($1, 'net', $1, $2, $3, $4, $5, $6)
"""
_OUTGOING = (
    "INSERT INTO account_entries VALUES ('net', 'shop', $1, 'outgoing', $1, $2, $3, NULL, 1, $4)"
)
_CHANGES = {
    Figure.PAID_FOR_ORDERS: "payment_id = 'pay'",
    Figure.IN_REVIEW: "standing = 'surplus', set_aside_rule = NULL",
    Figure.SET_ASIDE: "standing = 'set_aside', set_aside_rule = 'dust'",
}


async def add_up(rig):
    while await rig.step("totals") == 0:
        pass


async def every_page(rig, path, **params):
    items, more = [], {}
    while more != {"cursor": None}:
        page = await rig.get(path, **params, limit=4, **more)
        items, more = items + page["items"], {"cursor": page["next_cursor"]}
    return items


class History:
    """Random movements over six hours, with our own record of the figure that each is in."""

    def __init__(self, rig, rng):
        self.db, self.rng = rig.db, rng
        self.rows, self.figures, self.destinations = {}, {}, {}

    def moment(self):
        return self.rng.randrange(6) * HOUR + self.rng.choice([0, 0, 1, 1800, HOUR - 1])

    async def add(self):
        name, second = f"{len(self.rows):03}", self.moment()
        asset, amount = self.rng.choice(["gold", "gold", "tin"]), self.rng.randint(1, 99)
        self.rows[name] = second, asset, amount
        if self.rng.random() < 0.25:
            self.figures[name] = Figure.OTHER_OUTGOINGS
            await self.db.execute(_OUTGOING, name, asset, -amount, at(second))
            return
        self.figures[name] = Figure.UNCLAIMED
        self.destinations[name] = to = self.rng.choice(["shop", "shop", "muxed"])
        await self.db.execute(_CREDIT, name, "shop", to, asset, amount, at(second))

    async def change(self):
        name = self.rng.choice(list(self.rows))
        if self.figures[name] is Figure.OTHER_OUTGOINGS:
            _, asset, amount = self.rows[name]
            await self.db.execute(_CREDIT, name, None, "buyer", asset, amount, at(self.moment()))
            self.figures[name], change = Figure.REFUNDED, "payment_id = 'refund@rf'"
        elif self.figures[name] not in (Figure.PAID_FOR_ORDERS, Figure.REFUNDED):
            self.figures[name], change = self.rng.choice(list(_CHANGES.items()))
        else:
            return
        await self.db.execute(f"UPDATE credits SET {change} WHERE credit_id = $1", name)

    def between(self, since, until):
        """By asset and figure, the ids of its rows, oldest first."""
        found = defaultdict(list)
        for name, (second, asset, _) in sorted(self.rows.items(), key=lambda it: (it[1][0], it[0])):
            if since <= second < until:
                found[asset, self.figures[name]].append(name)
        return found


async def test_figures_and_lists_stay_exact_as_old_credits_change(rig):
    await rig.db.execute(_WATCH, at(0), at(7 * HOUR))
    await set_clock(rig.db, 7 * HOUR)
    history = History(rig, rng := Random(1))
    for _ in range(8):
        for _ in range(8):
            await history.add()
        await add_up(rig)
        for _ in range(6):
            await history.change()
        if rng.random() < 0.5:
            await add_up(rig)

        since, until = history.moment() // 2, 3 * HOUR + history.moment() // 2
        asked, expected = period(since, until), history.between(since, until)
        statements = (await rig.get("/v1/reconciliation", **asked))["items"]
        shown = {(it["asset"], f): Decimal(it.get(f) or 0) for it in statements for f in Figure}
        assert {key: amount for key, amount in shown.items() if amount} == {
            key: sum(history.rows[name][2] for name in names) for key, names in expected.items()
        }
        for (asset, figure), names in expected.items():
            holding = {"network": "net", "account": "shop", "asset": asset, "figure": figure}
            rows = await every_page(rig, "/v1/reconciliation/rows", **holding, **asked)
            assert [row["row_id"] for row in rows] == names

        listed = await every_page(rig, "/v1/credits", account="muxed", asset="gold", **asked)
        assert [each["credit_id"] for each in listed] == sorted(
            (
                name
                for (asset, _), names in expected.items()
                for name in names
                if (asset, history.destinations.get(name)) == ("gold", "muxed")
            ),
            key=lambda name: (history.rows[name][0], name),
            reverse=True,
        )


async def test_a_change_that_commits_after_its_hour_was_added_up_is_counted(rig):
    await rig.db.execute(_WATCH, at(0), at(7 * HOUR))
    await set_clock(rig.db, 7 * HOUR)
    await rig.db.execute(_CREDIT, "old", "shop", "shop", "gold", 5, at(2 * HOUR))
    async with rig.db.transaction() as tx:
        await tx.execute("UPDATE credits SET payment_id = 'pay'")
        await add_up(rig)
    for _ in ("before the worker's next step", "after it"):
        (shown,) = (await rig.get("/v1/reconciliation", **period(0, 7 * HOUR)))["items"]
        assert (shown["paid_for_orders"], shown["unclaimed"]) == ("5.0000000", "0.0000000")
        await add_up(rig)


async def test_a_crash_while_an_hour_is_being_added_up_leaves_it_to_be_done(rig, monkeypatch):
    await rig.db.execute(_WATCH, at(0), at(7 * HOUR))
    await set_clock(rig.db, 7 * HOUR)
    await rig.db.execute(_CREDIT, "old", "shop", "shop", "gold", 5, at(2 * HOUR))
    with monkeypatch.context() as patch, pytest.raises(DATABASE_OUTAGES):
        crash = "SELECT pg_terminate_backend(pg_backend_pid()), $1::timestamptz[]"
        patch.setattr(sql.totals, "ADD_UP", crash)
        await add_up(rig)
    for _ in ("before the worker's next step", "after it"):
        (shown,) = (await rig.get("/v1/reconciliation", **period(0, 7 * HOUR)))["items"]
        assert shown["unclaimed"] == "5.0000000"
        await add_up(rig)


async def test_an_update_that_changes_no_total_leaves_its_hour_alone(rig):
    await set_clock(rig.db, 7 * HOUR)
    await rig.db.execute(_CREDIT, "old", "shop", "shop", "gold", 5, at(0))
    await add_up(rig)
    await rig.db.execute(sql.credits.MAKE_DUE, ["old"])
    assert await rig.db.fetch("TABLE changed_hours") == []
