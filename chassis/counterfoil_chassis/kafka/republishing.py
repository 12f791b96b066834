"""Repairs a loss in Kafka: the consumer asks, and the producer publishes its events again."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.kafka.subscription import Repair, Subscription
from counterfoil_chassis.runtime.worker import Worker
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.message import Event
from counterfoil_contracts.recovery import RepublishRequested
from counterfoil_contracts.topics import Topic

WORKER = "republish"
PAGE_SIZE = 500
# Events reach Kafka in the order of their commits, which is not quite that of their times.
OVERLAP = timedelta(minutes=5)

_ASKED = "republish_requested"

# The answer to an earlier request may have been lost too, although newer events were read.
# A producer that went on publishing for a day after a request has answered it.
_STILL_OWED_SINCE = f"""
SELECT (detail ->> 'since')::timestamptz FROM evidence
WHERE subject = $1 AND kind = '{_ASKED}' AND at > $2::timestamptz - interval '1 day'
"""

_ADD = """
INSERT INTO republications (event_id, topic, since)
SELECT event_id, topic, since - $4::interval
FROM unnest($1::text[], $2::text[], $3::timestamptz[]) AS asked (event_id, topic, since)
ON CONFLICT DO NOTHING
"""

_NEXT = """
SELECT event_id, topic, since, until, cursor FROM republications WHERE NOT done
ORDER BY until LIMIT 1
"""

_MOVE = """
UPDATE republications SET cursor = $3::text, done = $3::text IS NULL
WHERE event_id = $1 AND cursor IS NOT DISTINCT FROM $2 AND NOT done RETURNING true
"""


class Wanted(NamedTuple):
    """A page of a period. Without `since`, the period has no start."""

    since: datetime | None
    until: datetime
    cursor: str | None


ReadPage = Callable[[Wanted], Awaitable[tuple[Sequence[Event], str | None]]]
"""Returns the page's events as they were first published, and the next page's cursor, if any."""


def ask_again(topic: Topic, promise: str) -> Repair:
    """A subscription's `repair`. The case about the loss ends with `promise`."""

    async def repair(tx: Transaction, since: datetime | None) -> str:
        now, subject = datetime.now(UTC), f"topic/{topic}"
        request_id = event_id("republish.requested", topic, since, now)
        # An event may carry another party's time. One from the future says nothing.
        if since and since <= now:
            starts = [row[0] for row in await tx.fetch(_STILL_OWED_SINCE, subject, since)]
            since = min([since, *starts]) if all(starts) else None
        else:
            since = None
        tx.record(subject, _ASKED, {"since": since})
        tx.publish(
            RepublishRequested(event_id=request_id, occurred_at=now, lost_topic=topic, since=since)
        )
        return promise

    return repair


@dataclass(frozen=True)
class Republisher:
    """Answers the requests for `topics`. The events go only to Kafka, as no webhook lost any."""

    db: Database
    topics: Mapping[str, ReadPage]

    @property
    def subscription(self) -> Subscription[RepublishRequested]:
        return Subscription(RepublishRequested, self._store)

    @property
    def worker(self) -> Worker:
        return Worker(WORKER, self.step)

    async def _store(self, tx: Transaction, requests: list[RepublishRequested]) -> None:
        ours = [
            (r.event_id, r.lost_topic, r.since) for r in requests if r.lost_topic in self.topics
        ]
        if ours:
            await tx.execute(_ADD, *columns(ours, 3), OVERLAP)
            tx.wake(WORKER)

    async def step(self) -> float | None:
        if not (job := await self.db.fetchrow(_NEXT)):
            return None
        request_id, topic, since, until, cursor = job
        events, next_cursor = await self.topics[topic](Wanted(since, until, cursor))
        async with self.db.transaction() as tx:
            if await tx.fetchval(_MOVE, request_id, cursor, next_cursor):
                for event in events:
                    tx.publish(event)
        return 0
