"""The smallest service that the chassis can run: it stores each note and announces it once."""

import asyncio
import os
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.runtime.service import Parts, Service, run
from counterfoil_chassis.runtime.settings import ServiceSettings
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.message import Event, Message
from counterfoil_contracts.topics import Topic

OPERATOR, SUPPORT, CHECKOUT = "operator-secret-0001", "support-secret-0001", "checkout-secret-0001"
TOKENS = f"on-call:operator:{OPERATOR}, desk:support:{SUPPORT}, shop:checkout:{CHECKOUT}"
MIGRATIONS = [
    "0000_chassis",
    "0001_chassis_operators",
    "0002_chassis_topics",
    "0003_chassis_erasure",
    "0004_chassis_refresh_tokens",
    "0005_chassis_recovery",
    "0006_chassis_evidence_index",
    "0001_notes",
]


class Note(Message):
    topic = Topic.PAYMENTS_SUBMITTED
    type: Literal["note"] = "note"
    payment_id: str
    order_id: str = "order"
    size: int = 0


class Noted(Event):
    topic = Topic.PAYMENTS_STATUS
    type: Literal["noted"] = "noted"
    payment_id: str
    order_id: str
    padding: str = ""

    @property
    def key(self):
        return self.order_id


def note(payment_id, **fields):
    return Note(payment_id=payment_id, **fields).model_dump_json().encode()


def noted(payment_id, order_id, **fields):
    return Noted(
        event_id=event_id("noted", payment_id),
        occurred_at=datetime.now(UTC),
        payment_id=payment_id,
        order_id=order_id,
        **fields,
    )


async def store(tx, notes):
    rows = await tx.fetch(
        "INSERT INTO notes SELECT * FROM unnest($1::text[], $2::int[])"
        " ON CONFLICT DO NOTHING RETURNING id",
        [n.payment_id for n in notes],
        [n.size for n in notes],
    )
    if os.environ.get("NOTES_HANG"):
        print("storing", flush=True)
        await asyncio.Event().wait()
    orders = {n.payment_id: n.order_id for n in notes}
    for (payment_id,) in rows:
        tx.record(payment_id, "noted", {}, payment_id=payment_id)
        tx.publish(noted(payment_id, orders[payment_id]))


SUBSCRIPTION = Subscription(Note, store)


@asynccontextmanager
async def wire(settings, db):
    yield Parts(subscriptions=[SUBSCRIPTION])


SERVICE = Service("notes", ServiceSettings, Path(__file__).with_name("migrations"), wire)

if __name__ == "__main__":
    run(SERVICE)
