"""Turns Kafka records into a service's rows, and those that are refused into dead letters."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from counterfoil_chassis.db.database import is_bad_data
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure import tombstones
from counterfoil_chassis.erasure.tombstones import Kind
from counterfoil_contracts.erasure import top_field
from counterfoil_contracts.fields import Id
from counterfoil_contracts.message import Message, Refusal, json_object, read, without_schema_id
from counterfoil_contracts.near_misses import folded
from counterfoil_contracts.redaction import SECRET_MARK, without_secrets

M = TypeVar("M", bound=Message)

Repair = Callable[[Transaction, datetime | None], Awaitable[str]]
"""Asks again for the events that Kafka has lost since a time, and says so in a sentence."""

_ID: TypeAdapter[str] = TypeAdapter(Id)

_INSERT_DEAD_LETTERS = """
INSERT INTO dead_letters (topic, partition, "offset", key, value, digest, redacted,
    payment_id, order_id, cause, field, detail)
SELECT $1, * FROM unnest($2::int[], $3::bigint[], $4::bytea[], $5::bytea[], $6::bytea[],
    $7::boolean[], $8::text[], $9::text[], $10::text[], $11::text[], $12::text[])
ON CONFLICT (topic, partition, "offset", digest) DO UPDATE
SET (cause, field, detail) = (excluded.cause, excluded.field, excluded.detail),
    version = dead_letters.version + 1
WHERE dead_letters.state = 'open'
    AND (dead_letters.cause, dead_letters.field, dead_letters.detail)
        IS DISTINCT FROM (excluded.cause, excluded.field, excluded.detail)
RETURNING id, payment_id, order_id, cause, field, detail, partition, "offset", version = 1 AS is_new
"""


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    fault: Refusal | None = None


class _LetterRow(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    digest: bytes
    redacted: bool
    payment_id: str | None
    order_id: str | None
    cause: str
    field: str | None
    detail: str


class DeadLetter(NamedTuple):
    """A new dead letter, with whichever ids could be read from it."""

    id: int
    payment_id: str | None
    order_id: str | None
    refusal: Refusal
    followed: bool
    """A later record of the same batch has the same ids, and was stored before this letter."""


@dataclass(frozen=True)
class Subscription(Generic[M]):
    """`store` must be idempotent. It returns the messages that it refuses, by position."""

    model: type[M]
    store: Callable[[Transaction, list[M]], Awaitable[Mapping[int, Refusal] | None]]
    on_dead_letters: Callable[[Transaction, list[DeadLetter]], Awaitable[None]] | None = None
    repair: Repair | None = None


def dead_letter_subject(letter_id: int) -> str:
    return f"dead-letter/{letter_id}"


def not_stored(error: Exception) -> Refusal:
    cause = "not_stored" if is_bad_data(error) else "our_error"
    return Refusal(cause, f"storing it raised {type(error).__name__}")


def digest_of(record: Record) -> bytes:
    return hashlib.sha256(_redacted(record.value) or b"").digest()


async def store_valid(
    tx: Transaction, subscription: Subscription[Any], records: Sequence[Record]
) -> list[tuple[Record, Refusal]]:
    """Stores the valid records, and returns the others with the reason for each."""
    refused, readable, messages = [], [], []
    for record in records:
        if record.fault:
            refused.append((record, record.fault))
            continue
        try:
            messages.append(read(subscription.model, record.value))
            readable.append(record)
        except Refusal as refusal:
            refused.append((record, refusal))
    if messages and (refusals := await subscription.store(tx, messages)):
        refused += [(readable[position], refusal) for position, refusal in refusals.items()]
    return refused


async def store_dead_letters(
    tx: Transaction,
    subscription: Subscription[Any],
    refused: list[tuple[Record, Refusal]],
    batch: Sequence[Record],
) -> None:
    if not refused:
        return
    rows = columns(await _without_erased(tx, [_dead_letter(*pair) for pair in refused]), 11)
    # A record that is read again changes its letter only if the reason is new, and is not
    # announced a second time.
    stored = await tx.fetch(_INSERT_DEAD_LETTERS, subscription.model.topic, *rows)
    left_out = {record[:2] for record, _ in refused}
    last_taken = {
        (record.partition, *ids_in(record.value)): record.offset
        for record in (batch if subscription.on_dead_letters else ())
        if record[:2] not in left_out
    }
    letters = []
    for letter_id, payment_id, order_id, cause, field, detail, partition, offset, is_new in stored:
        failure = {"cause": cause, "field": field, "detail": detail}
        tx.record(dead_letter_subject(letter_id), "refused", failure, payment_id=payment_id)
        if is_new:
            followed = last_taken.get((partition, payment_id, order_id), -1) > offset
            letters.append(
                DeadLetter(letter_id, payment_id, order_id, Refusal(**failure), followed)
            )
    if letters and subscription.on_dead_letters:
        await subscription.on_dead_letters(tx, letters)


def _dead_letter(record: Record, refusal: Refusal) -> _LetterRow:
    key, value = _redacted(record.key), _redacted(record.value)
    return _LetterRow(
        record.partition,
        record.offset,
        key,
        value,
        digest_of(record),
        value != record.value,
        *ids_in(value),
        cause=refusal.cause,
        field=refusal.field,
        detail=refusal.detail,
    )


async def _without_erased(tx: Transaction, rows: list[_LetterRow]) -> list[_LetterRow]:
    """A record that was erased, or whose order was, is kept without its bytes."""
    names = [((Kind.LETTER, row.digest.hex()), (Kind.ORDER, row.order_id)) for row in rows]
    erased = await tombstones.among(tx, (name for pair in names for name in pair))
    return [
        row._replace(key=None, value=None, redacted=True, field=row.field and top_field(row.field))
        if erased.keys() & pair
        else row
        for row, pair in zip(rows, names, strict=True)
    ]


def _redacted(raw: bytes | None) -> bytes | None:
    if not raw:
        return raw
    # Latin-1 maps bytes to characters one to one, so only the secrets are changed.
    text = without_secrets(raw.decode("latin-1"))
    # In UTF-16 a secret has a NUL beside each letter, which would hide it from the search.
    narrow = text.replace("\0", "")
    if narrow != text and (clean := without_secrets(narrow)) != narrow:
        text = clean
    return text.encode("latin-1")


def ids_in(raw: bytes | None) -> tuple[str | None, str | None]:
    """The payment and the order that a refused message names, as far as they can be read."""
    fields = json_object(without_schema_id(raw or b"").decode("utf-8-sig", "replace")) or {}
    # A message that was refused for saying `orderId` still names its order.
    named = {folded(name): value for name, value in fields.items()}
    payment_id = fields.get("payment_id", named.get("paymentid"))
    order_id = fields.get("order_id", named.get("orderid"))
    key = named.get("fulfilmentkey", named.get("fulfillmentkey"))
    if order_id is None and isinstance(key, str):
        order_id = key.removeprefix("fulfil:")
    return _id(payment_id), _id(order_id)


def _id(value: object) -> str | None:
    try:
        # A checkout that sends its order id as a number still means that order.
        found = _ID.validate_python(str(value) if type(value) is int and value else value)
    except ValidationError:
        return None
    return found if SECRET_MARK not in found and without_secrets(found) == found else None
