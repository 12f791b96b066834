"""The replicas of each service, their providers and their broker."""

import asyncio
import base64
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from random import Random
from types import SimpleNamespace
from unittest import mock

import asyncpg
from aiohttp import web

import event_ingest.service as ingest
import payment_verifier.service as verifier
import receipt_sender.service as receipts
from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.http import client as remote
from counterfoil_chassis.kafka import consumer, relay
from counterfoil_sandbox.simulators.faults import Faults
from counterfoil_sandbox.simulators.mail import SIMULATORS, samples
from counterfoil_sandbox.simulators.server import serve
from counterfoil_sandbox.simulators.stellar import Node, stellar_simulator
from counterfoil_sandbox.simulators.stripe import SECRET_KEY, WEBHOOK_SECRET, StripeSimulator
from payment_verifier.rails.stellar import wiring as stellar_wiring
from payment_verifier.rails.stellar.sources import endpoint as link
from payment_verifier.rails.stripe.sources import client as stripe_client
from payment_verifier.rails.stripe.sources import health as stripe_health
from receipt_sender.domain import receipt
from receipt_sender.providers import aws_signer
from receipt_sender.providers.settings import MailSettings
from receipt_sender.rendering.renderer import Renderer
from receipt_sender.store import send_writer
from receipt_sender.workers import restore, sender
from tests.system.explore import process
from tests.system.explore.broker import Broker
from tests.system.explore.process import Process, Session
from tests.system.explore.scheduler import Scheduler
from tests.verifier.core.rig import NOWHERE

SERVICES = (verifier.SERVICE, receipts.SERVICE, ingest.SERVICE)
TOKEN, ADDRESS_KEY = "marked-operator-token", "marked-address-key-0001"
DSN_SECRET = "marked-secret-of-the-bounce-pipe"
SENDER = "Shop <receipts@shop.example>"
SIGNING_SECRET = "whsec_" + base64.b64encode(b"marked-fulfilment-signing-key").decode()


class Shop:
    """Takes both of our webhooks."""

    def __init__(self):
        self.bodies, self.faults, self.app = {"fulfil": []}, Faults(), web.Application()
        self.app.router.add_post("/{webhook}", self._take)
        self.faults.install(self.app)

    async def _take(self, request):
        self.bodies[request.match_info["webhook"]].append(await request.read())
        return web.Response(status=204)


class World:
    def __init__(self, rng, weather, replicas):
        self.rng, self.weather, self.replicas = rng, weather, replicas
        self.scheduler = Scheduler(rng)
        self.broker = Broker(self.tell)
        self.awaited = {}
        self.replies, self.ledgers = [], []
        self.sessions, self.processes = {}, {}
        self.settings = {}

    def tell(self, name, key):
        """Wakes the consumers of that name, and any story that waits for this very thing."""
        self.wake([name])
        if event := self.awaited.pop((name, key), None):
            event.set()

    def wake(self, names, schema=None):
        for each in self.processes.values():
            if schema in (None, each.service.name):
                lost = schema and names and self.weather.strikes("lost wake-up")
                for name in () if lost else names:
                    each.db.wake_here(name)

    def close_ledger(self):
        self.ledgers.append((self.stellar.network.close().close_time, self.scheduler.now))

    async def restart_the_dead(self):
        for service in SERVICES:
            for name in (f"{service.name}-{n}" for n in range(self.replicas)):
                if (old := self.processes.get(name)) and old.dead:
                    await old.bury()
                if old is None or old.dead:
                    settings, wire = self.settings[service.name], self._wiring(service)
                    self.processes[name] = Process(self, name, service, settings, wire)
                    await self.scheduler.quiet()

    def _wiring(self, service):
        rng = Random(self.rng.random())
        if service is verifier.SERVICE:
            stellar = partial(stellar_wiring.open_rail, clock=self.scheduler.clock)
            return partial(service.wire, rails={**verifier.RAILS, "stellar": stellar}, rng=rng)
        return partial(service.wire, rng=rng) if service is receipts.SERVICE else service.wire

    async def call(self, service, job, method, path, **arguments):
        """Asks any replica. None if no answer came."""
        each = self.processes[f"{service}-{self.rng.randrange(self.replicas)}"]
        if each.dead or not each.started:
            return None
        arguments.setdefault("headers", {"Authorization": f"Bearer {TOKEN}"})
        reply = await each.call(job, method, path, **arguments)
        if reply is not None and reply.is_error:
            self.replies.append(reply.content)
        return reply


@asynccontextmanager
async def open_world(
    database_url, rng, weather, mail, sources, replicas, status_webhook, **settings
):
    """`settings` are added to the verifier's."""
    world = World(rng, weather, replicas)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        # An old snapshot stops PostgreSQL from reusing space at moments of its own choosing, which
        # would change the order of rows that tie.
        holder = await asyncpg.connect(database_url)
        stack.push_async_callback(holder.close)
        await holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for service in SERVICES:
            db = await enter(open_database(database_url, service.name, pool_size=1))
            world.sessions[service.name] = Session(db)
        await _open_providers(world, enter, mail, sources, status_webhook, settings)
        for patch in _patches(world):
            stack.enter_context(patch)
        try:
            yield world
        finally:
            await world.scheduler.quiet()
            for each in world.processes.values():
                await each.bury()


async def _open_providers(world, enter, mail, sources, status_webhook, settings):
    rng, clock = world.rng, world.scheduler.clock
    # The network's clock is behind ours, so that a deadline passes here before it does there.
    behind_s = rng.choice((0, 20, 45))
    world.stellar = await enter(stellar_simulator(Node(), Node(), clock=lambda: clock() - behind_s))
    world.endpoints = [world.stellar, await world.stellar.add_endpoint(Node())]
    world.stripe = StripeSimulator(clock=clock, seed=rng.getrandbits(32))
    world.mail = SIMULATORS[mail](clock=clock, seed=rng.getrandbits(32))
    world.shop = Shop()
    shop_url = await enter(serve(world.shop.app))
    world.providers = [*world.endpoints, world.stripe, world.mail, world.shop]
    urls = {"horizon": [], "rpc": []}
    for kind, endpoint in zip(sources, world.endpoints, strict=False):
        urls[kind].append(getattr(endpoint, f"{kind}_url"))
    own = {
        "verifier": {
            **{f"stellar_{kind}_url": ",".join(some) for kind, some in urls.items() if some},
            "stripe_secret_key": SECRET_KEY,
            "stripe_api_url": await enter(serve(world.stripe.app)),
            "stripe_requests_per_second": 400,
            "stripe_timeout_s": 8,
            **settings,
            "fulfilment_webhook_url": f"{shop_url}/fulfil",
            "fulfilment_webhook_secret": SIGNING_SECRET,
        },
        "receipts": {
            **world.mail.settings(await enter(serve(world.mail.app))),
            "email_from": SENDER,
            "email_timeout_seconds": 8,
            "address_key": ADDRESS_KEY,
        },
        "ingest": {
            **world.mail.ingest_settings(),
            "stripe_webhook_secrets": WEBHOOK_SECRET,
            "dsn_webhook_secrets": DSN_SECRET,
            "address_key": ADDRESS_KEY,
        },
    }
    if status_webhook:
        world.shop.bodies["status"] = []
        own["verifier"]["status_webhook_url"] = f"{shop_url}/status"
        own["verifier"]["status_webhook_secret"] = SIGNING_SECRET
    shared = {
        "database_url": "unused",
        "kafka_bootstrap": NOWHERE,
        "tokens": f"op:operator:{TOKEN}",
    }
    for service in SERVICES:
        world.settings[service.name] = service.settings(
            _env_file=None, **shared, **own[service.name]
        )


async def _in_this_thread(executor, work, *arguments):
    """The scheduler cannot tell when another thread will finish."""
    return work(*arguments)


@cache
def _renderer():
    return Renderer(MailSettings(_env_file=None, email_from=SENDER, smtp_host="127.0.0.1"))


def _patches(world):
    """Every way in which the services reach the network, the time or chance by themselves."""
    timers = SimpleNamespace(**{**vars(asyncio), "sleep": process.sleep})
    ids = Random(world.rng.random())
    return [
        *(mock.patch.object(m, "request", process.request) for m in (remote, link, stripe_client)),
        mock.patch.object(consumer, "retry_forever", process.retry_forever),
        # Not for the replay: compiling the templates would be most of the cost of each restart.
        mock.patch.object(receipts, "Renderer", lambda _: _renderer()),
        mock.patch.object(asyncio.get_running_loop(), "run_in_executor", _in_this_thread),
        mock.patch.object(restore, "read_topic", world.broker.read_topic),
        # These run on the real clock, while their task waits for its turn.
        mock.patch.object(consumer, "GROUP_TIMEOUT_S", None),
        mock.patch.object(relay, "REQUEST_TIMEOUT_S", None),
        mock.patch.object(send_writer, "asyncio", timers),
        mock.patch.object(samples, "unique", lambda: ids.randbytes(8).hex()),
        *(
            mock.patch.object(module, "time", SimpleNamespace(monotonic=world.scheduler.clock))
            for module in (sender, stripe_health, aws_signer)
        ),
        mock.patch.object(
            receipt, "secrets", SimpleNamespace(token_hex=lambda n: ids.randbytes(n).hex())
        ),
    ]
