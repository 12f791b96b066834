"""Credits under races, restores and the migration from whole-transaction claims."""

import asyncio
import json
from dataclasses import replace
from random import Random

import asyncpg
import pytest

from counterfoil_contracts.payments import PaymentConfirmed, PaymentState, Reason, Received
from counterfoil_contracts.topics import Topic
from payment_verifier.domain.verdict import Transfer, Verdict
from payment_verifier.rails.interface import Outcome
from payment_verifier.store.restore import relearn_claims
from tests.verifier.core.conftest import empty
from tests.verifier.core.scripted import (
    LEDGER,
    SHOP,
    act,
    bare_hash,
    decide,
    hash_of,
    open_cases,
    state_of,
    submit,
)

BATCH = hash_of("batch")


def batch_of(count, tx_hash=BATCH):
    """What a rail says of a transaction with equal credits: the first pays."""
    first, *rest = (
        Received(
            destination=SHOP,
            asset="native",
            amount="120.0000000",
            credit_id=f"{tx_hash}:{n}",
            tx_hash=tx_hash,
        )
        for n in range(count)
    )
    transfer = Transfer(tx_hash, (first,), surplus=tuple(rest))
    return Verdict(PaymentState.CONFIRMED, Reason.MATCHED, transfer)


async def pay_in_turn(rig, names, verdict):
    for name in names:
        await submit(rig, bare_hash(name, f"order-{name}", BATCH))
        await decide(rig, name, verdict)
    return await rig.published("payment.confirmed")


async def restore(rig, events):
    await empty(rig)
    async with rig.db.transaction() as tx:
        await relearn_claims(tx, [PaymentConfirmed(**event) for event in events])


def lasting(events):
    return {e["payment_id"]: (e["event_id"], e["receipt_key"], e["received"]) for e in events}


@pytest.mark.parametrize("settlers", [1, 6])
async def test_payments_that_race_for_equal_credits_each_get_their_own(rig, settlers):
    hashes = [hash_of(f"batch {n}") for n in range(10)]
    messages = [bare_hash(f"{h}-{n}", f"order-{h}-{n}", h) for h in hashes for n in range(5)]
    await rig.deliver(Topic.PAYMENTS_SUBMITTED, *messages)
    due = await rig.payments.lease_due(LEDGER, limit=50, lease_s=30)
    outcomes = [Outcome(payment, batch_of(4, payment.reference)) for payment in due]
    Random(0).shuffle(outcomes)
    await asyncio.gather(*(rig.payments.settle(outcomes[n::settlers]) for n in range(settlers)))

    confirmed = await rig.published("payment.confirmed")
    taken = sorted(credit["credit_id"] for event in confirmed for credit in event["received"])
    assert taken == sorted(f"{h}:{n}" for h in hashes for n in range(4))
    keys = {event["receipt_key"] for event in confirmed}
    assert len(keys) == 40 and keys > {f"receipt:{LEDGER}:{h}:purchase:v1" for h in hashes}
    assert [kind for kind, _ in await open_cases(rig)] == ["claimed_twice"] * 10
    with pytest.raises(asyncpg.RaiseError, match="has already paid"):
        await rig.db.execute("UPDATE credits SET payment_id = 'another'")


async def test_a_replay_in_another_order_gives_the_same_credits_and_receipt_keys(rig):
    before = await pay_in_turn(rig, "abc", batch_of(4))
    await restore(rig, before[::-1])
    assert lasting(await pay_in_turn(rig, "cba", batch_of(4))) == lasting(before)
    assert await open_cases(rig) == [("surplus", f"{BATCH}:3")]


async def test_an_event_with_no_credit_ids_gives_back_its_whole_transaction(rig):
    [event] = await pay_in_turn(rig, "a", batch_of(2))
    key = event.pop("receipt_key")
    await restore(
        rig, [event | {"received": [{"destination": SHOP, "asset": "native", "amount": "120"}]}]
    )
    [again] = await pay_in_turn(rig, "ba", batch_of(2))
    assert (again["payment_id"], again["receipt_key"]) == ("a", key)
    assert await state_of(rig, "b") == ("needs_review", "claimed_twice")


async def test_a_confirmation_with_nothing_received_still_confirms_only_one_payment(rig):
    free = Verdict(PaymentState.CONFIRMED, Reason.MATCHED, Transfer(BATCH, ()))
    assert [event["payment_id"] for event in await pay_in_turn(rig, "ab", free)] == ["a"]
    assert await state_of(rig, "b") == ("needs_review", "claimed_twice")


async def test_what_lands_after_a_close_takes_nothing_and_is_shown_whole(rig):
    await submit(rig, bare_hash("pay-1", "order-1", BATCH))
    await act(rig, "close", "pay-1")
    await decide(rig, "pay-1", batch_of(2))
    assert len((await rig.payment("pay-1"))["received"]) == 2
    assert await rig.db.fetch("TABLE credits") == []
    [total] = (await rig.get("/v1/money-in-review"))["items"]
    assert total["amount"] == "240.0000000"


async def test_a_verdict_stored_without_credit_ids_is_not_news_when_it_gains_them(rig):
    await submit(rig, bare_hash("pay-1", "order-1", BATCH))
    await act(rig, "close", "pay-1")
    verdict = replace(batch_of(1), state=PaymentState.NEEDS_REVIEW, reason=Reason.MISMATCH)
    await decide(rig, "pay-1", verdict)
    stored = json.loads(await rig.db.fetchval("SELECT verdict FROM payments"))
    del stored["transfer"]["received"][0]["id_ending"]
    await rig.db.execute("UPDATE payments SET verdict = $1", json.dumps(stored))

    await act(rig, "release", "order-1", accept_risk=True)
    await act(rig, "recheck", "pay-1")
    await decide(rig, "pay-1", verdict)
    assert (await rig.payment("pay-1"))["released"]
