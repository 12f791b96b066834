"""Keeps one client's place in its topic in step with our own record of positions."""

import time
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.kafka import positions
from counterfoil_chassis.kafka.aiokafka_internals import client_of, committed_offsets
from counterfoil_chassis.kafka.protocol import describe_topic
from counterfoil_chassis.kafka.subscription import Subscription

CHECK_EVERY_S = 5.0


class TopicRecreated(errors.KafkaError):  # type: ignore[misc]
    """The client's positions belong to a topic that has been deleted."""


class Progress(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, db: Database, subscription: Subscription[Any], name: str) -> None:
        self._db = db
        self._subscription = subscription
        self._topic = subscription.model.topic
        self._name = name
        self._check_at = 0.0
        self.topic_id = ""
        self.rebalanced = True
        """While this is set, the client's positions mean nothing, and its records are dropped."""
        self.stored: dict[TopicPartition, int] = {}
        """Each partition's next offset, once the batch in hand has been stored."""

    def on_partitions_revoked(self, revoked: object) -> None:
        self.rebalanced = True

    def on_partitions_assigned(self, assigned: object) -> None:
        self.rebalanced = True

    async def before_poll(self, consumer: AIOKafkaConsumer) -> None:
        """Call this only when every record that the client has handed out is stored."""
        try:
            if self.rebalanced:
                self.rebalanced = False
                await self._resume(consumer)
            else:
                await self._keep_up(consumer)
        except (errors.IllegalStateError, errors.CommitFailedError):
            # The partitions were taken away meanwhile.
            self.rebalanced = True

    def commit_of(self, offsets: dict[TopicPartition, int]) -> dict[TopicPartition, Any]:
        """Marks the offsets as ours, to tell them from those of a rewind or of version 0.1."""
        return {tp: OffsetAndMetadata(offset, self._mark) for tp, offset in offsets.items()}

    @property
    def _mark(self) -> str:
        return f"stored {self.topic_id}"

    async def _keep_up(self, consumer: AIOKafkaConsumer) -> None:
        # The client also moves past transaction markers and aborted records, which have offsets.
        reached = {tp: await consumer.position(tp) for tp in self.stored}
        if self.rebalanced or (reached == self.stored and time.monotonic() < self._check_at):
            return
        # We write even if nothing moved, so that an idle replica notices that it is cut off.
        offsets = {tp.partition: (offset, None) for tp, offset in reached.items()}
        await positions.advance(self._db, self._topic, self.topic_id, offsets)
        self.stored = reached
        await self.check_topic(consumer)

    async def check_topic(self, consumer: AIOKafkaConsumer, *, now: bool = False) -> None:
        """Raises if the topic is gone or is a new one, or if one of our partitions is offline."""
        if not now and time.monotonic() < self._check_at:
            return
        facts = await describe_topic(client_of(consumer), self._name)
        if self.topic_id not in ("", facts.topic_id):
            raise TopicRecreated(self._name)
        if offline := {tp.partition for tp in consumer.assignment()} & {*facts.leaderless}:
            raise errors.LeaderNotAvailableError(f"{self._name} partitions {sorted(offline)}")
        self.topic_id, self._check_at = facts.topic_id, time.monotonic() + CHECK_EVERY_S

    async def _resume(self, consumer: AIOKafkaConsumer) -> None:
        self.stored = {}
        assigned = sorted(consumer.assignment())
        await self.check_topic(consumer, now=True)
        if not assigned:
            return
        # These three only grow, and each is at most the next. Reading them in this order keeps
        # that true even if the partitions' last owner is still finishing a batch.
        commits = await committed_offsets(consumer, assigned)
        saved = await positions.read_positions(self._db, self._topic)
        ends = await consumer.end_offsets(assigned)
        starts = await consumer.beginning_offsets(assigned)
        plans = {}
        for tp in assigned:
            offset, mark = commits.get(tp, (None, None))
            log = positions.Log(self.topic_id, starts[tp], ends[tp], offset, mark == self._mark)
            plans[tp] = positions.resume(saved.get(tp.partition), log)
        # A commit that was left ahead of our new record would look like a restored database.
        if back := {tp: p.read_from for tp, p in plans.items() if any(not x.end for x in p.losses)}:
            await consumer.commit(self.commit_of(back))
        # A partition that we have never read owes us nothing that was deleted before we came.
        new = {tp for tp in assigned if tp.partition not in saved and tp not in commits}
        up_to_date = {tp: p.record == ends[tp] or tp in new for tp, p in plans.items()}
        await self._record(plans, saved, up_to_date, new)
        for tp, plan in plans.items():
            consumer.seek(tp, plan.read_from)
        self.stored = {tp: plan.read_from for tp, plan in plans.items()}

    async def _record(
        self,
        plans: dict[TopicPartition, positions.Resumption],
        saved: dict[int, positions.Position],
        up_to_date: dict[TopicPartition, bool],
        new: set[TopicPartition],
    ) -> None:
        changed = [
            (tp.partition, plan.record, up_to_date[tp] and not (plan.losses and tp not in new))
            for tp, plan in plans.items()
            if saved.get(tp.partition, ())[:2] != (self.topic_id, plan.record)
        ]
        if not changed:
            return
        losses = [(tp.partition, loss) for tp, plan in plans.items() for loss in plan.losses]
        owed = [
            saved[tp.partition].last_event_at if tp.partition in saved else None
            for tp, plan in plans.items()
            if tp not in new and any(loss.cause != "forgotten" for loss in plan.losses)
        ]
        async with self._db.transaction() as tx:
            await positions.set_positions(tx, self._topic, self.topic_id, changed)
            repair = ""
            if owed and self._subscription.repair:
                since = min(filter(None, owed)) if all(owed) else None
                repair = await self._subscription.repair(tx, since)
            positions.open_cases(tx, self._topic, self.topic_id, losses, repair)
