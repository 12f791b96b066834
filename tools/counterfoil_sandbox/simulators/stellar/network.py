"""The network itself: a transaction queue, and ledgers that close over the accounts."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson

from counterfoil_sandbox.simulators.stellar import transactions
from counterfoil_sandbox.simulators.stellar.accounts import Account, Accounts
from counterfoil_sandbox.simulators.stellar.envelope import NATIVE, Transaction, read_envelope
from counterfoil_sandbox.simulators.stellar.history import GENESIS_LEDGER, History, Landed, Ledger
from counterfoil_sandbox.simulators.stellar.operations import Market
from counterfoil_sandbox.simulators.stellar.transactions import Moment, Outcome

TESTNET_PASSPHRASE = "Test SDF Network ; September 2015"

# From stellar-core's herder/HerderImpl.cpp and TransactionQueue.cpp.
_QUEUE_LEDGERS = 4
_BAN_LEDGERS = 10
_REPLACEMENT_FEE_MULTIPLE = 10

_GENESIS_AGE_SECONDS = 86_400


class Admission(NamedTuple):
    """Core's answer to one submission."""

    status: Literal["PENDING", "DUPLICATE", "TRY_AGAIN_LATER", "ERROR", "FILTERED"]
    refusal: Outcome | None = None


class _Queued(NamedTuple):
    tx: Transaction
    since_ledger: int


class Network:
    """With a `journal`, the ledgers and accounts outlive the process. The queue does not."""

    _staged: list[Transaction]
    _banned_until: dict[str, int]

    def __init__(
        self,
        passphrase: str = TESTNET_PASSPHRASE,
        *,
        clock: Callable[[], float] = time.time,
        ledger_seconds: float | None = None,
        journal: Path | None = None,
    ) -> None:
        self.passphrase = passphrase
        self.clock = clock
        self.ledger_seconds = ledger_seconds
        self.before_close: list[Callable[[], None]] = []
        self._journal = journal
        self._closed = asyncio.Event()
        self._wipe()
        if journal and journal.exists():
            self._replay(journal)
        if not self.history.ledgers:
            self.reset()

    @property
    def latest(self) -> Ledger:
        return self.history.ledgers[-1]

    def now(self) -> int:
        """The network's time: never behind its last close, which can be ahead of the clock."""
        return max(int(self.clock() + self._skew_seconds), self.latest.close_time)

    def read(self, envelope_xdr: str) -> Transaction:
        return read_envelope(envelope_xdr, self.passphrase)

    def landed(self, tx_hash: str) -> Landed | None:
        """The truth about a transaction, by either of its hashes, whatever a node would say."""
        return self.history.by_hash.get(tx_hash)

    def fund(self, address: str, balances: Mapping[str, int], sequence: int | None = None) -> int:
        """Create or top up an account out of nothing, and return its sequence number.

        Only genesis makes money without a transaction, so an unused account is dated to that.
        """
        account = self.accounts.get(address)
        if account is None:
            start = self.latest.sequence << 32 if sequence is None else sequence
            account = Account(start, {NATIVE: 0})
        for asset, stroops in balances.items():
            self.market.list_asset(asset)
            account = account.plus(asset, stroops)
        is_used = self.accounts.at(address, self.latest.sequence).ledger > GENESIS_LEDGER
        self.accounts.put(address, account, self.latest.sequence if is_used else GENESIS_LEDGER)
        self._record("fund", address, dict(balances), account.sequence)
        return account.sequence

    def set_rate(
        self, send_asset: str, receive_asset: str, rate: str, maker: str | None = None
    ) -> None:
        """Units received for one sent on a path payment: 1 unless set, and 0 for no offers.

        The trade is with the account `maker` if there is one, and otherwise with a pool.
        """
        self.market.rates[send_asset, receive_asset] = Fraction(rate)
        self.market.makers.pop((send_asset, receive_asset), None)
        if maker:
            self.market.makers[send_asset, receive_asset] = maker
        self._record("rate", send_asset, receive_asset, rate, maker)

    def hold(self, tx_hash: str, ledgers: int | None = None) -> None:
        """Keep a submitted transaction out of the next `ledgers` ledgers, or out of all."""
        self._held_until[tx_hash] = None if ledgers is None else self.latest.sequence + ledgers

    def submit(self, envelope: str | Transaction) -> Admission:
        """Offer a transaction to the queue, which takes one for each source account."""
        tx = self.read(envelope) if isinstance(envelope, str) else envelope
        if self._banned_until.get(tx.hash, 0) > self.latest.sequence:
            return Admission("TRY_AGAIN_LATER")
        if queued := self._queue.get(tx.source.address):
            if queued.tx.hash == tx.hash:
                return Admission("DUPLICATE")
            if tx.sequence < queued.tx.sequence:
                return Admission("ERROR", transactions.outcome(tx, "tx_bad_seq"))
            if tx.bump is None or tx.sequence != queued.tx.sequence:
                return Admission("TRY_AGAIN_LATER")
            if _fee_rate(tx) < _REPLACEMENT_FEE_MULTIPLE * _fee_rate(queued.tx):
                refusal = transactions.outcome(tx, "tx_insufficient_fee", of_wrapper=True)
                return Admission("ERROR", refusal)
        # Core refuses what may expire within the next two ledgers.
        horizon = self.now() + int(2 * (self.ledger_seconds or 0))
        at = Moment(self.latest.sequence + 1, self.now(), horizon)
        if fault := transactions.check(tx, self.accounts, at):
            return Admission("ERROR", fault)
        self._queue[tx.source.address] = _Queued(tx, self.latest.sequence)
        return Admission("PENDING")

    def stage(self, envelopes: Iterable[str]) -> None:
        """Put envelopes in the next ledger, in order, past the queue. Validity still applies."""
        staged = [self.read(envelope_xdr) for envelope_xdr in envelopes]
        for tx in staged:
            # Checked now and remembered, so that a large ledger closes on time.
            tx.signed.by(tx.source.address)
        self._staged += staged

    def land(self, *envelopes: str) -> Ledger:
        """Stage envelopes and close a ledger; raise if one of them was not valid."""
        count = len(self._staged)
        self.stage(envelopes)
        hashes = [tx.hash for tx in self._staged[count:]]
        ledger = self.close()
        if codes := [self.refused[tx_hash] for tx_hash in hashes if not self.landed(tx_hash)]:
            raise ValueError(f"{len(codes)} of {len(hashes)} did not land; the first: {codes[0]}")
        return ledger

    def close(self, *, after_seconds: float = 0) -> Ledger:
        """Close a ledger, first moving the network's time forward by `after_seconds`."""
        if after_seconds:
            self._skew_seconds = self.now() + after_seconds - int(self.clock())
        for hook in self.before_close:
            hook()
        candidates, self._staged = [*self._staged, *self._take_queue()], []
        ledger = self._apply(max(self.now(), self.latest.close_time + 1), candidates)
        self._banned_until = {h: n for h, n in self._banned_until.items() if n > ledger.sequence}
        self._closed.set()
        self._closed = asyncio.Event()
        return ledger

    async def next_close(self) -> None:
        await self._closed.wait()

    def reset(self) -> None:
        """Forget every ledger and account and keep the passphrase, as a testnet reset does."""
        self._wipe()
        if self._journal:
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            self._journal.write_bytes(b"")
        self._record("network", self.passphrase)
        # An old first ledger lets history cover a transaction built just before the start.
        self._apply(max(int(self.clock()) - _GENESIS_AGE_SECONDS, 0), [])
        self._apply(max(int(self.clock()), 1), [])

    def _wipe(self) -> None:
        self.accounts = Accounts()
        self.history = History()
        self.refused: dict[str, str] = {}
        self.market = Market(self.passphrase)
        self.market.list_asset(NATIVE)
        self._queue: dict[str, _Queued] = {}
        self._staged = []
        self._held_until: dict[str, int | None] = {}
        self._banned_until = {}
        self._skew_seconds = 0.0

    def _take_queue(self) -> list[Transaction]:
        closing = self.latest.sequence + 1
        taken = []
        for source, (tx, since_ledger) in list(self._queue.items()):
            held_until = self._held_until.get(tx.hash, self._held_until.get(tx.inner_hash, 0))
            if held_until is not None and held_until < closing:
                taken.append(tx)
            elif held_until is not None or closing - since_ledger < _QUEUE_LEDGERS:
                continue
            del self._queue[source]
            self._banned_until[tx.hash] = closing + _BAN_LEDGERS
        return taken

    def _apply(
        self, close_time: int, candidates: Sequence[Transaction], *, replaying: bool = False
    ) -> Ledger:
        ledger = self.history.open_ledger(close_time)
        at = Moment(ledger.sequence, close_time, close_time)
        included = []
        for tx in candidates:
            if fault := transactions.check(tx, self.accounts, at, trust_signatures=replaying):
                self.refused[tx.hash] = fault.inner_code or fault.code
                continue
            self.history.add(tx, transactions.apply(tx, self.accounts, self.market, at))
            included.append(tx.envelope_xdr)
        self._record("close", close_time, self._skew_seconds, included)
        ledger.visible_at = time.time()
        return ledger

    def _record(self, *entry: Any) -> None:
        if self._journal:
            with self._journal.open("ab") as journal:
                journal.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    def _replay(self, journal: Path) -> None:
        self._journal = None
        with journal.open("r+b") as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    # The process died while writing this, so nobody was ever served it.
                    lines.truncate(lines.tell() - len(line))
                    break
                match orjson.loads(line):
                    case ["network", passphrase] if passphrase != self.passphrase:
                        raise ValueError(f"{journal} holds another network: {passphrase!r}")
                    case ["fund", address, balances, sequence]:
                        self.fund(address, balances, sequence)
                    case ["rate", *terms]:
                        self.set_rate(*terms)
                    case ["close", close_time, skew_seconds, envelopes]:
                        self._skew_seconds = skew_seconds
                        self._apply(close_time, list(map(self.read, envelopes)), replaying=True)
        self._journal = journal


def _fee_rate(tx: Transaction) -> Fraction:
    return Fraction(tx.bid, max(len(tx.operations) + bool(tx.bump), 1))
