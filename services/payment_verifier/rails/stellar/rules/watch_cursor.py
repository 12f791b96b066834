"""How far a watched account's history has been read, in terms that every source understands.

A position is a transaction's paging token (SEP-35), or the last possible token of a ledger. It is
the same on Horizon and RPC, so either can go on from where the other stopped.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from math import inf
from typing import NamedTuple, Self

import orjson

from counterfoil_contracts.money import to_decimal, to_units
from payment_verifier.domain.accounts import Gap, Moved
from payment_verifier.rails.stellar.rules.failure_proofs import FIRST_LEDGER, LedgerClose
from payment_verifier.rails.stellar.rules.landed import instant

Periods = Mapping[str, list[int]]
"""By asset, the first and last close time of a period."""


def end_of(ledger: int) -> int:
    return ((ledger + 1) << 32) - 1


def last_whole_ledger(position: int) -> int:
    return ((position + 1) >> 32) - 1


def _last_ledger_before(closed_at: int, latest: LedgerClose) -> int:
    """Close times are whole seconds and always rise, so this ledger surely closed earlier."""
    return max(latest.ledger - max(latest.closed_at - closed_at + 1, 0), FIRST_LEDGER - 1)


class AccountState(NamedTuple):
    """An account's balances, from one snapshot of the ledger."""

    stroops: dict[str, int]
    """By asset. An asset that the source cannot tell us about is left out."""
    at_ledger: int
    changed_in: int | None = None
    """The ledger in which any of its balances last changed, if the source can tell."""
    known_change_in: int = 0
    """The latest ledger in which one of the balances in `stroops` is known to have changed."""

    def is_shown_by(self, position: int) -> bool:
        """Whether a feed that has got this far has listed all that these balances include."""
        needed = self.at_ledger if self.changed_in is None else self.changed_in
        return last_whole_ledger(position) >= needed


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The network's balances at a ledger up to which the history has been read."""

    ledger: int
    closed_at: int
    stroops: dict[str, int]

    def unexplained(self, state: AccountState, moved: Moved) -> dict[str, int]:
        """By asset, how much more the account now holds than our credits and entries explain."""
        return {
            asset: difference
            for asset, held in state.stroops.items()
            if asset in self.stroops
            and (difference := held - self.stroops[asset] - to_units(f"{moved.get(asset, 0):.7f}"))
        }


@dataclass(frozen=True, slots=True)
class Cursor:
    since: int
    """Transactions that closed before this time are not wanted."""
    begun_in: int
    """The latest ledger when watching began."""
    position: int
    passed_ledger: int
    passed_at: int
    """Nothing more is needed from that ledger or earlier, or from this time or earlier."""
    checkpoint: Checkpoint | None = None
    resume_at: int | None = None
    """While earlier history is being read, how far the ledgers after `begun_in` have been read."""
    has_unreadable: bool = False
    """A transaction since the checkpoint could not be read, so the balances may not agree."""
    claimable: Periods = field(default_factory=dict)
    """The history up to `position` was searched for claimable balances made in these periods."""
    lost_until: int = 0
    """History up to this time is in a gap, and no source has all of it to be read again."""

    @classmethod
    def start(cls, wanted_from: datetime, latest: LedgerClose) -> Self:
        since = min(int(wanted_from.timestamp()), latest.closed_at + 1)
        before = _last_ledger_before(since, latest)
        resume_at = end_of(latest.ledger) if before < latest.ledger else None
        return cls(since, latest.ledger, end_of(before), before, since - 1, resume_at=resume_at)

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = orjson.loads(text)
        checkpoint = fields.pop("checkpoint")
        return cls(**fields, checkpoint=Checkpoint(**checkpoint) if checkpoint else None)

    @property
    def text(self) -> str:
        return orjson.dumps(asdict(self)).decode()

    @property
    def has_opening_balance(self) -> bool:
        """Whether the next checkpoint will show up anything that is missing from here on."""
        return self.checkpoint is not None and self.resume_at is None

    @property
    def readable_since(self) -> int:
        return max(self.since, self.lost_until + 1)

    def back_to(self, wanted_from: datetime, latest: LedgerClose) -> "Cursor":
        """Goes back for history from before watching began, and then skips what it has read."""
        earlier = Cursor.start(wanted_from, latest)
        return replace(
            self,
            since=min(earlier.since, self.since),
            position=min(earlier.position, self.position),
            passed_ledger=min(earlier.passed_ledger, self.passed_ledger),
            passed_at=min(earlier.passed_at, self.passed_at),
            resume_at=max(self.position, self.resume_at or 0),
        )

    def back_to_checkpoint(self) -> "Cursor":
        ledger = self.checkpoint.ledger if self.checkpoint else None
        return replace(self, position=min(end_of(ledger), self.position)) if ledger else self

    def back_to_start(self, latest: LedgerClose) -> "Cursor":
        """Goes back to read again the history that no checkpoint covers."""
        cursor = self.back_to_checkpoint().back_to(instant(self.readable_since), latest)
        if self.checkpoint:
            return cursor
        return replace(cursor, begun_in=latest.ledger, resume_at=end_of(latest.ledger))

    def unsearched_from(self, wanted: Periods) -> float:
        """The earliest wanted time that is outside the periods of `claimable`, or infinity."""
        earliest = inf
        for asset, (since, until) in wanted.items():
            searched = self.claimable.get(asset)
            if searched is None or since < searched[0]:
                earliest = min(earliest, since)
            elif until > searched[1]:
                earliest = min(earliest, max(since, searched[1]))
        return earliest

    def read_again_from(self, closed_at: int, latest: LedgerClose) -> "Cursor":
        start = end_of(_last_ledger_before(closed_at, latest))
        resume_at = self.resume_at and min(self.resume_at, max(start, end_of(self.begun_in)))
        return replace(self, position=min(self.position, start), resume_at=resume_at)

    def advanced(self, position: int, last_closed_at: int | None = None) -> "Cursor":
        position, resume_at = max(position, self.position), self.resume_at
        if resume_at is not None and last_whole_ledger(position) >= self.begun_in:
            position, resume_at = max(position, resume_at), None
        return replace(
            self,
            position=position,
            resume_at=resume_at,
            passed_ledger=max(self.passed_ledger, last_whole_ledger(position)),
            # More transactions of the last one's ledger may be on the next page.
            passed_at=max(self.passed_at, (last_closed_at or 0) - 1),
        )

    def checked(self, state: AccountState, closed_at: int) -> "Cursor":
        # Some things change no balance, such as a claimable balance made for the account. So the
        # position stays a checkpoint behind, which gives a lagging server time to show them.
        position = max(self.position, end_of(self.checkpoint.ledger) if self.checkpoint else 0)
        return replace(
            self,
            position=position,
            resume_at=None,
            passed_ledger=max(self.passed_ledger, state.at_ledger),
            passed_at=max(self.passed_at, closed_at),
            checkpoint=Checkpoint(state.at_ledger, closed_at, state.stroops),
            has_unreadable=False,
        )

    def is_older_than(self, oldest: LedgerClose) -> bool:
        """Whether a source whose history starts at `oldest` has lost something that we need."""
        return (
            oldest.ledger > max(self.passed_ledger + 1, FIRST_LEDGER)
            and oldest.closed_at > self.passed_at + 1
        )

    def past_pruned(self, oldest: LedgerClose) -> tuple["Cursor", Gap]:
        """Gives up on the history before `oldest`."""
        until = oldest.closed_at - 1
        first, last = self.passed_ledger + 1, oldest.ledger - 1
        lost = f"ledger {first}" if first == last else f"ledgers {first} to {last}"
        cause = f"No source still has {lost}"
        if not self.has_opening_balance:
            cause = (
                f"A source has pruned the ledgers before {oldest.ledger}, so we cannot check them"
            )
        gap = _gap(self.passed_at + 1, until, cause)
        kept = self.checkpoint if self.checkpoint and self.checkpoint.closed_at >= until else None
        skipped = replace(self, passed_at=until, checkpoint=kept, lost_until=until)
        return skipped.advanced(end_of(oldest.ledger - 1)), gap

    def was_reset(self, latest: LedgerClose) -> bool:
        """A lagging server shows an earlier ledger too, but never one that closed later."""
        known = self.checkpoint
        return bool(known and latest.ledger < known.ledger and latest.closed_at > known.closed_at)

    def after_reset(self, oldest: LedgerClose, latest: LedgerClose) -> tuple["Cursor", Gap]:
        before = oldest.ledger - 1
        until = max(oldest.closed_at - 1, self.passed_at + 1)
        gap = _gap(self.passed_at + 1, until, "The network was reset, which erased its history")
        start = Cursor(self.since, latest.ledger, end_of(before), before, until)
        return replace(start, lost_until=until), gap

    def unexplained_gap(self, until: int, differences: dict[str, int], *, from_start: bool) -> Gap:
        amounts = ", ".join(
            f"{to_decimal(abs(stroops))} {asset} {'more' if stroops > 0 else 'less'}"
            for asset, stroops in sorted(differences.items())
        )
        cause = f"The account holds {amounts} than its listed transactions explain"
        if not differences:
            cause = "The account changed in a transaction that no source lists for it"
        known = None if from_start else self.checkpoint
        return _gap(known.closed_at + 1 if known else self.readable_since, until, cause)


def unreadable_gap(unreadable: list[tuple[str, int]]) -> Gap:
    """`unreadable` holds the hash and close time of each transaction, oldest first."""
    (first, since), (_, until) = unreadable[0], unreadable[-1]
    others = f" and {len(unreadable) - 1} more" if len(unreadable) > 1 else ""
    return _gap(since, until, f"Transaction {first}{others} could not be read")


def _gap(since: int, until: int, cause: str) -> Gap:
    start, end = instant(min(since, until)), instant(until)
    period = f"from {start:%Y-%m-%d %H:%M:%S} to {end:%Y-%m-%d %H:%M:%S} UTC"
    return Gap(start, end, f"{cause}. Money that moved {period} may be missing from our records.")
