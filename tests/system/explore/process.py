"""One replica of a service: its real wiring, stepped by the scheduler, and able to die anywhere."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlsplit

import httpx
import orjson

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import RELAY
from counterfoil_chassis.http import client
from counterfoil_chassis.kafka import consumer
from counterfoil_chassis.runtime.service import app_for
from counterfoil_chassis.runtime.worker import IDLE_S
from receipt_sender.store.recipients import READ_RECIPIENTS
from tests.system.bad_input.values import AWKWARD, places, with_value
from tests.system.explore.broker import Batch, InMemoryRelay
from tests.system.explore.scheduler import Killed

CURRENT = ContextVar("process")
JOB = ContextVar("job", default="start-up")

_really_request = client.request


class Cut(ConnectionError):
    """The connection to PostgreSQL broke, before a commit or after it."""


class Session:
    """A schema's one connection. Turns never overlap, so all replicas can share it."""

    def __init__(self, db):
        self.db = db
        self._time = None

    async def at(self, now):
        if now != self._time:
            moment = datetime.fromtimestamp(now, UTC).isoformat()
            await self.db.execute(f"SET explore.now = '{moment}'; SET synchronous_commit = off")
            self._time = now
        return self.db


class ScheduledDatabase(Database):
    def __init__(self, process, session):
        super().__init__(None, None, session.db.schema)
        self._process, self._session, self._world = process, session, process.world
        for method in ("execute", "fetch", "fetchrow", "fetchval"):
            setattr(self, method, partial(self._statement, method))

    async def _statement(self, method, query, *args):
        async with self._turn("statement") as db:
            result = await getattr(db, method)(query, *args)
        for customer_id in sorted(args[0]) if query is READ_RECIPIENTS else ():
            if ("address read", customer_id) in self._world.awaited:
                self._world.tell("address read", customer_id)
                # An erasure is on its way, and gets an even chance against the send.
                for _ in range(2):
                    await self._world.scheduler.wait(self._process, "linger")
        return result

    @asynccontextmanager
    async def transaction(self):
        async with self._turn("transaction") as db:
            async with db.transaction() as tx:
                yield tx
                self._process.passes("before commit")
            self._world.wake(tx.woken, self.schema)
            self._process.passes("after commit")

    @asynccontextmanager
    async def _turn(self, kind):
        async with self._world.scheduler.turn(self._process, f"{JOB.get()} {kind}"):
            cut = self._process.started and self._world.weather.strikes("cut")
            if cut and self._world.rng.random() < 0.5:
                raise Cut
            yield await self._session.at(self._world.scheduler.now)
            if cut:
                raise Cut


class Process:
    def __init__(self, world, name, service, settings, wire):
        self.world, self.name, self.service, self.settings = world, name, service, settings
        self.db = ScheduledDatabase(self, world.sessions[service.name])
        self.started = self.dead = False
        self.paused_until = 0.0
        self._tasks = []
        self._stack = AsyncExitStack()
        self.spawn("start-up", partial(self._start, wire))

    async def _start(self, wire):
        enter = self._stack.enter_async_context
        parts = await enter(wire(self.settings, self.db))
        transport = httpx.ASGITransport(app_for(self.db, self.settings, parts))
        self._api = await enter(httpx.AsyncClient(transport=transport, base_url="http://service"))
        steps = [(w.name, w.step) for w in parts.workers for _ in range(min(w.copies, 2))]
        steps.append((RELAY, InMemoryRelay(self, self.world.broker).step))
        steps += [(s.model.topic, partial(self._consume, s)) for s in parts.subscriptions]
        for name, step in steps:
            self.spawn(name, partial(self._loop, name, step))
        self.started = True

    async def _consume(self, subscription):
        batch = Batch(self, self.world.broker, subscription.model.topic)
        if batch.raw_message:
            await consumer.store_then_ack(self.db, subscription, batch)
        return 0 if batch.more_to_read else None

    async def _loop(self, name, step):
        with self.db.woken_by(name) as woken:
            while True:
                woken.clear()
                try:
                    due_s = await step()
                except Cut:
                    due_s = 1.0
                rest_s = IDLE_S if due_s is None else min(max(due_s, 0), IDLE_S)
                await self.world.scheduler.wait(self, name, rest_s, woken)

    def spawn(self, job, work):
        async def run():
            CURRENT.set(self), JOB.set(str(job))
            with self.world.scheduler.failing_the_run(f"{self.name} {job}"), suppress(Killed):
                return await work()
            return None

        self._tasks.append(task := asyncio.create_task(run()))
        return task

    async def call(self, job, method, path, **arguments):
        """An API request. None if the process died before it could answer."""

        async def answer():
            reply = await self._api.request(method, path, **arguments)
            if method != "GET" and reply.is_success:
                self.passes("before reply")
                self.passes("after reply", survives=True)
            return reply

        await asyncio.wait([task := self.spawn(job, answer)])
        return None if task.cancelled() else task.result()

    def passes(self, point, *, survives=False):
        """A moment at which the process may be killed. What has left it `survives`."""
        if not self.dead and self.world.weather.kills((self.service.name, JOB.get(), point)):
            self.dead = True
        if self.dead and not survives:
            raise Killed

    @asynccontextmanager
    async def effect(self, name):
        async with self.world.scheduler.turn(self, name):
            self.passes(f"before {name}")
            yield
            self.passes(f"after {name}")

    async def bury(self):
        self.dead = True
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._stack.aclose()


async def request(session, method, url, *, timeout_s, **arguments):
    """Takes the place of `remote.request`, and then calls it."""
    process = CURRENT.get()
    world, path = process.world, urlsplit(url).path
    writes = method == "POST" and (path != "/rpc" or b"sendTransaction" in arguments["body"])
    path = "/transactions" if path in ("/rpc", "/transactions_async") else path
    route = f"POST {re.sub('pi_[0-9a-f]+', 'ID', path)}" if writes else "read"
    if world.weather.strikes("unreachable"):
        raise client.NeverSent("connect_failed")
    if world.weather.strikes("lost request"):
        await world.scheduler.wait(process, "timeout", timeout_s)
        raise client.ReplyLost("timeout")
    async with process.effect(route):
        # Timeouts are simulated. A real one, on a busy machine, would spoil the replay.
        reply = await _really_request(session, method, url, timeout_s=200, **arguments)
    if world.weather.strikes("lost reply"):
        raise client.ReplyLost("connection_lost")
    if reply.body.startswith(b"{") and world.weather.strikes("garbled reply"):
        document = orjson.loads(reply.body)
        place, value = world.rng.choice(list(places(document))), world.rng.choice(AWKWARD)
        reply = replace(reply, body=with_value(document, place, value))
    if world.weather.strikes("slow reply"):
        await world.scheduler.wait(process, "reply", world.rng.uniform(0, timeout_s))
    if writes and world.weather.strikes("pause"):
        process.paused_until = world.scheduler.now + world.rng.uniform(20, 70)
    return reply


async def sleep(seconds):
    process = CURRENT.get()
    await process.world.scheduler.wait(process, "sleep", seconds)


async def retry_forever(name, attempt, heartbeat):
    while True:
        try:
            return await attempt()
        except Cut:
            await sleep(1)
