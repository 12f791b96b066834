"""Whether an error while storing is blamed on a record or on our own code."""

import pytest

from counterfoil_chassis.kafka.storing import MAX_OWN_ERRORS, store_batch
from counterfoil_chassis.kafka.subscription import Record, Subscription
from counterfoil_chassis.review.dead_letters import replay_our_errors
from tests.chassis import notes
from tests.chassis.notes import Note, note
from tests.chassis.test_kafka import stored


def failing_on_bad_notes(error=KeyError):
    """Storing raises `error` for each note whose id starts with "bad"."""

    async def store(tx, batch):
        if any(each.payment_id.startswith("bad") for each in batch):
            raise error
        await notes.store(tx, batch)

    return Subscription(Note, store)


async def offer(db, *ids, error=KeyError, first_offset=0, **options):
    values = [each if isinstance(each, bytes) else note(each) for each in ids]
    records = [Record(0, n, None, value) for n, value in enumerate(values, first_offset)]
    await store_batch(db, failing_on_bad_notes(error), records, **options)


async def letters(db):
    return [tuple(row) for row in await db.fetch("SELECT payment_id, cause FROM dead_letters")]


@pytest.mark.parametrize("error", [AttributeError, KeyError, MemoryError])
async def test_code_that_fails_on_every_record_makes_no_dead_letter(db, error):
    with pytest.raises(error):
        await offer(db, "bad-1", b"{", "bad-2", "bad-3", error=error)

    assert await letters(db) == []


async def test_a_constraint_that_refuses_every_record_makes_no_dead_letter(db):
    await db.execute("ALTER TABLE notes ADD COLUMN forgotten text NOT NULL")

    with pytest.raises(Exception, match="forgotten"):
        await offer(db, "a", "b")

    assert await letters(db) == []


async def test_a_record_that_fails_among_good_ones_is_a_dead_letter_each_time_it_is_sent(db):
    await offer(db, "a", "bad", "bad", "b", "bad", may_wait=True)

    assert (await stored(db), await letters(db)) == (["a", "b"], [("bad", "our_error")] * 3)


async def test_a_lone_record_is_blamed_only_after_a_wait_and_a_second_one_is_held(db):
    with pytest.raises(KeyError):
        await offer(db, "bad-1", may_wait=True)
    await offer(db, "bad-1")
    with pytest.raises(KeyError):
        await offer(db, "bad-2", first_offset=1)
    assert await letters(db) == [("bad-1", "our_error")]

    await offer(db, "bad-2", "good", first_offset=1)
    assert await stored(db) == ["good"]


async def test_code_that_fails_on_one_kind_of_record_is_soon_held_and_keeps_the_order(db):
    with pytest.raises(KeyError):
        await offer(db, *(f"{kind}-{n}" for n in range(9) for kind in ("bad", "good")))

    assert len(await letters(db)) == MAX_OWN_ERRORS
    assert await stored(db) == [f"good-{n}" for n in range(MAX_OWN_ERRORS)]


async def test_a_record_that_our_code_failed_on_is_stored_once_the_code_is_mended(db):
    await offer(db, "bad-1", b"{", "bad-discarded", "bad-restored", "good")
    await db.execute("UPDATE dead_letters SET state = 'discarded' WHERE \"offset\" = 2")
    await db.execute(
        "INSERT INTO pending_decisions (event_id, event)"
        " SELECT 'forgotten', json_build_object('letter', json_build_object("
        "'digest', encode(digest, 'hex'))) FROM dead_letters WHERE payment_id = 'bad-restored'"
    )

    await replay_our_errors(db, [failing_on_bad_notes()])
    assert await stored(db) == ["good"]
    await replay_our_errors(db, [notes.SUBSCRIPTION])

    assert await stored(db) == ["bad-1", "good"]
    states = await db.fetch('SELECT state, version FROM dead_letters ORDER BY "offset"')
    assert list(map(tuple, states)) == [("replayed", 2), ("open", 1), ("discarded", 1), ("open", 1)]
