"""A verifier on real PostgreSQL and a simulated network over real HTTP, under one stopped clock."""

from collections import Counter
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial
from random import Random

from pydantic_core import to_jsonable_python

from counterfoil_chassis.runtime.worker import IDLE_S
from counterfoil_contracts.topics import Topic
from payment_verifier.domain import stored_verdict
from payment_verifier.rails.stellar.wiring import open_rail
from payment_verifier.service import wire
from tests.support.clock import EPOCH, set_clock
from tests.verifier.core.rig import Rig, verifier_settings

START = datetime.fromisoformat(EPOCH).timestamp()
LEDGER_S = 5


class Clock:
    elapsed_s = 0.0

    def __call__(self):
        return START + self.elapsed_s


class Replica:
    """Steps the workers as the chassis would: when they said to, or when woken."""

    def __init__(self, db, parts, stack):
        self.rig = Rig(db, parts, None, None)
        self.stop = stack.aclose
        core = ("deadlines", "credits")
        self.workers = {w.name: w for w in parts.workers if ":" in w.name or w.name in core}
        self.due_at = dict.fromkeys(self.workers, 0.0)
        self._woken = {name: stack.enter_context(db.woken_by(name)) for name in self.workers}

    def wake(self):
        self.due_at |= {name: 0.0 for name in self.workers if not name.startswith("follower")}

    async def step_one(self, now):
        for name, worker in self.workers.items():
            if self.due_at[name] <= now or self._woken[name].is_set():
                self._woken[name].clear()
                wait_s = await worker.step()
                wait_s = IDLE_S if wait_s is None else min(wait_s, IDLE_S)
                self.due_at[name] = now + (wait_s and wait_s + 0.001)
                if name.startswith("watcher"):
                    self.due_at["credits"] = now  # Stands in for the commit's notification.
                return True
        return False


class World:
    def __init__(self, db, database_url, sim, clock, kind):
        self.db, self.sim, self.network, self.clock, self.kind = db, sim, sim.network, clock, kind
        self.buyer, self.shop = sim.wallet("buyer"), sim.wallet("shop").address
        self.replicas = []
        self._database_url = database_url
        self._closes_at = LEDGER_S

    def url(self, endpoint):
        return endpoint.horizon_url if self.kind == "horizon" else endpoint.rpc_url

    async def start(self, *urls, **settings):
        """Starts one more replica, which asks these URLs or else the simulator's own."""
        if "stellar_networks" not in settings:
            settings[f"stellar_{self.kind}_url"] = ",".join(urls or [self.url(self.sim)])
        # Like a monotonic clock, it has nothing to do with the database's or the network's.
        rail = partial(open_rail, clock=lambda: 1000 + self.clock.elapsed_s)
        rails, stack = {"stellar": rail}, AsyncExitStack()
        settings = verifier_settings(self._database_url, **settings)
        parts = await stack.enter_async_context(wire(settings, self.db, rails, Random(0)))
        self.replicas.append(Replica(self.db, parts, stack))

    async def stop(self):
        while self.replicas:
            await self.replicas.pop().stop()

    async def deliver(self, *messages):
        await self.replicas[0].rig.deliver(Topic.PAYMENTS_SUBMITTED, *messages)
        for replica in self.replicas:
            replica.wake()

    async def send(self, *messages):
        await self.deliver(*messages)
        await self.run(0)

    async def run(self, seconds):
        """Lets time pass, with a ledger every five seconds."""
        end = self.clock.elapsed_s + seconds
        while True:
            if self.clock.elapsed_s >= self._closes_at:
                self._closes_at += LEDGER_S
                self.network.close()
            await self._work()
            if self.clock.elapsed_s >= end:
                return
            due = [at for replica in self.replicas for at in replica.due_at.values()]
            await self._set_clock(min(end, self._closes_at, *due))

    async def skip(self, seconds):
        """Lets time pass with nothing running, and then closes one ledger."""
        await self._set_clock(self.clock.elapsed_s + seconds)
        self.network.close()
        self._closes_at = self.clock.elapsed_s + LEDGER_S

    async def _set_clock(self, seconds):
        self.clock.elapsed_s = seconds
        await set_clock(self.db, f"{seconds:.6f}")

    async def _work(self):
        for _ in range(2000):
            if not any([await each.step_one(self.clock.elapsed_s) for each in self.replicas]):
                return
        raise AssertionError("a worker never rests")

    async def state(self, payment_id="pay"):
        query = "SELECT state, reason FROM payments WHERE payment_id = $1"
        return tuple(await self.db.fetchrow(query, payment_id))

    async def states(self):
        return Counter(map(tuple, await self.db.fetch("SELECT state, reason FROM payments")))

    async def events(self, kind="payment.status"):
        return await Rig(self.db, None, None, None).published(kind)

    async def cases(self):
        rows = await self.db.fetch("SELECT kind FROM cases WHERE closed_at IS NULL ORDER BY kind")
        return [row["kind"] for row in rows]

    async def observed(self, status=None, payment_id="pay"):
        query = "SELECT * FROM evidence WHERE subject = $1 AND kind = 'observation' ORDER BY id"
        seen = [row["detail"] for row in await self.db.fetch(query, payment_id)]
        return [each for each in seen if status in (None, each["status"])]

    async def verdict(self, payment_id="pay"):
        query = "SELECT verdict FROM payments WHERE payment_id = $1"
        verdict = stored_verdict.from_json(await self.db.fetchval(query, payment_id))
        return to_jsonable_python(verdict, exclude_none=True)

    async def health(self):
        rows = await self.db.fetch("SELECT source, problem FROM source_health")
        return {int(source.rpartition(":")[2]): problem for source, problem in rows}


CONFIRMED = ("confirmed", "matched")
PENDING = ("confirmation_pending", None)
REFUSED = ("confirmation_pending", "submission_refused")
EXPIRED = ("definitively_failed", "expired")
MISMATCH = ("needs_review", "mismatch")
FAILED = ("definitively_failed", "failed_in_ledger")
SUPERSEDED = ("definitively_failed", "superseded")
POSSIBLY_PAID = ("needs_review", "possibly_paid_elsewhere")
UNREADABLE = ("needs_review", "unreadable")
