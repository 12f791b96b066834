"""After a restore, makes operators' decisions again as their subjects are read again."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from counterfoil_chassis.db.database import Database, is_bad_data
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.db.work_queue import lock_due, seconds_until_due
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.review import dead_letters, decisions
from counterfoil_chassis.review.decisions import D
from counterfoil_chassis.runtime.worker import Worker

WORKER = "decisions"
OTHER_REPLICA_RETRY_S = 0.1
# This is about a day. A subject may never come back: a record that is now accepted has no letter.
MAX_TRIES = 1500

_SECONDS_TO_NEXT = seconds_until_due("pending_decisions")
_LOCK_DUE = lock_due("pending_decisions", "event_id, event, tries")
_DELETE = "DELETE FROM pending_decisions WHERE event_id = $1"
_POSTPONE = """
UPDATE pending_decisions
SET tries = tries + 1, due_at = clock() + least(tries + 1, 120) * interval '0.5 seconds'
WHERE event_id = $1
"""

_DISMISS_IF_OPEN = """
UPDATE cases
SET (closed_at, closed_by, resolution, dismissed, version) = (clock(), $3, $4, true, version + 1)
WHERE (subject, kind) = ($1, $2) AND closed_at IS NULL
"""


@dataclass(frozen=True)
class PendingDecisions(Generic[D]):
    """`own` makes the decisions that only this service has, and says whether it could yet."""

    db: Database
    model: type[D]
    subscriptions: Sequence[Subscription[Any]]
    own: Callable[[Transaction, D], Awaitable[bool]] | None = None

    @property
    def worker(self) -> Worker:
        return Worker(WORKER, self.step)

    async def step(self) -> float | None:
        due_s: float | None = await self.db.fetchval(_SECONDS_TO_NEXT)
        if due_s is None or due_s > 0:
            return due_s
        row = None
        try:
            async with self.db.transaction() as tx:
                if not (row := await tx.fetchrow(_LOCK_DUE, 1)):
                    return OTHER_REPLICA_RETRY_S
                done = await self._make_again(tx, self.model.model_validate(row["event"]))
                await tx.execute(
                    _DELETE if done or row["tries"] >= MAX_TRIES else _POSTPONE, row[0]
                )
        except Exception as error:
            if not row:
                raise
            # A letter that cannot be stored stays open for an operator. No error holds up the rest.
            await self.db.execute(_DELETE if is_bad_data(error) else _POSTPONE, row[0])
            if not is_bad_data(error):
                raise
        return 0

    async def _make_again(self, tx: Transaction, decision: D) -> bool:
        if decision.letter:
            source = dict(decision.letter).values()
            letter = await tx.fetchrow(f"{decisions.FIND_LETTER} FOR UPDATE", *source)
            if letter and letter["state"] == "open":
                who_and_why = decision.operator, decision.reason
                if decision.kind == dead_letters.DISCARDED:
                    await dead_letters.discard_letter(tx, letter, *who_and_why)
                elif not letter["redacted"]:
                    await dead_letters.replay_letter(tx, self.subscriptions, letter, *who_and_why)
            return letter is not None
        if decision.kind == decisions.DISMISSED:
            letters: int = await tx.fetchval(decisions.COUNT_LETTERS, decision.order_id)
            # With more letters than that, the case is about one that the operator never saw.
            if letters == decision.order_letters:
                case = decision.subject, decision.case_kind
                await tx.execute(_DISMISS_IF_OPEN, *case, decision.operator, decision.reason)
            return letters >= decision.order_letters
        return self.own is None or await self.own(tx, decision)
