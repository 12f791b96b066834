"""Signed payments of mixed kinds, each with what a verifier must say about it."""

import hashlib
import os
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import orjson

from bench.lab import ROOT, require_equal
from counterfoil_sandbox.client import Json
from counterfoil_sandbox.simulators.stellar import USDC, Leg, muxed
from counterfoil_sandbox.simulators.stellar.wallet import Wallet, keypair

SHOP_NAME = "bench shop"
SHOP = keypair(SHOP_NAME).public_key
BUYERS = 200
CUSTOMERS = 500
NEVER_LANDS_ONE_IN = 500
MIXED = {
    "usdc": 60,
    "native": 15,
    "muxed": 5,
    "three_legs": 5,
    "path": 5,
    "fee_bump": 4,
    "bare_hash": 5,
    "underpaid": 1,
}
USDC_ONLY = {"usdc": 1}
HUNDRED_OPERATIONS = {"hundred": 1}

_CACHE = ROOT / "build" / "bench-cache"
_YEAR_2100 = 4_102_444_800


class Payment(NamedTuple):
    message: Json
    envelope_xdr: str | None
    """None if it never reaches the network."""
    tx_hash: str
    source: str
    state: str
    amounts: list[str]


class Checkout:
    """Makes the same payments for the same seed."""

    def __init__(self, seed: int = 1) -> None:
        self.rng = Random(seed)
        self.buyers = [Wallet(f"bench buyer {number}") for number in range(BUYERS)]
        self._made = 0

    def pay(self, kind: str, to: str = SHOP, **terms: Any) -> Payment:
        self._made += 1
        rng, payment_id = self.rng, self.rng.randbytes(16).hex()
        lands = self._made % NEVER_LANDS_ONE_IN != NEVER_LANDS_ONE_IN // 2
        # A buyer's next transaction would supersede one that never landed, so it has its own.
        buyer = rng.choice(self.buyers) if lands else Wallet(f"bench absentee {payment_id}")
        terms["memo"] = payment_id[:24]
        to = muxed(to, self._made) if kind == "muxed" else to
        legs = [
            Leg(
                to,
                f"{rng.randrange(100, 20_000) / 100:.2f}",
                "native" if kind == "native" else USDC,
            )
            for _ in range({"three_legs": 3, "hundred": 100}.get(kind, 1))
        ]
        if kind == "path":
            envelope = buyer.strict_receive(legs[0], "native", "1000", **terms)
        else:
            envelope = buyer.pay_many(legs, **terms)
        if kind == "fee_bump":
            envelope = self.buyers[0].fee_bump(envelope)
        message = envelope.message(
            payment_id,
            bare_hash=kind == "bare_hash",
            customer_id=f"customer-{rng.randrange(CUSTOMERS)}",
            description="Tide tables and a chart of the harbour",
        )
        identity = envelope.inner_hash, envelope.source
        if not lands:
            return Payment(message, None, *identity, "confirmation_pending", [])
        if kind == "underpaid":
            message["stellar"]["expected"][0]["amount"] = "250"
        state = "needs_review" if kind == "underpaid" else "confirmed"
        return Payment(message, envelope.xdr, *identity, state, [x.amount for x in legs])


def signed_payments(count: int, mix: dict[str, int]) -> list[Payment]:
    """In the order in which they must land. They expire in 2100, so that they can be cached.

    A short list is the beginning of a longer one, so one file serves every row.
    """
    recipe = hashlib.sha256(Path(__file__).read_bytes() + orjson.dumps(mix)).hexdigest()[:12]
    cached = _CACHE / f"{recipe}.jsonl"
    if cached.exists():
        with cached.open("rb") as lines:
            payments = [Payment(*orjson.loads(line)) for line in islice(lines, count)]
        if len(payments) == count:
            return payments
    checkout, kinds = Checkout(), Random(2).choices(list(mix), list(mix.values()), k=count)
    payments = [checkout.pay(kind, max_time=_YEAR_2100) for kind in kinds]
    _CACHE.mkdir(parents=True, exist_ok=True)
    draft = cached.with_suffix(f".{os.getpid()}")  # Another row may be writing one too.
    with draft.open("wb") as file:
        file.writelines(orjson.dumps(list(payment)) + b"\n" for payment in payments)
    draft.replace(cached)
    return payments


def to_confirm(payments: Iterable[Payment]) -> list[Payment]:
    return [payment for payment in payments if payment.state == "confirmed"]


def require_confirmed(payments: Iterable[Payment], events: list[Json]) -> None:
    """Exactly the right payments, once each, by the right transaction and amounts."""
    expected = {
        payment.message["payment_id"]: (payment.tx_hash, sorted(map(Decimal, payment.amounts)))
        for payment in to_confirm(payments)
    }
    found = {
        event["payment_id"]: (
            event["tx_hash"],
            sorted(Decimal(leg["amount"]) for leg in event["received"]),
        )
        for event in events
    }
    require_equal("confirmed payments", found, expected)
    require_equal("confirmed events", len(events), len(expected))
