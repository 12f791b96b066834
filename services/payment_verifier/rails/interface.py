"""What a rail must provide, and what the rest of the verifier provides to it.

A rail knows its provider: it reads messages, makes requests and reaches verdicts. It never writes
a payment. It takes work from `Payments` and hands back an `Outcome` for each check.

To add a rail, write a package with an `open_rail`, give it a part of `payment.submitted`, and name
it in `service.RAILS`. Its settings join the verifier's in `settings.py`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from random import Random
from typing import NamedTuple, Protocol

from counterfoil_chassis.db.transaction import Transaction
from payment_verifier.domain.accounts import ClaimableBalance, Moved, Stretch, WatchedAccount
from payment_verifier.domain.adjustments import AdjustmentReport
from payment_verifier.domain.checks import Concern, Json, Observation, Outcome, PaymentSnapshot
from payment_verifier.domain.credits import NewCredit
from payment_verifier.domain.errors import Conflict, Refused
from payment_verifier.domain.rail_rules import (
    REQUEST_PREFIX,
    Admission,
    Advice,
    NextStep,
    RailRules,
    RequestTerms,
)
from payment_verifier.domain.verdict import Transfer

__all__ = [
    "REQUEST_PREFIX",
    "Accounts",
    "AdjustmentReport",
    "Adjustments",
    "Admission",
    "Advice",
    "Concern",
    "Conflict",
    "Credits",
    "Deployment",
    "Json",
    "NewCredit",
    "NextDue",
    "NextStep",
    "Observation",
    "Outcome",
    "PaymentSnapshot",
    "Payments",
    "Rail",
    "Refused",
    "RequestTerms",
    "RevisedTotal",
    "SourceHealth",
    "SourceUnavailable",
    "checks_worker",
    "watcher_worker",
]


def checks_worker(network: str) -> str:
    """The name of the worker that is woken when one of this network's payments falls due."""
    return f"checks:{network}"


def watcher_worker(network: str) -> str:
    """The name of the worker that is woken when there is more to watch on this network."""
    return f"watcher:{network}"


class SourceUnavailable(Exception):
    """The provider gave no usable answer, which decides nothing."""


@dataclass(frozen=True, slots=True)
class SourceHealth:
    network: str
    source: str
    healthy: bool
    problem: str | None = None
    latest_ledger: int | None = None
    latest_closed_at: datetime | None = None


class RevisedTotal(NamedTuple):
    amount: str
    """In whole units."""
    asset: str


class NextDue(NamedTuple):
    """Seconds until a check is due in each of a network's two queues: infinity if it is empty."""

    fresh_s: float
    overdue_s: float


class Payments(Protocol):
    """What a rail may ask of the store. Each call is one transaction."""

    async def lease_due(
        self, network: str, *, limit: int, lease_s: float, overdue: bool = False
    ) -> list[PaymentSnapshot]:
        """Lease the payments that have been due longest, from the fresh or the overdue queue.

        A rail must serve both, however busy the other is.
        """

    async def find_open(self, network: str, references: Sequence[str]) -> list[PaymentSnapshot]:
        """The payments with these references that are still being checked, due or not."""

    async def next_due(self, network: str) -> NextDue: ...

    async def mark_in_flight(self, outcomes: Sequence[Outcome]) -> list[PaymentSnapshot]:
        """Commit each outcome's memory and observations just before a submission.

        The lease stays ours. Returns the payments that may be sent, with their new memory: those
        that are unchanged since the lease and may still be submitted. Settle the others with an
        empty outcome.
        """

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        """Commit states, evidence, messages and cases together.

        A verdict on a payment that changed since it was read is dropped, its observations are
        kept, and the payment falls due again if it is still being checked.
        """

    async def prompt(
        self, network: str, prompts: Sequence[tuple[str, Observation | None]]
    ) -> set[str]:
        """Make the payments with these references due now, and add to their evidence.

        A settled payment only gains the evidence. Returns the references that any payment has.
        """

    async def revised_totals(self, payment: PaymentSnapshot) -> list[RevisedTotal]:
        """The totals of the order's revisions that name this payment.

        If another arrives during the check, or after a mismatch, the payment is checked again.
        """

    async def add_aliases(self, payment: PaymentSnapshot, names: Sequence[str]) -> None:
        """Records other names that the provider has given the payment since it was submitted."""

    async def prompt_fresh(self, network: str) -> None:
        """Make every payment due now that is neither overdue nor being checked."""

    async def report_sources(self, sources: Sequence[SourceHealth]) -> None:
        """Record how sources are doing, for the overview. Call on a change, not per request."""


class Accounts(Protocol):
    """The watched accounts and their stored history. Each call is one transaction."""

    async def set_own(self, network: str, accounts: Collection[str]) -> None:
        """Names all of the shop's own accounts. One that is new is watched from now on."""

    async def watched(self, network: str) -> list[WatchedAccount]:
        """The shop's own accounts, and the destinations of requests."""

    async def commit(self, account: WatchedAccount, stretch: Stretch) -> WatchedAccount | None:
        """Stores a stretch of history with its cursor, and returns the account as it now is.

        If the stored cursor is no longer `account.cursor`, it stores nothing and returns None.
        """

    async def claimable_balances(
        self, account: WatchedAccount, balance_ids: Sequence[str]
    ) -> list[ClaimableBalance]:
        """Those of these balances that the account's history has shown being made."""

    async def awaited_balances(self, account: WatchedAccount) -> list[ClaimableBalance]:
        """The unclaimed balances that a request is waiting for. Most others are spam."""

    async def awaited_assets(self, account: WatchedAccount) -> dict[str, tuple[datetime, datetime]]:
        """By asset, the first `submitted_at` and last `pay_by` of the account's open requests."""

    async def moved(self, account: WatchedAccount, after: datetime, until: datetime) -> Moved:
        """Adds up the stored credits and entries that closed after one time and up to another."""


class Credits(Protocol):
    """For a rail that finds money without reading an account's history."""

    async def record(self, tx: Transaction, credits: Sequence[NewCredit]) -> None:
        """Stores credits, whether or not a payment has them. A repeat updates only `refunded`.

        One that no payment takes in time becomes an `unclaimed_credit` case.
        """


class Adjustments(Protocol):
    async def record(
        self, tx: Transaction, tx_hash: str, reports: Sequence[AdjustmentReport], source: str
    ) -> None:
        """Store and announce what is new about a transaction's refunds and disputes.

        Nothing is stored if no payment names the transaction.
        """


@dataclass(frozen=True, slots=True)
class Deployment:
    """What every rail is opened with."""

    payments: Payments
    live: bool
    submitting_paused: bool
    predates_after_s: float
    rng: Random
    adjustments: Adjustments
    accounts: Accounts
    credits: Credits


class Rail(RailRules, Protocol):
    async def look_up(self, payment: PaymentSnapshot, reference: str) -> Transfer:
        """Reads what the transaction that an operator names has paid towards this payment.

        Raises `Refused` if it is unknown or did not succeed, and `SourceUnavailable`.
        """
