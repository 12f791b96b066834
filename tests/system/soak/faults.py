"""What goes wrong during a soak, and how many of each in two hundred."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from email.utils import parsedate_to_datetime
from random import Random
from time import monotonic, time

import httpx
from aiokafka import AIOKafkaConsumer, errors

from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.process import HOST
from counterfoil_sandbox.simulators.stellar import keypair
from counterfoil_sandbox.stack import SERVICES
from tests.system.soak.rig import AWAY, SKEWED, database
from tests.system.soak.shop import tries
from tests.system.soak.stalls import CONSUMED, STALL_S

POISON_KEY = "poison"
WEIGHTS = {}

_CLOCK = """
CREATE OR REPLACE FUNCTION {}.clock() RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT statement_timestamp() + interval '{} seconds' $$;
"""
_SEED = keypair("careless").secret
_PRIVATE = [
    {"type": "payment.submitted", "version": 1, "payment_id": "bad", "order_id": "bad"} | fields
    for fields in (
        {"description": _SEED},
        {"customer_id": "ada@buyers.example"},
        {"order_id": "ada@buyers.example"},
        {"stellar": {"ada@buyers.example": 1}},
        {"stripe": {"payment_intent_id": "sk_live_" + "x" * 24}},
        {"payment_id": "nul\0"},
        {"order_id": "\ud800"},
        {"version": 10**30},
    )
]
_POISON = [None, b"", b"\xff\xfe\0", b"[" * 100_000, *(json.dumps(m).encode() for m in _PRIVATE)]


def fault(count):
    def register(strike):
        WEIGHTS[strike] = count
        return strike

    return register


def deal(count, rng):
    """At least one of each kind, if there is room, and the rest in proportion."""
    places = [((n + 0.5) / w if n else 0, s) for s, w in WEIGHTS.items() for n in range(count)]
    places.sort(key=lambda place: place[0])
    deck = [strike for _, strike in places[:count]]
    rng.shuffle(deck)
    return deck


class Saboteur:
    def __init__(self, shop, seed):
        self.shop, self.rig, self.stack = shop, shop.rig, shop.rig.stack
        self.log = []
        self.struck = Counter()
        self._seed = seed
        self._began = monotonic()
        self._turns = defaultdict(asyncio.Lock)

    async def strike(self, number, strike):
        at_s = monotonic() - self._began
        target = await strike(self, Random(f"{self._seed} fault {number}"))
        self.struck[strike.__name__] += 1
        until_s = monotonic() - self._began
        self.log.append(f"{at_s:6.1f} to {until_s:6.1f} s  {strike.__name__} {target or ''}")

    @asynccontextmanager
    async def replica(self, rng, numbers=(0, 1), services=SERVICES):
        """One that is not suffering already, if there is one."""
        replicas = [self.stack.replicas[service][n] for service in services for n in numbers]
        rng.shuffle(replicas)
        replica = min(replicas, key=lambda each: self._turns[each.name].locked())
        async with self._turns[replica.name]:
            if not replica.pid:
                raise replica.failure("died of its own accord")
            yield replica

    def alone_with(self, server):
        """A lock, so that Kafka, PostgreSQL or Horizon suffers one fault at a time."""
        return self._turns[server]

    def witnessed(self, target):
        """Lets the mail side note the sends that a fault of this process can interrupt."""
        senders = self.stack.replicas["receipts"]
        witnesses = ExitStack()
        for sender in senders:
            if target in (sender, self.rig.postgres.primary):
                witnesses.enter_context(self.rig.relay_of(sender).witnessing_a_fault())
        return witnesses

    async def crash(self, target, down_s):
        with self.witnessed(target):
            await asyncio.to_thread(target.kill)
        await asyncio.sleep(down_s)
        await asyncio.to_thread(target.start)
        return target.name

    async def freeze(self, target, seconds):
        with self.witnessed(target):
            target.pause()
            try:
                await asyncio.sleep(seconds)
            finally:
                target.resume()
        return target.name

    async def spoil(self, rng, methods=("GET", "POST"), **how):
        provider, method = rng.choice(("horizon", "stripe")), rng.choice(methods)
        script = {"method": method, "times": None, "probability": rng.choice((0.2, 0.7, 1)), **how}
        async with self._turns[f"{provider} script"]:
            await self.shop.control(provider, "faults", {"faults": [script]})
            await asyncio.sleep(rng.uniform(0.5, 3))
            await self.shop.control(provider, "faults", method="DELETE")
        return f"{provider} {method}"

    def mend(self):
        for party in (*self.rig.relays, self.rig.fulfilment):
            party.mishaps.clear()


@fault(35)
async def kill_service(saboteur, rng):
    async with saboteur.replica(rng) as replica:
        return await saboteur.crash(replica, rng.uniform(0, 3))


@fault(16)
async def pause_service(saboteur, rng):
    # The longest outlasts every lease: the group's, a send's, a transaction's and a check's.
    async with saboteur.replica(rng) as replica:
        return await saboteur.freeze(replica, rng.choice((2, 8, 17, 35)))


@fault(6)
async def restart_service(saboteur, rng):
    async with saboteur.replica(rng) as replica:
        await asyncio.to_thread(replica.stop)
        await asyncio.to_thread(replica.start)
        return replica.name


@fault(10)
async def rebalance(saboteur, rng):
    """Another member joins a group, takes messages, and leaves without committing."""
    topic, service = rng.choice(list(CONSUMED.items()))
    endpoints = saboteur.stack.endpoints
    async with saboteur.alone_with("kafka"):
        member = AIOKafkaConsumer(
            endpoints["topic_prefix"] + topic,
            bootstrap_servers=endpoints["kafka"],
            group_id=f"{endpoints['topic_prefix']}counterfoil.{service}.{topic}",
            enable_auto_commit=False,
            session_timeout_ms=6000,
            heartbeat_interval_ms=1000,
        )
        with suppress(errors.KafkaError, TimeoutError):
            async with asyncio.timeout(15):
                await member.start()
                await member.getmany(timeout_ms=1000)
        await close_consumer(member)
    return topic


@fault(3)
async def kill_kafka(saboteur, rng):
    async with saboteur.alone_with("kafka"):
        return await saboteur.crash(rng.choice(saboteur.rig.brokers), rng.uniform(0, 3))


@fault(2)
async def pause_kafka(saboteur, rng):
    async with saboteur.alone_with("kafka"):
        return await saboteur.freeze(rng.choice(saboteur.rig.brokers), rng.uniform(3, 12))


@fault(3)
async def kill_postgres(saboteur, rng):
    async with saboteur.alone_with("postgres"):
        await saboteur.crash(saboteur.rig.postgres.primary, rng.uniform(0, 3))


@fault(2)
async def promote_the_standby(saboteur, rng):
    pair = saboteur.rig.postgres
    async with saboteur.alone_with("postgres"):
        with saboteur.witnessed(pair.primary):
            await asyncio.to_thread(pair.fail_over)
        await asyncio.to_thread(pair.rebuild_standby)


@fault(2)
async def pause_postgres(saboteur, rng):
    async with saboteur.alone_with("postgres"):
        await saboteur.freeze(saboteur.rig.postgres.primary, rng.uniform(3, 12))


@fault(10)
async def cut_database_connections(saboteur, rng):
    async with saboteur.replica(rng, [1]) as replica:
        with saboteur.witnessed(replica):
            for cable in replica.cables:
                cable.cut()
        await asyncio.sleep(rng.choice((0, 0, 1, 4)))
        for cable in replica.cables:
            cable.mend()
        return replica.name


@fault(5)
async def lose_a_database_connection(saboteur, rng):
    """It goes silent in mid-use and stays open, for longer than any of our timeouts."""
    async with saboteur.replica(rng, [1]) as replica:
        with saboteur.witnessed(replica):
            for cable in replica.cables:
                cable.lose_a_connection_after(rng.randrange(20_000))
            await asyncio.sleep(30)
        for cable in replica.cables:
            cable.reset_lost_connections()
        return replica.name


@fault(1)
async def stall_a_relay(saboteur, rng):
    """Holds the lock on ingest's outbox for long enough that something must report it."""
    until = monotonic() + STALL_S + 15
    while monotonic() < until:
        with suppress(*AWAY):
            async with database(saboteur.rig) as db:
                await db.execute("SELECT pg_advisory_lock('ingest.outbox'::regclass::bigint)")
                while monotonic() < until:
                    await db.execute("SELECT pg_sleep(0.2)")
        await asyncio.sleep(0.05)


@fault(3)
async def slow_clients(saboteur, rng):
    """Hundreds of requests with no token that never end. The server must drop them all."""
    head = b"POST /v1/webhooks/stripe HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000\r\n\r\n"

    async def client(port, sent):
        with suppress(ConnectionError):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                writer.write(sent)
                await reader.read()

    async with saboteur.replica(rng) as replica, asyncio.timeout(90):
        requests = rng.choices((b"", head[:-2], head + bytes(500_000)), k=300)
        await asyncio.gather(*(client(replica.port, sent) for sent in requests))
        return replica.name


@fault(6)
async def cut_mail_connections(saboteur, rng):
    rng.choice(saboteur.rig.relays).cut()


@fault(8)
async def skew_clock(saboteur, rng):
    ahead_s = rng.choice((-86_400, -7200, -400, 400, 7200, 86_400))
    async with saboteur.replica(rng, [1], SKEWED) as replica:
        replica.set_clock(ahead_s)
        async for _ in tries(f"skewing {replica.name}", every_s=0.5):
            with suppress(httpx.RequestError):
                reply = await saboteur.rig.client.http.get(f"{replica.url}/healthz")
                its_time = parsedate_to_datetime(reply.headers["Date"]).timestamp()
                if abs(its_time - time() - ahead_s) < 100:
                    break
        await asyncio.sleep(rng.uniform(5, 15))
        replica.set_clock(0)
        return f"{replica.name} {ahead_s:+d} s"


@fault(4)
async def step_database_clock(saboteur, rng):
    """As after a failover to a server whose clock differs. A step forward ends leases early."""
    ahead_s = rng.choice((-20, 45))
    async with saboteur.alone_with("postgres"):
        began_at = time()
        for offset_s, stay_s in ((ahead_s, rng.uniform(3, 8)), (0, 0)):
            with saboteur.witnessed(saboteur.rig.postgres.primary):
                async with database(saboteur.rig) as db:
                    await db.execute("".join(_CLOCK.format(s, offset_s) for s in SERVICES))
            await asyncio.sleep(stay_s)
        saboteur.rig.clock_steps.append((began_at, time(), ahead_s))
    return f"{ahead_s:+d} s"


@fault(12)
async def provider_429(saboteur, rng):
    return await saboteur.spoil(rng, status=429, retry_after=rng.choice((None, 1, 2)))


@fault(12)
async def provider_5xx(saboteur, rng):
    kind, status = rng.choice(("status", "proxy_error", "empty_504")), rng.choice((500, 502, 503))
    return await saboteur.spoil(rng, kind=kind, status=status, handled=rng.random() < 0.5)


@fault(12)
async def provider_loses_replies(saboteur, rng):
    return await saboteur.spoil(rng, ("POST", "POST", "GET"), kind="lose_reply")


@fault(6)
async def stale_horizon(saboteur, rng):
    """A balancer sends every other request to a node that is behind."""
    async with saboteur.alone_with("horizon"):
        nodes = [{}, {"lag_ledgers": rng.randint(2, 30)}]
        await saboteur.shop.control("horizon", "settings", {"nodes": nodes})
        await asyncio.sleep(rng.uniform(3, 10))
        await saboteur.shop.control("horizon", "settings", {"nodes": [{}]})


@fault(12)
async def mail_loses_replies(saboteur, rng):
    rng.choice(saboteur.rig.relays).mishaps += rng.choices(("lose_reply", "drop"), k=3)


@fault(6)
async def mail_defers(saboteur, rng):
    reply = rng.choice(("451 4.3.0 Try again", "421 4.7.0 Too fast"))
    rng.choice(saboteur.rig.relays).mishaps += [reply] * 3


@fault(6)
async def fulfilment_fails(saboteur, rng):
    """It ends by time too, because a failing endpoint is only probed, and gets few requests."""
    mishaps = saboteur.rig.fulfilment.mishaps
    mishaps += rng.choices((429, 500, 503, "lose_reply"), k=60)
    await asyncio.sleep(rng.uniform(2, 20))
    mishaps.clear()


@fault(8)
async def webhook_storm(saboteur, rng):
    """Old bounces come again, out of order, while Stripe sends ten copies of each event."""
    shop, ingest = saboteur.shop, rng.choice(saboteur.stack.replicas["ingest"])
    await shop.rig.point_stripe_at(ingest, copies=10)
    for returned in rng.choices(shop.returned_mail, k=150) if shop.returned_mail else ():
        shop.start(shop.return_mail(returned))
    await asyncio.sleep(2)
    await shop.rig.point_stripe_at(ingest)


@fault(10)
async def poison(saboteur, rng):
    shop, topic = saboteur.shop, rng.choice([Topic.PAYMENTS_SUBMITTED] * 3 + list(CONSUMED))
    await asyncio.gather(*(shop.publish(topic, f"{POISON_KEY}{rng.random()}", v) for v in _POISON))
    for value in filter(None, _POISON):
        status, _ = await shop.request(
            "POST", "verifier", "/v1/payments", role="checkout", content=value
        )
        assert status >= 400, f"{value[:200]} was accepted"
    return topic
