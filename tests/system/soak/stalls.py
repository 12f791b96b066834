"""Notes each queue that stands still for a minute, and whether its service was saying so."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from time import monotonic

import httpx
import yaml
from aiokafka import AIOKafkaConsumer, errors
from prometheus_client.parser import text_string_to_metric_families

from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.stack import SERVICES
from tests.support.paths import ROOT
from tests.system.audit.record import Stall
from tests.system.soak.rig import AWAY, database

STALL_S, LOOK_EVERY_S = 60, 2

CONSUMED = {
    Topic.PAYMENTS_SUBMITTED: "verifier",
    Topic.STRIPE_EVENTS: "verifier",
    Topic.PAYMENTS_CONFIRMED: "receipts",
    Topic.EMAIL_EVENTS: "receipts",
}
_RECORDS_READ = "SELECT coalesce(sum(next_offset), 0) FROM {}.positions WHERE topic = $1"

# For each service's queue, whatever is first in it. A queue stands still while that is unchanged.
_HEADS = {
    **{(each, "outbox"): f"SELECT min(id) FROM {each}.outbox" for each in SERVICES},
    # An overdue payment already has a case.
    ("verifier", "checks"): (
        "SELECT min(due_at) FROM verifier.checks WHERE due_at < now() AND NOT overdue"
    ),
    ("verifier", "webhooks"): "SELECT min(due_at) FROM verifier.deliveries WHERE due_at < now()",
    ("receipts", "sends"): "SELECT min(due_at) FROM receipts.receipts WHERE due_at < now()",
}


def _immediate_alerts():
    """The name, gauge and threshold of each alert rule that fires without waiting."""
    [group] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        simple = re.fullmatch(r"[^>]*?(counterfoil_\w+)\)? > (\d+)", rule["expr"])
        if simple and "for" not in rule:
            yield rule["alert"], simple[1], int(simple[2])


async def watch(rig, stalls):
    """Runs until cancelled."""
    first_seen, noted = {}, set()
    while True:
        with suppress(*AWAY):
            for head in (await _heads(rig)).items():
                waited_s = monotonic() - first_seen.setdefault(head, monotonic())
                if head[1] is not None and waited_s > STALL_S and head not in noted:
                    service, queue = head[0]
                    signals = await _signals(rig, service)
                    # If it moved while we were asking, there was nothing left to report.
                    if signals or (await _heads(rig)).get(head[0], head[1]) == head[1]:
                        stalls.append(Stall(f"{service} {queue}", signals))
                    noted.add(head)
        await asyncio.sleep(LOOK_EVERY_S)


async def _heads(rig):
    lengths = await _topic_lengths(rig)
    async with database(rig) as db:
        heads = {queue: await db.fetchval(query) for queue, query in _HEADS.items()}
        for topic, length in lengths.items():
            read = await db.fetchval(_RECORDS_READ.format(CONSUMED[topic]), topic)
            heads[CONSUMED[topic], topic] = read if read < length else None
    return heads


async def _topic_lengths(rig):
    """Empty while Kafka cannot say."""
    topics, lengths = {rig.client.topic(topic): topic for topic in CONSUMED}, Counter()
    consumer = AIOKafkaConsumer(*topics, bootstrap_servers=rig.stack.endpoints["kafka"])
    try:
        with suppress(errors.KafkaError, TimeoutError):
            async with asyncio.timeout(5):
                await consumer.start()
                for partition, end in (await consumer.end_offsets(consumer.assignment())).items():
                    lengths[topics[partition.topic]] += end
    finally:
        await close_consumer(consumer)
    return lengths


async def _signals(rig, service):
    """The failing health checks and firing alerts of the service's replicas."""
    signals, answered = set(), False
    token = {"Authorization": f"Bearer {rig.stack.endpoints['tokens']['monitor']}"}
    for replica in rig.stack.replicas[service]:
        with suppress(httpx.RequestError):
            for path in ("/healthz", "/readyz", "/metrics"):
                reply = await rig.client.http.get(replica.url + path, headers=token, timeout=10)
                answered = True
                if not reply.is_success:
                    signals.add(path)
            families = text_string_to_metric_families(reply.text if reply.is_success else "")
            samples = [sample for family in families for sample in family.samples]
            for alert, gauge, threshold in _immediate_alerts():
                if any(each.name == gauge and each.value > threshold for each in samples):
                    signals.add(alert)
    return tuple(sorted(signals)) if answered else ("no replica answers",)
