"""Our own record of how far each partition has been read, and what it shows to be missing.

Kafka's committed offsets cannot show a loss: a client whose offset has been deleted just moves on,
and an offset means nothing once its topic has been created again.
"""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns

RECORDS_LOST = "records_lost"
RECORDS_FORGOTTEN = "records_forgotten"

_READ = "SELECT partition, topic_id, next_offset, last_event_at FROM positions WHERE topic = $1"

_SET = """
INSERT INTO positions
SELECT $1, partition, $2, next_offset, CASE WHEN up_to_date THEN clock() END
FROM unnest($3::int[], $4::bigint[], $5::boolean[]) AS given (partition, next_offset, up_to_date)
ON CONFLICT (topic, partition) DO UPDATE
SET (topic_id, next_offset) = (excluded.topic_id, excluded.next_offset)
"""

# A rewind reads old records again, so a position moves only forwards. A replica that has yet to
# notice that its topic was created again moves nothing.
_ADVANCE = """
UPDATE positions p SET next_offset = given.next_offset,
    last_event_at = coalesce(given.event_at, last_event_at)
FROM unnest($3::int[], $4::bigint[], $5::timestamptz[]) AS given (partition, next_offset, event_at)
WHERE (topic, topic_id, p.partition) = ($1, $2, given.partition)
    AND p.next_offset < given.next_offset
"""

_CLOSE_FORGOTTEN = f"""
UPDATE cases SET closed_at = clock(), resolution = $1, version = version + 1
WHERE kind = '{RECORDS_FORGOTTEN}' AND closed_at IS NULL
"""


class Position(NamedTuple):
    topic_id: str
    next_offset: int
    last_event_at: datetime | None = None


class Log(NamedTuple):
    """What Kafka says of one partition."""

    topic_id: str
    start: int
    end: int
    committed: int | None = None
    committed_after_storing: bool = False
    """The commit was made by a replica that had moved our own record first."""


class Loss(NamedTuple):
    """Offsets from `first` to just before `end`. The end is unknown if the log was replaced."""

    cause: Literal["deleted", "recreated", "truncated", "forgotten"]
    first: int
    end: int | None


class Resumption(NamedTuple):
    read_from: int
    record: int
    """What our own record becomes. It is ahead of `read_from` after a rewind."""
    losses: tuple[Loss, ...] = ()


def resume(saved: Position | None, log: Log) -> Resumption:
    """Where to go on reading a partition, and what can no longer be read.

    Only the ends of the log are compared, so the holes that transactions and compaction leave
    between offsets are never taken for losses.
    """
    # Version 0.1 kept no record, so there the committed offset is all that we have.
    ours = saved.next_offset if saved else log.committed or 0
    recreated = saved and saved.topic_id and log.topic_id not in ("", saved.topic_id)
    if recreated or ours > log.end:
        replaced = Loss("recreated" if recreated else "truncated", ours, None)
        deleted = [Loss("deleted", 0, log.start)] if recreated and log.start else []
        return Resumption(log.start, log.start, (replaced, *deleted))
    committed = ours if log.committed is None or log.committed > log.end else log.committed
    losses = []
    if committed > ours and log.committed_after_storing:
        # The database has lost commits. It must relearn what it said before it reads these again.
        losses.append(Loss("forgotten", ours, committed))
        ours = committed
    if log.start > ours:
        losses.append(Loss("deleted", ours, log.start))
    return Resumption(max(log.start, min(ours, committed)), max(log.start, ours), tuple(losses))


async def read_positions(db: Database, topic: str) -> dict[int, Position]:
    return {partition: Position(*rest) for partition, *rest in await db.fetch(_READ, topic)}


async def set_positions(
    tx: Transaction, topic: str, topic_id: str, rows: Sequence[tuple[int, int, bool]]
) -> None:
    """Each row is a partition, its next offset, and whether no older event is owed to us."""
    await tx.execute(_SET, topic, topic_id, *columns(sorted(rows), 3))


async def advance(
    on: Database | Transaction,
    topic: str,
    topic_id: str,
    reached: Mapping[int, tuple[int, datetime | None]],
) -> None:
    """`reached` has each partition's next offset, and the time of its last event if known."""
    rows = ((partition, *rest) for partition, rest in sorted(reached.items()))
    await on.execute(_ADVANCE, topic, topic_id, *columns(rows, 3))


def open_cases(
    tx: Transaction, topic: str, topic_id: str, losses: Sequence[tuple[int, Loss]], repair: str = ""
) -> None:
    """`losses` are by partition. `repair` says what we are doing about the lost records."""
    forgotten = [each for each in losses if each[1].cause == "forgotten"]
    if lost := [each for each in losses if each not in forgotten]:
        summary = f"Kafka no longer has records of {topic} that may not have been read"
        _open(tx, RECORDS_LOST, summary, repair, topic, topic_id, lost)
    if forgotten:
        summary = f"The database no longer has records of {topic} that it had stored"
        advice = "Stop the services and run counterfoil restore."
        _open(tx, RECORDS_FORGOTTEN, summary, advice, topic, topic_id, forgotten)


async def close_forgotten_cases(db: Database) -> None:
    await db.execute(_CLOSE_FORGOTTEN, "The topics were rewound, and are read again.")


def _open(
    tx: Transaction,
    kind: str,
    problem: str,
    advice: str,
    topic: str,
    topic_id: str,
    losses: Sequence[tuple[int, Loss]],
) -> None:
    ranges = "; ".join(_in_words(*each) for each in losses)
    subject = f"topic/{topic}/{hashlib.sha256(f'{topic_id} {ranges}'.encode()).hexdigest()[:12]}"
    detail = {"topic": topic, "ranges": [{"partition": p, **loss._asdict()} for p, loss in losses]}
    summary = f"{problem}: {ranges}. {advice}".strip()
    tx.record(subject, kind, detail)
    tx.open_case(subject, kind, summary, detail=detail, dismissible=kind == RECORDS_LOST)


def _in_words(partition: int, loss: Loss) -> str:
    if loss.end == loss.first + 1:
        return f"partition {partition}, offset {loss.first}"
    if loss.end is not None:
        return f"partition {partition}, offsets {loss.first} to {loss.end - 1}"
    if loss.cause == "recreated":
        return f"partition {partition} of the deleted topic, any from offset {loss.first} on"
    return f"partition {partition}, which is now shorter, any from offset {loss.first} on"
