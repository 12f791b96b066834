"""Prunes rows that are past their retention, a small batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.runtime.worker import Worker

WORKER = "prune"
BATCH_SIZE = 1000
# A pause between batches, so that a first run over years of rows leaves room for other work.
PAUSE_S = 0.05

DEAD_LETTER_BYTES = timedelta(days=90)
ACTION_KEYS = timedelta(days=30)


@dataclass(frozen=True)
class Retention:
    """Rows that meet `where` are deleted once their time in `since` is older than `keep`.

    With `clear`, those columns are set to null and the row stays. The table needs an index that
    gives the rows in the order of `since`.
    """

    table: str
    since: str
    keep: timedelta
    where: str = "true"
    clear: Sequence[str] = ()

    @property
    def statement(self) -> str:
        nulls = ", ".join(f"{column} = NULL" for column in self.clear)
        change = f"UPDATE {self.table} SET {nulls}" if nulls else f"DELETE FROM {self.table}"
        return f"""
            WITH pruned AS (
                {change} WHERE ctid = ANY(ARRAY(
                    SELECT ctid FROM {self.table}
                    WHERE {self.since} <= (SELECT clock() - $1::interval) AND {self.where}
                    ORDER BY {self.since} LIMIT $2 FOR UPDATE SKIP LOCKED
                )) RETURNING 1
            ) SELECT count(*) FROM pruned"""


def routine_evidence(keep: timedelta, where: str = "true") -> Retention:
    """The schema's `is_routine` says which entries these are. An open case keeps all of its own."""
    no_case = """NOT EXISTS (
        SELECT FROM cases WHERE cases.subject = evidence.subject AND closed_at IS NULL)"""
    return Retention("evidence", "at", keep, f"is_routine(kind, detail) AND {no_case} AND {where}")


def shared_tables(keep: timedelta) -> list[Retention]:
    return [
        # A case that an operator closed is a decision. If dismissed, its row also keeps it closed.
        Retention("cases", "closed_at", keep, "closed_by IS NULL AND NOT dismissed"),
        # The row stays, or reading the record again would reopen the letter and block its order.
        Retention(
            "dead_letters",
            "settled_at",
            min(keep, DEAD_LETTER_BYTES),
            "(key IS NOT NULL OR value IS NOT NULL)",
            clear=("key", "value"),
        ),
        Retention("action_keys", "started_at", ACTION_KEYS),
        Retention("revoked_sessions", "expires_at", timedelta(0)),
    ]


async def prune(db: Database, rules: Sequence[Retention]) -> float | None:
    counts = [await _prune_batch(db, rule) for rule in rules]
    return PAUSE_S if BATCH_SIZE in counts else None


async def _prune_batch(db: Database, rule: Retention) -> int:
    async with db.transaction() as tx:
        # The planner can expect a few rows where there are millions, and would then read and sort
        # them all for each batch. This makes it follow the index and stop at the limit.
        await tx.execute("SET LOCAL enable_sort = off")
        return int(await tx.fetchval(rule.statement, rule.keep, BATCH_SIZE))


def pruning_worker(db: Database, keep: timedelta, own_tables: Sequence[Retention]) -> Worker:
    return Worker(WORKER, partial(prune, db, [*shared_tables(keep), *own_tables]))
