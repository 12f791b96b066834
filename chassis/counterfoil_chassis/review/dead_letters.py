"""Routes to read, replay and discard dead letters."""

import base64
from collections.abc import Sequence
from typing import Any, Literal

import asyncpg
import structlog
from fastapi import APIRouter

from counterfoil_chassis.db.database import Database, is_bad_data, is_outage
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.http.auth import Operator, Support, shown_to
from counterfoil_chassis.http.paging import Cursor, Limit, RowId, page
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_chassis.kafka.subscription import (
    Record,
    Subscription,
    dead_letter_subject,
    not_stored,
    store_valid,
)
from counterfoil_chassis.review import decisions
from counterfoil_chassis.review.evidence import evidence_for
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.recovery import Decision, LetterSource
from counterfoil_contracts.review_views import (
    Action,
    Caller,
    DeadLetter,
    DeadLetterCount,
    DeadLetterWithBytes,
    Page,
)

REPLAYED, DISCARDED = "replayed", "discarded"

_LIST = """
SELECT id, topic, partition, "offset", payment_id, order_id, cause, field, detail, redacted, state,
    received_at, version, length(value) AS size_bytes
FROM dead_letters
WHERE id > $1 AND ($2 = 'all' OR state = $2) AND ($3::text IS NULL OR order_id = $3)
    AND ($4::text IS NULL OR cause = $4)
    AND ($5::text IS NULL OR field = $5 OR ($5 = '' AND field IS NULL))
ORDER BY id LIMIT $6
"""

_COUNT = """
SELECT cause, field, count(*) AS open,
    date_part('epoch', clock() - min(received_at)) AS oldest_age_s
FROM dead_letters WHERE state = 'open' GROUP BY cause, field ORDER BY cause, field
"""

_ONE = "SELECT *, length(value) AS size_bytes FROM dead_letters WHERE id = $1"
_SET_STATE = """
UPDATE dead_letters
SET state = $2, version = version + 1, settled_at = CASE WHEN $2 <> 'open' THEN clock() END
WHERE id = $1
"""
_SET_REASON = "UPDATE dead_letters SET cause = $2, field = $3, detail = $4 WHERE id = $1"

# After a restore, an operator's decision about a letter may still be waiting to be made again.
_OF_OUR_ERRORS = """
SELECT id FROM dead_letters
WHERE state = 'open' AND cause = 'our_error' AND NOT redacted
    AND received_at > clock() - interval '1 day'
    AND NOT EXISTS (
        SELECT FROM pending_decisions WHERE strpos(event::text, encode(digest, 'hex')) > 0)
ORDER BY id
"""

log = structlog.get_logger()


async def replay_our_errors(db: Database, subscriptions: Sequence[Subscription[Any]]) -> None:
    """Offers again the records that our code failed on, since a deploy may have mended it."""
    for (letter_id,) in await db.fetch(_OF_OUR_ERRORS):
        try:
            async with db.transaction() as tx:
                still_open = f"{_ONE} AND state = 'open' AND NOT redacted FOR UPDATE"
                if letter := await tx.fetchrow(still_open, letter_id):
                    reason = "An error of ours had refused it."
                    await replay_letter(tx, subscriptions, letter, None, reason)
        except Exception as error:
            if is_outage(error):
                raise
            log.warning("dead_letter_still_fails", letter_id=letter_id, error=type(error).__name__)


async def count_open_dead_letters(db: Database) -> list[DeadLetterCount]:
    return [DeadLetterCount(**row) for row in await db.fetch(_COUNT)]


def dead_letter_routes(
    db: Database, subscriptions: Sequence[Subscription[Any]], decided: type[Decision] | None
) -> APIRouter:
    router = APIRouter(prefix="/v1/dead-letters", tags=["dead letters"])

    async def publish(
        tx: Transaction, letter: asyncpg.Record, kind: str, caller: Caller, action: Action
    ) -> None:
        if decided:
            source = LetterSource.model_validate({**letter, "digest": letter["digest"].hex()})
            subject = f"{source.topic}/{source.partition}/{source.offset}"
            made = await tx.fetchval("SELECT clock()"), subject, kind, caller.name, action.reason
            decisions.publish(tx, decided, *made, order_id=letter["order_id"], letter=source)

    @router.get("")
    async def list_dead_letters(
        _: Support,
        state: Literal["open", "replayed", "discarded", "all"] = "open",
        order_id: str | None = None,
        cause: str | None = None,
        field: str | None = None,
        cursor: Cursor = 0,
        limit: Limit = 100,
    ) -> Page[DeadLetter]:
        """Oldest first. An empty `field` selects the letters whose refusal names no field."""
        rows = await db.fetch(_LIST, cursor, state, order_id, cause, field, limit + 1)
        return page(DeadLetter, rows, limit)

    @router.get("/{letter_id}")
    async def show_dead_letter(caller: Support, letter_id: RowId) -> DeadLetterWithBytes:
        if not (letter := await db.fetchrow(_ONE, letter_id)):
            raise not_found("dead letter")
        subject = dead_letter_subject(letter_id)
        return DeadLetterWithBytes(
            **letter,
            key_base64=_shown(caller, letter["key"]),
            value_base64=_shown(caller, letter["value"]),
            evidence=(await evidence_for(db, [subject]))[subject],
        )

    @router.post("/{letter_id}/replay")
    async def replay(caller: Operator, letter_id: RowId, action: Action) -> DeadLetterWithBytes:
        """Offers the same bytes again. If they are refused again, the letter stays open."""
        try:
            async with db.transaction() as tx:
                letter = await _lock_open(tx, letter_id, action)
                if letter["redacted"]:
                    problem = "a secret was cut from it, or it was erased; send a clean message"
                    raise Refusal("conflict", problem)
                if await replay_letter(tx, subscriptions, letter, caller.name, action.reason):
                    await publish(tx, letter, REPLAYED, caller, action)
        except Exception as error:
            if not is_bad_data(error):
                raise
            async with db.transaction() as tx:
                await _lock_open(tx, letter_id, action)
                await _record_replay(tx, letter_id, caller.name, action.reason, not_stored(error))
        return await show_dead_letter(caller, letter_id)

    @router.post("/{letter_id}/discard")
    async def discard(caller: Operator, letter_id: RowId, action: Action) -> DeadLetterWithBytes:
        """Takes it off the queue. Its bytes are kept until their retention ends."""
        async with db.transaction() as tx:
            letter = await _lock_open(tx, letter_id, action)
            await discard_letter(tx, letter, caller.name, action.reason)
            await publish(tx, letter, DISCARDED, caller, action)
        return await show_dead_letter(caller, letter_id)

    return router


async def replay_letter(
    tx: Transaction,
    subscriptions: Sequence[Subscription[Any]],
    letter: asyncpg.Record,
    operator: str | None,
    reason: str,
) -> bool:
    """Says whether it was taken. The letter must be open and locked."""
    subscription = next(each for each in subscriptions if each.model.topic == letter["topic"])
    record = Record(letter["partition"], letter["offset"], None, letter["value"])
    refused = await store_valid(tx, subscription, [record])
    await _record_replay(tx, letter["id"], operator, reason, refused[0][1] if refused else None)
    return not refused


async def discard_letter(
    tx: Transaction, letter: asyncpg.Record, operator: str, reason: str
) -> None:
    await tx.execute(_SET_STATE, letter["id"], DISCARDED)
    tx.record(dead_letter_subject(letter["id"]), DISCARDED, {"reason": reason}, actor=operator)


async def _lock_open(tx: Transaction, letter_id: int, action: Action) -> asyncpg.Record:
    if not (letter := await tx.fetchrow(f"{_ONE} FOR UPDATE", letter_id)):
        raise not_found("dead letter")
    require_version(action, letter["version"])
    if letter["state"] != "open":
        raise Refusal("conflict", f"this dead letter was {letter['state']} already")
    return letter


async def _record_replay(
    tx: Transaction, letter_id: int, operator: str | None, reason: str, refusal: Refusal | None
) -> None:
    subject = dead_letter_subject(letter_id)
    await tx.execute(_SET_STATE, letter_id, "open" if refusal else REPLAYED)
    tx.record(subject, REPLAYED, {"reason": reason}, actor=operator)
    if refusal:
        failure = {"cause": refusal.cause, "field": refusal.field, "detail": refusal.detail}
        await tx.execute(_SET_REASON, letter_id, *failure.values())
        tx.record(subject, "refused", failure)


def _shown(caller: Caller, raw: bytes | None) -> str | None:
    if raw is None:
        return None
    text = shown_to(caller, raw.decode(errors="surrogateescape"))
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()
