"""Workers that want the same rows do not deadlock."""

import asyncio

from counterfoil_contracts.payments import PaymentState, Reason, Received
from payment_verifier.domain.verdict import Transfer, Verdict
from payment_verifier.rails.interface import Outcome
from tests.verifier.core.scripted import LEDGER, SHOP, bare_hash, submit, watched
from tests.verifier.core.shop import credit

_WAITING = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


async def outcome(rig, name, paid, state, reason):
    await submit(rig, bare_hash(f"pay-{name}", f"order-{name}", paid.tx_hash))
    verdict = Verdict(state, reason, Transfer(paid.tx_hash, (Received(**paid._asdict()),)))
    return Outcome(await watched(rig, f"pay-{name}"), verdict)


async def start(rig, work, *, waiting):
    """Returns once the work has finished, or that many transactions are waiting for a lock."""
    task = asyncio.create_task(work)
    while not task.done() and await rig.db.fetchval(_WAITING) < waiting:
        pass
    return task


async def test_the_credits_worker_passes_over_a_credit_that_settling_holds(rig, shop):
    await rig.accounts.set_own(LEDGER, [SHOP])
    short, whole = sorted(credit(name, memo=None, asset="native") for name in "ab")
    outcomes = [
        await outcome(rig, "short", short, PaymentState.NEEDS_REVIEW, Reason.MISMATCH),
        await outcome(rig, "whole", whole, PaymentState.CONFIRMED, Reason.MATCHED),
    ]
    await shop.store(short, whole)

    # This stops settling after it has taken the later credit, and before it locks the earlier one.
    async with rig.db.transaction() as pause:
        await pause.execute("SELECT FROM payments FOR UPDATE")
        settling = await start(rig, rig.payments.settle(outcomes), waiting=1)
        matching = await start(rig, rig.step("credits"), waiting=2)
    await asyncio.gather(settling, matching)

    await shop.match()
    assert [(await shop.show(each))["status"] for each in (short, whole)] == ["in_review", "paid"]
