"""Snapshots stay readable, whichever version stored them."""

import asyncio
import shutil
import zlib

import asyncpg

from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.db.migrate import migrate
from receipt_sender.domain.document import document_number
from receipt_sender.service import SERVICE
from receipt_sender.store.snapshots import SNAPSHOT
from tests.conftest import fresh_database
from tests.receipts.core.replica import ScriptedProvider, confirmed, open_replica, refund

RELEASED = ("0001_receipts.sql", "0002_late_bounces.sql")
KEY = "receipt:public:abc:purchase:v1"
INSERT_AS_RELEASED = """
WITH added AS (
    INSERT INTO receipts (receipt_key, payment_id, order_id, customer_id, message_type, due_at,
                          requested_at, queued_at, created_at, updated_at)
    VALUES ($1, 'pay-1', 'order-1', 'cus-1', 'purchase', now(), now(), now(), now(), now())
)
INSERT INTO snapshots VALUES ($1, $2)
"""


def test_the_dictionary_is_the_one_that_stored_snapshots_name():
    assert zlib.adler32(SNAPSHOT.dictionary) == 0x6928A90C


async def test_a_payment_has_one_small_snapshot_however_many_credit_notes_follow(start):
    replica = await start(mail := ScriptedProvider())
    await replica.pay(1)
    await replica.adjust(refund(1), refund(1, adjustment_id="another"))
    await replica.work()
    [(stored,)] = await replica.db.fetch("SELECT confirmed FROM snapshots")
    assert len(mail.sent) == 3
    assert len(stored) < len(confirmed(1).model_dump_json()) / 3


async def test_a_receipt_that_the_release_queued_is_found_and_sent_whole(postgres, tmp_path):
    for name in RELEASED:
        shutil.copy(SERVICE.migrations / name, tmp_path)
    description = 'Crème \\ "brûlée"'
    with fresh_database(postgres) as url:
        await asyncio.to_thread(migrate, url, SERVICE.name, tmp_path)
        old = await asyncpg.connect(url, server_settings={"search_path": SERVICE.name})
        snapshot = confirmed(1, description=description).model_dump_json(exclude={"receipt_key"})
        await old.execute(INSERT_AS_RELEASED, KEY, snapshot)
        await old.close()
        await asyncio.to_thread(migrate, url, SERVICE.name, SERVICE.migrations)

        mail = ScriptedProvider()
        async with open_database(url, SERVICE.name) as db, open_replica(db, mail) as replica:
            await replica.put("cus-1", email="reader@example.org")
            await replica.work()
            found = await replica.api.post("/v1/search", json={"text": document_number(KEY)})

    [email] = mail.sent
    assert description in email.text
    assert [each["receipt_key"] for each in found.json()["receipts"]] == [KEY]
