"""Closed ledgers and their transactions, kept in the form in which they are served."""

from base64 import b64encode
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from operator import attrgetter
from typing import Any

from counterfoil_sandbox.simulators.stellar import encoding, resources
from counterfoil_sandbox.simulators.stellar.envelope import NATIVE, Kind, Operation, Transaction
from counterfoil_sandbox.simulators.stellar.results import Credit, Result
from counterfoil_sandbox.simulators.stellar.transactions import Outcome

GENESIS_LEDGER, FIRST_LEDGER = 1, 2

_token = attrgetter("token")


@dataclass(slots=True)
class Landed:
    """A transaction in a ledger. `inner_hash` is `hash` unless it is a fee bump."""

    hash: str
    inner_hash: str
    source: str
    fee_payer: str
    sequence: int
    ledger: int
    token: int
    outcome: Outcome
    envelope_xdr: bytes
    contract_call: bool
    horizon_fields: bytes

    @property
    def successful(self) -> bool:
        return self.outcome.successful

    @property
    def credits(self) -> list[Credit]:
        results = self.outcome.results if self.successful else ()
        return [result.credit for result in results if result.credit]

    @property
    def events(self) -> list[tuple[bytes, ...]]:
        return [result.events for result in self.outcome.results] if self.successful else []

    @property
    def meta_xdr(self) -> bytes:
        return self.meta_with(self.events)

    def meta_with(self, events: Sequence[Sequence[bytes]]) -> bytes:
        contract_call = self.contract_call and self.successful
        return b64encode(encoding.meta(events, contract_call=contract_call))

    def truth(self) -> dict[str, Any]:
        """What it did, as JSON, for a test to compare with what it was told."""
        names = ("token", "hash", "inner_hash", "source", "sequence", "ledger", "successful")
        return {
            **{name: getattr(self, name) for name in names},
            "result_codes": resources.result_codes(self.outcome),
            "fee_payer": self.fee_payer,
            "fee_stroops": self.outcome.fee_stroops,
            "credits": [credit._asdict() for credit in self.credits],
        }


@dataclass(slots=True)
class Ledger:
    """`visible_at` is the wall-clock time from which a node without lag served it."""

    sequence: int
    close_time: int
    previous_hash: bytes
    transactions: list[Landed]
    visible_at: float = 0

    @property
    def token(self) -> int:
        return self.sequence << 32

    @property
    def header(self) -> bytes:
        return encoding.ledger_header(self.sequence, self.close_time, self.previous_hash)

    @property
    def hash(self) -> bytes:
        return sha256(self.header).digest()


class History:
    def __init__(self) -> None:
        self.ledgers: list[Ledger] = []
        self.transactions: list[Landed] = []
        self.by_hash: dict[str, Landed] = {}
        self.by_account: defaultdict[str, list[Landed]] = defaultdict(list)
        self.by_balance: defaultdict[str, list[Landed]] = defaultdict(list)
        self.effects_by_account: defaultdict[str, list[Landed]] = defaultdict(list)

    def ledger(self, sequence: int) -> Ledger:
        return self.ledgers[sequence - FIRST_LEDGER]

    def open_ledger(self, close_time: int) -> Ledger:
        previous_hash = self.ledgers[-1].hash if self.ledgers else bytes(32)
        self.ledgers.append(Ledger(FIRST_LEDGER + len(self.ledgers), close_time, previous_hash, []))
        return self.ledgers[-1]

    def add(self, tx: Transaction, outcome: Outcome) -> None:
        ledger = self.ledgers[-1]
        token = ledger.token | (len(ledger.transactions) + 1) << 12
        landed = Landed(
            tx.hash,
            tx.inner_hash,
            tx.source.address,
            tx.fee_payer.address,
            tx.sequence,
            ledger.sequence,
            token,
            outcome,
            tx.envelope_xdr.encode(),
            tx.operations[0].kind == Kind.INVOKE_HOST_FUNCTION,
            resources.transaction_fields(tx, outcome, token, ledger.close_time),
        )
        ledger.transactions.append(landed)
        self.transactions.append(landed)
        self.by_hash[landed.hash] = self.by_hash[landed.inner_hash] = landed
        results = outcome.results if outcome.successful else [None] * len(tx.operations)
        listed, affected = {tx.source.address, tx.fee_payer.address}, set()
        for op, result in zip(tx.operations, results, strict=True):
            listed |= participants(op, result)
            if result and result.maker:
                affected.add(result.maker)
                # Horizon notices a change to an account's lumens, but not to its trustlines.
                if NATIVE in (op.asset, op.send_asset):
                    listed.add(result.maker)
        for address in listed:
            self.by_account[address].append(landed)
        for address in listed | affected:
            self.effects_by_account[address].append(landed)
        for balance_id in {result.balance.id for result in results if result and result.balance}:
            self.by_balance[balance_id].append(landed)


def between(
    feed: Sequence[Landed], after_token: int, before_token: int, *, descending: bool = False
) -> Iterator[Landed]:
    start = bisect_right(feed, after_token, key=_token)
    positions = range(start, bisect_left(feed, before_token, key=_token))
    return map(feed.__getitem__, reversed(positions) if descending else positions)


def participants(op: Operation, result: Result | None) -> set[str]:
    """Horizon takes these from the envelope whatever the outcome, but a call's from its events."""
    addresses = {op.source.address, *op.claimants}
    if op.to and (op.kind != Kind.INVOKE_HOST_FUNCTION or (result and result.credit)):
        addresses.add(op.to.address)
    return addresses
