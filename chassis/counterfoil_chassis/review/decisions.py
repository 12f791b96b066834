"""Publishes operators' decisions, and takes them in again after a restore from backup.

Dismissals and dead letters are the same in every service, and are brought back here. Each service
does the rest with the decisions that `relearn` returns.
"""

from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar

from pydantic_core import to_json

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Kind
from counterfoil_chassis.kafka.topic_reader import BATCH_SIZE, read_back
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.erasure import json_without_text
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.recovery import Decision
from counterfoil_contracts.redaction import scrub

D = TypeVar("D", bound=Decision)

DISMISSED = "case_dismissed"

COUNT_LETTERS = "SELECT count(*) FROM dead_letters WHERE order_id = $1"

FIND_LETTER = """
SELECT * FROM dead_letters
WHERE (topic, partition, "offset", digest) = ($1, $2, $3, decode($4, 'hex'))
"""

# A decision's evidence is never dated before the time that the decision is published with.
_UNKNOWN = """
SELECT place - 1 FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::text[]) WITH ORDINALITY
    AS told (subject, kind, at, event_id, place)
WHERE NOT EXISTS (
        SELECT FROM evidence WHERE (subject, kind) = (told.subject, told.kind) AND at >= told.at)
    AND NOT EXISTS (SELECT FROM pending_decisions WHERE event_id = told.event_id)
ORDER BY place
"""

# It keeps its own time. With today's, it would hide a later decision of its kind from `_UNKNOWN`.
_RECORD = """
INSERT INTO evidence (subject, at, kind, actor, detail) VALUES ($1, $2, $3, $4, $5::text::json)
"""

# If the case is not open yet, a dismissed one is stored, which keeps it from opening.
_DISMISS_AGAIN = """
INSERT INTO cases (subject, kind, order_id, closed_by, resolution, opened_at, closed_at, summary,
    detail, dismissible, dismissed)
VALUES ($1, $2, $3, $4, $5, $6, $6, 'This case was opened and dismissed after the last backup.',
    '{}', true, true)
ON CONFLICT (subject, kind) WHERE closed_at IS NULL OR dismissed DO UPDATE
SET (closed_at, closed_by, resolution, dismissed, version) = ($6, $4, $5, true, cases.version + 1)
"""

_DEFER = """
INSERT INTO pending_decisions (event_id, erased_with, event) VALUES ($1, $2, $3::text::json)
ON CONFLICT DO NOTHING
"""


def publish(
    tx: Transaction,
    model: type[Decision],
    at: datetime,
    subject: str,
    kind: str,
    operator: str,
    reason: str,
    /,
    **more: Any,
) -> None:
    """`subject` and `kind` are those of the decision's evidence, which is written after `at`."""
    tx.publish(
        model(
            event_id=event_id(model.model_fields["type"].default, subject, kind, at.isoformat()),
            occurred_at=at,
            subject=subject,
            kind=kind,
            operator=operator,
            reason=scrub(reason),
            **more,
        )
    )


async def read_forgotten(
    db: Database,
    settings: KafkaSettings,
    model: type[D],
    step: Callable[[Transaction, list[D]], Awaitable[int]],
) -> int:
    """Gives `step` the decisions that the database lacks, oldest first, and adds up its results.

    Kafka's order will not do. Decisions about one subject can be in different partitions, and the
    evidence of a later one would make an earlier one look known.
    """
    found: list[D] = []

    async def collect(tx: Transaction, events: list[D]) -> None:
        found.extend(await _unknown_among(tx, events))

    await read_back(db, settings, model, collect)
    found.sort(key=lambda each: each.occurred_at)
    total = 0
    for start in range(0, len(found), BATCH_SIZE):
        async with db.transaction() as tx:
            total += await step(tx, found[start : start + BATCH_SIZE])
    return total


async def _unknown_among(tx: Transaction, events: list[D]) -> list[D]:
    events = list({each.event_id: each for each in events}.values())
    told = columns(((e.subject, e.kind, e.occurred_at, e.event_id) for e in events), 4)
    return [events[place] for (place,) in await tx.fetch(_UNKNOWN, *told)]


async def relearn(tx: Transaction, events: list[D], own_evidence: Iterable[str] = ()) -> list[D]:
    """Records who decided what, and returns the decisions that the database had forgotten.

    A kind in `own_evidence` is made again in a way that writes its evidence.
    """
    forgotten = []
    for each in await _without_erased(tx, await _unknown_among(tx, events)):
        if each.letter:
            letter = await tx.fetchrow(FIND_LETTER, *dict(each.letter).values())
            if letter and letter["state"] != "open":
                continue
            await defer(tx, each)
        elif each.kind not in own_evidence:
            entry = each.occurred_at, each.kind, each.operator, to_json(each.evidence).decode()
            await tx.execute(_RECORD, each.subject, *entry)
        if each.kind == DISMISSED:
            await _dismiss_again(tx, each)
        forgotten.append(each)
    return forgotten


async def defer(tx: Transaction, decision: Decision) -> None:
    """Leaves it for `PendingDecisions`, which makes it again once its subject is back."""
    erased_with = decision.order_id or (decision.letter and decision.letter.digest)
    await tx.execute(_DEFER, decision.event_id, erased_with, decision.model_dump_json())


async def _dismiss_again(tx: Transaction, each: Decision) -> None:
    case = each.subject, each.case_kind, each.order_id
    await tx.execute(_DISMISS_AGAIN, *case, each.operator, each.reason, each.occurred_at)
    # A dead letter opens a dismissed case about its order again, even one that the operator saw.
    if each.order_letters > await tx.fetchval(COUNT_LETTERS, each.order_id):
        await defer(tx, each)


async def _without_erased(tx: Transaction, decisions: list[D]) -> list[D]:
    names = [
        ((Kind.ORDER, each.key), (Kind.LETTER, each.letter.digest if each.letter else None))
        for each in decisions
    ]
    erased = await tombstones.among(tx, (name for pair in names for name in pair))
    return [
        each.model_validate_json(json_without_text(each.model_dump_json()))
        if erased.keys() & pair
        else each
        for each, pair in zip(decisions, names, strict=True)
    ]
