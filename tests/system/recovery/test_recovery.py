"""The procedures of docs/how-to/backup.md, carried out on real processes."""

import asyncio
import signal
import subprocess
from collections import defaultdict
from functools import partial

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox import postgres as databases
from counterfoil_sandbox import programs
from counterfoil_sandbox.client import eventually
from counterfoil_sandbox.replica import COMMAND, environment
from counterfoil_sandbox.stack import SERVICES
from tests.system.audit.auditor import audit
from tests.system.audit.receipts import emails_by_payment
from tests.system.audit.record import CONFIRMED, RECEIPTS, RESOLVED
from tests.system.soak import fates, faults, inspection
from tests.system.soak.orders import Order
from tests.system.soak.rig import open_rig
from tests.system.soak.run import Load
from tests.system.soak.shop import Shop

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# A restored database makes its events again, at another time and perhaps under another version.
# A send that the lost one may have made is unknown, although no fault interrupted it.
RESTATED = {"changed_repeats", "uncommitted_messages", "needless_unknowns"}
EVERYDAY = [*fates.WEIGHTS]


class Site:
    def __init__(self, rig):
        self.rig, self.stack = rig, rig.stack
        self.shop = Shop(rig, seed=1)
        self.load = Load(self.shop, seed=1, regulars=20)
        self.url = rig.stack.endpoints["postgres"]

    def order(self, number, *, by_http):
        order = Order(self.shop, 1, 10_000 + number, 20)
        order.by_http, order.wants_receipt = by_http, True
        return order

    async def trade(self, stories):
        self.load.start(stories)
        return await self.rest()

    async def rest(self):
        await self.shop.finish()
        record, violations = await inspection.audit_at_rest(self.shop, within_s=120)
        assert (violations, self.shop.failures) == ([], [])
        return record

    async def each_replica(self, action, **settings):
        for replica in self.stack.every_replica:
            replica.settings |= settings
        await asyncio.gather(
            *(asyncio.to_thread(getattr(replica, action)) for replica in self.stack.every_replica)
        )

    async def when_idle(self, *command):
        """A killed replica stays in its group for a while, and the command refuses until then."""
        done = await eventually(
            lambda: asyncio.to_thread(self.stack.command, *command),
            lambda result: "is in use" not in result.stderr,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kill_restore_at(self, words):
        """Kills the command as soon as it prints these words. Says whether it was still running."""
        settings = environment(self.stack.settings) | {"PYTHONUNBUFFERED": "1"}
        command = [*COMMAND, "restore", "--yes"]
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
            any(words in line for line in process.stdout)
            process.kill()
        return process.returncode == -signal.SIGKILL

    async def open_cases(self):
        async with inspection.database(self.rig) as db:
            query = "SELECT kind, subject FROM {}.cases WHERE closed_at IS NULL"
            return {tuple(row) for name in SERVICES for row in await db.fetch(query.format(name))}

    async def lag(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.stack.endpoints["kafka"])
        await admin.start()
        try:
            lag = 0
            for topic, service in faults.CONSUMED.items():
                group = f"{self.stack.endpoints['topic_prefix']}counterfoil.{service}.{topic}"
                done = await admin.list_consumer_group_offsets(group)
                for record in await inspection.records_on(self.rig, topic):
                    at = done.get(TopicPartition(record.topic, record.partition))
                    lag += at is None or at.offset <= record.offset
            return lag
        finally:
            await admin.close()

    async def caught_up(self):
        await eventually(self.lag, lambda lag: lag == 0, every_s=0.5, what="the consumers")

    async def state(self, payment_id):
        return (await self.rig.client.payment(payment_id) or {}).get("state")

    async def reaches(self, payment_id, state):
        await eventually(lambda: self.state(payment_id), state.__eq__, what=payment_id)

    def back_up(self):
        dump = self.stack.directory / "counterfoil.dump"
        run("pg_dump", "--format=custom", f"--file={dump}", self.url)
        return dump

    def restore(self, dump):
        server, _, name = self.url.rpartition("/")
        databases.drop_database(f"{server}/postgres", name)
        databases.create_database(f"{server}/postgres", name)
        databases.create_roles(self.url, {})
        options = ("--clean", "--if-exists", "--single-transaction", f"--dbname={self.url}")
        run("pg_restore", *options, dump)

    async def contents(self):
        """A digest of every table and sequence."""
        async with inspection.database(self.rig) as db:
            names = await db.fetch(
                "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = ANY($1)",
                SERVICES,
            )
            digest = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} t"
            found = {name: tuple(await db.fetchrow(digest.format(name))) for (name,) in names}
            sequences = "SELECT schemaname || '.' || sequencename, last_value FROM pg_sequences"
            return found | dict(map(tuple, await db.fetch(sequences)))


def run(program, *arguments):
    subprocess.run([programs.postgres_bin() / program, *arguments], check=True)


@pytest.fixture
async def site(tmp_path, kafka, postgres):
    async with open_rig(tmp_path, patience_s=10, kafka=kafka, postgres=postgres) as rig:
        site = Site(rig)
        await site.load.open()
        yield site
        await site.shop.close()


async def test_replaying_every_topic_changes_nothing_and_sends_nothing(site):
    await faults.Saboteur(site.shop, 1).strike(0, faults.poison)
    await site.trade([*fates.WEIGHTS] * 4)
    await site.caught_up()
    refused = await asyncio.to_thread(site.stack.command, "rewind")
    assert (refused.returncode, await site.lag()) == (2, 0)
    assert "Stop every replica" in refused.stderr
    astray = await asyncio.to_thread(site.stack.command, "rewind", TOPIC_PREFIX="misspelt.")
    assert (astray.returncode, astray.stderr[:19]) == (2, "Nothing was rewound")
    before, submissions = await site.rest(), await posts(site)

    await site.each_replica("stop")
    assert "has yet to make again: 0" in await site.when_idle("rewind")
    assert await site.lag() > len(before.asked)
    await site.each_replica("start")
    await site.caught_up()

    after = await site.rest()
    for name in ("payments", "receipts", "attempts", "dead_letters", "receipt_evidence"):
        assert getattr(after.tables, name) == getattr(before.tables, name), name
    assert {name: sorted(values) for name, values in after.topics.items()} == {
        name: sorted(values) for name, values in before.topics.items()
    }
    assert (after.world.emails, after.fulfilments) == (before.world.emails, before.fulfilments)
    assert await posts(site) == submissions


async def posts(site):
    """How many payments we have submitted to either provider."""
    counts = [await site.shop.control(p, "requests", method="GET") for p in ("horizon", "stripe")]
    return sum(n for c in counts for route, n in c["by_route"].items() if route.startswith("POST"))


async def test_a_dump_restores_whole_and_the_services_carry_on(site):
    await site.trade(fates.WEIGHTS)
    await site.each_replica("stop")
    contents, dump = await site.contents(), site.back_up()
    site.restore(dump)
    assert await site.contents() == contents
    assert contents["verifier.payments"][0] == len(site.shop.asked)
    migrated = await asyncio.to_thread(site.stack.command, "migrate")
    assert migrated.stdout.count("up to date") == len(SERVICES) + 1

    await site.each_replica("start")
    await site.trade([fates.we_submit, fates.is_paid_by_card] * 5)


async def test_an_older_backup_loses_no_payment_and_mails_nobody_twice(site):
    shop = site.shop
    site.load.start(EVERYDAY * 2)
    await eventually(lambda: asyncio.sleep(0, len(site.rig.emails) > 10), what="some emails")
    dump = await asyncio.to_thread(site.back_up)
    await site.rest()

    # All of this will be forgotten.
    posted, contested, repaid, accepted, withdrawn = (site.order(n, by_http=True) for n in range(5))
    await fates.lands_after_we_are_told(posted)
    await posted.revise()
    # An operator stops a held card, which would otherwise be charged once the first has failed.
    first = await withdrawn.intent(payment_method=None)
    await withdrawn.tell_card(first, "definitively_failed", attempt="0")
    await withdrawn.tell_card(await withdrawn.intent(), "closed", submit=True)
    await withdrawn.decide("close", once="confirmation_pending")
    await withdrawn.act_on(first, "cancel")
    envelope = await contested.sign()
    await contested.tell(envelope, "confirmed")
    await shop.land(envelope)
    await site.reaches(contested.payment_id(), "confirmed")
    await contested.tell(envelope, "needs_review", attempt="0", order="-other")
    await fates.is_paid_by_card(repaid)
    await site.reaches(repaid.payment_id(), "confirmed")
    await repaid.tell(await repaid.sign(), "closed", attempt="b", submit=True)
    intent = await accepted.intent(amount=accepted.price_minor - 1, confirm=True)
    await accepted.tell_card(intent, "confirmed")
    await accepted.decide("accept", once="needs_review", tx_hash=intent)
    lost = await site.trade(EVERYDAY * 2)

    # The loss comes in mid-trade, with receipts on the wire.
    site.load.start([fates.is_paid_by_card] * 150)
    mailed = len(site.rig.emails)
    await eventually(lambda: asyncio.sleep(0, len(site.rig.emails) > mailed + 20), every_s=0.01)
    await asyncio.to_thread(site.stack.replicas["receipts"][0].kill)
    await eventually(lambda: all_acknowledged_are_in_kafka(site), what="the relay")
    await site.each_replica("kill")
    cases_before = await site.open_cases()

    await asyncio.to_thread(site.restore, dump)
    assert posted.payment_id() not in (await inspection.tables_now(site.rig)).payments
    # The command dies before it has read anything back, then with one topic rewound.
    for words in ("4/4", "messages to read again"):
        await eventually(partial(asyncio.to_thread, site.kill_restore_at, words), what=words)
    assert "start the services" in (await site.when_idle("restore", "--yes")).lower()
    async with inspection.database(site.rig) as db:
        query = "SELECT payment_id FROM verifier.claims WHERE tx_hash = $1"
        assert await db.fetchval(query, envelope.hash) == contested.payment_id()
        query = "SELECT fulfilled_by FROM verifier.orders WHERE order_id = $1"
        assert await db.fetchval(query, f"order-{repaid.number}") == repaid.payment_id()
    await site.each_replica("start")
    await site.caught_up()
    await site.reaches(accepted.payment_id(), "confirmed")
    await site.reaches(withdrawn.payment_id("0"), "definitively_failed")
    await site.reaches(withdrawn.payment_id(), "closed")
    await site.reaches(posted.payment_id(), "confirmed")
    site.load.start([fates.we_submit] * 10)

    await shop.finish()
    await eventually(lambda: inspection.unfinished(shop), lambda left: not left, every_s=1)
    await site.caught_up()

    async def violations():
        # A send that the lost database never announced is unknown, and no report can find it.
        announced = {event["attempt_id"] for event in await site.rig.client.events(RECEIPTS)}
        shop.reports = [report for report in shop.reports if report.attempt_id in announced]
        return [v for v in audit(await inspection.gather(shop)) if v.kind not in RESTATED]

    await eventually(violations, lambda found: not found, every_s=2, timeout_s=30)
    record = await inspection.gather(shop)
    assert len(emails_by_payment(record)[posted.payment_id()]) == 1
    told = {(e["event_id"], e["tx_hash"], e["fulfils_order"]) for e in record.events(CONFIRMED)}
    assert len(told) == len({event_id for event_id, *_ in told}) > len(lost.asked) / 2
    answers = [e for e in record.events(RESOLVED) if e["paid_by"] == posted.payment_id()]
    assert len({event["occurred_at"] for event in answers}) == 2
    versions = defaultdict(list)
    for status in await site.rig.client.events(Topic.PAYMENTS_STATUS):
        versions[status["payment_id"]].append((status["occurred_at"], status["state_version"]))
    for payment_id, told in versions.items():
        assert sorted(told) == sorted(told, key=lambda each: each[::-1]), payment_id
    assert shop.failures == []
    # A send that may have gone out unannounced is the only new case that a restore may leave.
    new_cases = await site.open_cases() - cases_before
    assert {case for case in new_cases if case[0] != "unknown_send"} == set()


async def all_acknowledged_are_in_kafka(site):
    """What is still in the outbox when a database is lost is the checkout's to send again."""
    keys = {
        record.key for record in await inspection.records_on(site.rig, Topic.PAYMENTS_SUBMITTED)
    }
    return all(asked.order_id.encode() in keys for asked in site.shop.asked.values())
