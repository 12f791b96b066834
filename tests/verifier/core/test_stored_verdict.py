"""A verdict is stored without its repeats, and is read back as it was."""

from datetime import UTC, datetime
from random import Random

from pydantic import TypeAdapter

from counterfoil_contracts.payments import PaymentState, Reason, Received
from payment_verifier.domain import stored_verdict
from payment_verifier.domain.verdict import Difference, Transfer, Verdict
from tests.verifier.core.scripted import SHOP, hash_of
from tests.verifier.core.shop import BUYER, ISSUER

HASH, OTHER = hash_of("ours"), hash_of("another")
MONEY = {"destination": SHOP, "asset": "native", "amount": "1.5"}


def any_verdict(rng):
    def account():
        return rng.choice([BUYER, BUYER, ISSUER, None])

    def credits():
        return tuple(
            Received(
                **MONEY,
                label=rng.choice([None, 'a "label"']),
                credit_id=rng.choice([f"{HASH}:0", f"{HASH}:3:1", HASH, f"{OTHER}:0", None]),
                tx_hash=rng.choice([HASH, HASH, OTHER, None]),
                payer=account(),
            )
            for _ in range(rng.randrange(3))
        )

    closed_at = rng.choice([None, datetime(2027, 1, 1, tzinfo=UTC)])
    fee = rng.choice([None, 0, 2**63 - 1])
    transfer = Transfer(
        HASH, credits(), None, 7, closed_at, account(), account(), fee, 0, credits()
    )
    return Verdict(
        PaymentState.NEEDS_REVIEW,
        Reason.MISMATCH,
        rng.choice([transfer, transfer, None]),
        differences=rng.choice([(), (Difference("memo", "a\0b", "none"),)]),
    )


def test_any_verdict_is_read_back_whether_it_was_shortened_or_written_in_full():
    rng, in_full = Random(1), TypeAdapter(Verdict).dump_json
    for verdict in (any_verdict(rng) for _ in range(500)):
        assert stored_verdict.from_json(stored_verdict.to_json(verdict)) == verdict
        assert stored_verdict.from_json(in_full(verdict, exclude_none=True).decode()) == verdict


def test_an_ordinary_payment_names_its_hash_and_its_payer_once():
    credit = Received(**MONEY, credit_id=f"{HASH}:0", tx_hash=HASH, payer=BUYER)
    transfer = Transfer(HASH, (credit,), payer=BUYER, fee_account=BUYER)
    stored = stored_verdict.to_json(Verdict(PaymentState.CONFIRMED, Reason.MATCHED, transfer))
    assert (stored.count(HASH), stored.count(BUYER)) == (1, 1)
