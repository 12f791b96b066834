"""Properties of the rules, over generated envelopes, credits and bounds."""

from base64 import b64decode, b64encode
from collections import Counter
from decimal import Decimal

import pytest
import stellar_sdk as sdk
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil_contracts.money import to_decimal, to_units
from counterfoil_contracts.submission import StellarPayment
from counterfoil_sandbox.simulators.stellar import (
    LOOKALIKE_USDC,
    NATIVE,
    USDC,
    Leg,
    Wallet,
    keypair,
    muxed,
)
from counterfoil_sandbox.simulators.stellar import TESTNET_PASSPHRASE as PASSPHRASE
from payment_verifier.domain.legs import meet_legs
from payment_verifier.rails.stellar.rules.addresses import base_account
from payment_verifier.rails.stellar.rules.admission import merge
from payment_verifier.rails.stellar.rules.credits import Credit
from payment_verifier.rails.stellar.rules.envelope import (
    BadEnvelope,
    Bounds,
    Transaction,
    read_envelope,
)
from payment_verifier.rails.stellar.rules.failure_proofs import Account, FailureProofs, LedgerClose
from payment_verifier.rails.stellar.rules.ledger_timer import LedgerTimer
from payment_verifier.rails.stellar.rules.matching import match, money_of
from payment_verifier.rails.stellar.rules.resubmission import SendLimit, SendState

BUYER, SHOP, OTHER = (keypair(name).public_key for name in ("buyer", "shop", "other"))

addresses = st.sampled_from([SHOP, muxed(SHOP, 1), muxed(SHOP, 2), OTHER, BUYER])
assets = st.sampled_from([NATIVE, USDC, LOOKALIKE_USDC, f"XLM:{OTHER}", f"LONGERCODE:{OTHER}"])
credits = st.builds(Credit, addresses, assets, st.integers(1, 3), addresses)
small = st.integers(0, 6)
memos = st.one_of(
    st.none(),
    st.binary(max_size=28).map(sdk.TextMemo),
    st.integers(0, 2**64 - 1).map(sdk.IdMemo),
    st.binary(min_size=32, max_size=32).map(sdk.HashMemo),
    st.binary(min_size=32, max_size=32).map(sdk.ReturnHashMemo),
)


def terms(wanted, **more):
    legs = [Leg(each.destination, to_decimal(each.stroops), each.asset) for each in wanted]
    expected = [leg._asdict() for leg in legs]
    return StellarPayment(**{"network": "testnet", "envelope_xdr": "x", **more}, expected=expected)


def transaction(sequence=3, **bounds):
    return Transaction(BUYER, sequence, Bounds(**bounds), None, ())


@st.composite
def payment_envelopes(draw):
    operations = [
        sdk.Payment(
            to,
            sdk.Asset.native() if asset == NATIVE else sdk.Asset(*asset.split(":")),
            to_decimal(stroops),
            None if payer == BUYER else payer,
        )
        for to, asset, stroops, payer, *_ in draw(st.lists(credits, min_size=1, max_size=3))
    ]
    cosigners = [keypair("other")] * draw(st.integers(0, 2))
    wallet = Wallet("buyer", draw(st.integers(0, 2**63 - 2)))
    terms = {"memo": draw(memos), "max_time": draw(st.integers(0, 2**64 - 1))}
    return wallet.sign(operations, [], cosigners=cosigners, **terms)


def proofs(tx):
    return FailureProofs(terms([Credit(SHOP, NATIVE, 1, BUYER)]), tx, PASSPHRASE)


@settings(max_examples=200)
@given(st.lists(credits, min_size=1, max_size=3), st.lists(credits, max_size=3), st.data())
def test_only_the_payers_credits_count_and_all_that_reached_an_account_is_listed(
    wanted, others, data
):
    kept = [each for each in wanted if data.draw(st.integers(0, 4))]
    shuffled = data.draw(st.permutations(kept + others))
    paid = [each._replace(operation=index) for index, each in enumerate(shuffled)]
    payer = data.draw(st.sampled_from([None, BUYER, SHOP]))
    real = [each for each in paid if base_account(each.destination) != base_account(each.payer)]
    counted = [money_of(each) for each in real if payer in (None, base_account(each.payer))]
    enough = all(meet_legs(list(map(money_of, wanted)), counted))
    accounts = {base_account(each.destination) for each in wanted}

    found = match(terms(wanted, payer=payer), transaction(), paid)

    assert (not found.differences) == enough
    listed = [credit for _, credit in found.paired] + found.others
    assert Counter(listed) == Counter(c for c in real if base_account(c.destination) in accounts)


@settings(max_examples=40)
@given(payment_envelopes())
def test_an_envelope_is_read_as_the_wallet_built_it(envelope):
    built = sdk.TransactionEnvelope.from_xdr(envelope.xdr, PASSPHRASE)

    read = read_envelope(envelope.xdr, PASSPHRASE, from_checkout=True)

    assert (read.tx_hash, read.signatures) == (built.hash_hex(), len(built.signatures))
    assert (read.transaction.sequence, read.transaction.bounds.max_time) == (
        envelope.sequence,
        envelope.max_time,
    )
    assert [(each.destination, each.stroops) for each in read.transaction.operations] == [
        (each.destination.universal_account_id, to_units(f"{Decimal(each.amount):f}"))
        for each in built.transaction.operations
    ]


def test_a_checkouts_envelope_is_parsed_once_for_each_network():
    text = Wallet("buyer").pay(SHOP, "1").xdr
    admitted = read_envelope(text, PASSPHRASE, from_checkout=True)
    assert read_envelope(text, PASSPHRASE) is admitted
    assert read_envelope(text, "Another network").tx_hash != admitted.tx_hash


def test_reading_bad_padding_from_a_source_does_not_let_a_checkout_send_it():
    raw = b64decode(Wallet("buyer").pay(SHOP, "1", memo="abc").xdr)
    text = b64encode(raw.replace(b"abc\0", b"abc\1")).decode()
    read_envelope(text, PASSPHRASE)
    with pytest.raises(BadEnvelope, match="not canonical"):
        read_envelope(text, PASSPHRASE, from_checkout=True)


@settings(max_examples=300)
@given(small, small, small, small, small, small)
def test_an_unused_sequence_is_proof_only_when_no_later_ledger_could_take_it(
    max_time, max_ledger, account_sequence, read_at, known_ledger, known_time
):
    tx = transaction(max_time=max_time, max_ledger=max_ledger)
    account = Account(BUYER, account_sequence, read_at)

    proof = proofs(tx).unused_sequence(account, LedgerClose(known_ledger, known_time))

    may_have_landed = account_sequence >= tx.sequence
    # Core's rule, for the earliest that the next ledger could close.
    earliest_close = known_time + 1 if known_ledger <= read_at else 0
    too_late = 0 < max_time < earliest_close or 0 < max_ledger <= read_at + 1
    if proof:
        assert too_late
        assert not may_have_landed
    elif known_ledger <= read_at and not may_have_landed:
        assert not (0 < max_time < known_time or 0 < max_ledger <= read_at)


@settings(max_examples=200)
@given(small, small, small, small, st.booleans())
def test_a_history_is_proof_only_if_it_covers_every_moment_it_could_have_landed(
    min_time, max_time, oldest_time, latest_time, ruled_out
):
    tx = transaction(min_time=min_time, max_time=max_time)
    oldest, latest = LedgerClose(100, oldest_time), LedgerClose(200, latest_time)

    proof = proofs(tx).covered_absence(oldest, latest, competitor_ruled_out=ruled_out)

    covered = min_time > 0 and oldest_time <= min_time and 0 < max_time < latest_time
    assert bool(proof) == covered
    assert not proof or (proof.verdict.state == "definitively_failed") == ruled_out


@settings(max_examples=24)
@given(st.permutations(range(4)))
def test_repeats_in_any_order_leave_the_fullest_envelope(arrival):
    once, twice = (
        Wallet("buyer").pay(SHOP, "1", max_time=0, cosigners=more)
        for more in ([], [keypair("other")])
    )
    bumped = Wallet("sponsor").fee_bump(twice)
    forms = [{"envelope_xdr": each.xdr} for each in (once, twice, bumped)]
    forms.append({"envelope_xdr": None, "tx_hash": once.hash})
    stored, *repeats = (
        terms([Credit(SHOP, NATIVE, 1, BUYER)], payer=BUYER, **forms[n]) for n in arrival
    )
    for repeat in repeats:
        stored = merge(stored, repeat, PASSPHRASE)
    assert stored.envelope_xdr == bumped.xdr


@given(st.lists(st.sampled_from(["accepted", "try_again", "unknown", "refused"]), max_size=12))
def test_no_run_of_answers_gets_past_the_allowance_or_a_refusal(answers):
    limit, sends, now, given_answers = SendLimit(5, 70), SendState("fingerprint"), 1000, []
    for answer in answers:
        if (wait_s := sends.wait_s(now, limit)) is not None:
            now += wait_s
            sends = sends.begin(now).end(answer, now)
            given_answers.append(answer)
    assert len(given_answers) <= 5
    assert now <= 1070
    assert "refused" not in given_answers[:-1]


@given(st.floats(-500, 500), st.floats(0, 4.9), st.floats(0, 0.99), st.floats(0, 0.9))
def test_ledgers_are_seen_promptly_with_few_misses_however_wrong_our_clock(
    skew_s, start_s, phase_s, held_up_s
):
    now = skew_s + phase_s + start_s
    timer, misses = LedgerTimer(LedgerClose(1, 0), now), 0
    timer.note_close(0, now, low_budget=False)
    for ledger in range(1, 21):
        closes = 5 * ledger + phase_s + (held_up_s if ledger == 10 else 0)
        while (now := now + max(timer.wait_s(now, low_budget=False), 0)) < closes + skew_s:
            timer.missed(now)
            misses += 1
        assert now - (closes + skew_s) <= 0.25
        timer.note_close(int(closes), now, low_budget=False)
    assert misses <= 25 + 6 * 19


@pytest.mark.parametrize(
    ("arrivals", "low_budget", "pause_s"), [(10, False, 0.2), (500, False, 0.1), (500, True, 1)]
)
def test_a_ledger_that_many_payments_wait_for_is_asked_for_sooner(arrivals, low_budget, pause_s):
    timer = LedgerTimer(LedgerClose(1, 0), 0)
    timer.arrivals = arrivals
    timer.missed(0)
    assert timer.wait_s(0, low_budget=low_budget) == pause_s
