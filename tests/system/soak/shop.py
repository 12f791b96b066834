"""A checkout, an operator and the buyers' mail servers, each as stubborn as a real one must be.

Whatever they send is tried again, at any replica, until it is acknowledged.
"""

import asyncio
from functools import partial
from random import Random
from time import monotonic

import httpx
import orjson
from aiokafka import AIOKafkaProducer, errors

from counterfoil_chassis.db.group_commit import GroupCommit
from counterfoil_chassis.kafka.aiokafka_internals import close_producer
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.simulators.mail.samples import report
from counterfoil_sandbox.simulators.stellar import LOOKALIKE_USDC, NATIVE, USDC
from tests.system.audit.record import Asked, Report

# Under load an overdue payment can wait minutes. The audit still sets a limit once the faults end.
GIVE_UP_S = 900
# Tells what the shop published from what Counterfoil did, on the topics that both write.
FROM_THE_SHOP = ("from", b"shop")
_BALANCES = dict.fromkeys((NATIVE, USDC, LOOKALIKE_USDC), "100000")
_DSN = {
    "delivered": ("delivered", "2.0.0"),
    "delayed": ("delayed", "4.4.1"),
    "bounced": ("failed", "5.1.1"),
}


class Shop:
    def __init__(self, rig, seed):
        self.rig = rig
        self.asked = {}
        self.decisions = []
        self.revisions = []
        self.reports = []
        self.refunds = {}
        self.asked_refunds = []
        self.error_replies = []
        self.returned_mail = []
        self.errands = set()
        self.failures = []
        self.rng = Random(seed)
        self._producer = None
        # Each replica has its own connections, so that one that hangs does not hold up the other.
        self._connections = {name: asyncio.Queue() for name in rig.stack.replicas}
        for name, replicas in rig.stack.replicas.items():
            for number in list(range(len(replicas))) * 16:
                self._connections[name].put_nowait(number)
        self._records = GroupCommit(self._produce)
        self._accounts = GroupCommit(self._fund)
        self._envelopes = GroupCommit(self._stage)
        rig.on_email = self._answer

    def start(self, errand):
        task = asyncio.create_task(errand)
        self.errands.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task):
        self.errands.discard(task)
        if not task.cancelled() and task.exception():
            self.failures.append(task.exception())

    async def finish(self):
        while self.errands:
            await asyncio.wait(self.errands)

    async def close(self):
        for errand in self.errands:
            errand.cancel()
        await self.finish()
        if self._producer:
            await close_producer(self._producer)

    async def request(self, method, service, path, *, secret=None, role="operator", **options):
        """The status and body of the first reply that is not the service's own trouble."""
        secret = secret or self.rig.stack.endpoints["tokens"][role]
        options |= {
            "headers": {"Authorization": f"Bearer {secret}"},
            "timeout": 10,
        }
        async for _ in tries(f"{method} {service}{path}"):
            number = await self._connections[service].get()
            try:
                url = self.rig.stack.replicas[service][number].url + path
                reply = await self.rig.client.http.request(method, url, **options)
            except httpx.RequestError:
                continue
            finally:
                self._connections[service].put_nowait(number)
            if reply.status_code >= 400:
                self.error_replies.append(reply.content)
            if reply.status_code < 500:
                return reply.status_code, orjson.loads(reply.content) if reply.content else None
        raise AssertionError("unreachable")

    async def require(self, method, service, path, **options):
        status, body = await self.request(method, service, path, **options)
        assert status < 300, f"{method} {service}{path} answered {status}: {body}"
        return body

    async def tell(self, message, envelope=None, *, by_http=False, **known):
        asked = Asked.of(message, envelope, acknowledged=False, **known)
        self.asked[asked.payment_id] = asked
        if by_http:
            await self.require("POST", "verifier", "/v1/payments", role="checkout", json=message)
        else:
            await self.publish(Topic.PAYMENTS_SUBMITTED, asked.order_id, orjson.dumps(message))
        self.asked[asked.payment_id] = asked._replace(acknowledged=True)

    async def publish(self, topic, key, value):
        await self._records.submit((self.rig.client.topic(topic), value, key.encode()))

    async def _produce(self, records):
        async for _ in tries("publishing"):
            try:
                async with asyncio.timeout(10):
                    if self._producer is None:
                        self._producer = AIOKafkaProducer(
                            bootstrap_servers=self.rig.stack.endpoints["kafka"],
                            enable_idempotence=True,
                        )
                        await self._producer.start()
                    send = partial(self._producer.send, headers=[FROM_THE_SHOP])
                    sends = [await send(*record) for record in records]
                    results = await asyncio.gather(*sends, return_exceptions=True)
                if not any(isinstance(result, BaseException) for result in results):
                    return results
            except (errors.KafkaError, TimeoutError):
                pass
            producer, self._producer = self._producer, None
            await close_producer(producer)
        raise AssertionError("unreachable")

    async def control(self, simulator, route, body=None, method="POST"):
        return await self.rig.client.call(method, simulator, f"/_sim/{route}", json=body)

    async def fund(self, address):
        await self._accounts.submit({"address": address, "balances": _BALANCES, "sequence": 0})

    async def _fund(self, accounts):
        await self.control("horizon", "accounts", {"accounts": accounts})
        return accounts

    async def land(self, envelope):
        """Puts it in the next ledger, if it is valid then."""
        await self._envelopes.submit(envelope.xdr)

    async def _stage(self, envelopes):
        await self.control("horizon", "transactions", {"envelopes": envelopes})
        return envelopes

    async def adjust(self, intent_id, action, amount):
        """Refunds or disputes a charge, and delivers Stripe's event until ingest takes it."""
        made = await self.control(
            "stripe", f"intents/{intent_id}", {"action": action, "amount": amount}
        )
        events = (await self.control("stripe", f"intents/{intent_id}", method="GET"))["events"]
        told = [event["id"] for event in events if event["type"].endswith(f"{action}.created")]
        async for _ in tries(f"the webhook for {made['id']}"):
            if await self.control("stripe", "webhooks/deliver", {"event_ids": told}) == {
                "statuses": [200]
            }:
                break
        self.refunds[made["id"]] = made

    def _answer(self, email):
        if email.recipient.startswith("gone"):
            self.start(self._report(email, "delayed", "bounced"))
        elif self.rng.random() < 0.03:
            self.start(
                self._report(email, *self.rng.choice([["delivered"], ["delivered", "delayed"]]))
            )

    async def _report(self, email, *states):
        for state in states:
            returned = report(
                *_DSN[state],
                recipient=email.recipient,
                diagnostic=f"news of <{email.recipient}>",
                to=f"bounces+cf-{email.attempt_id}@shop.example",
            )
            await self.return_mail(returned)
            self.returned_mail.append(returned)
            self.reports.append(Report(email.attempt_id, state))

    async def return_mail(self, returned):
        secret = self.rig.stack.endpoints["webhook_secrets"]["dsn"]
        await self.require("POST", "ingest", "/v1/webhooks/dsn", secret=secret, content=returned)


async def tries(what, every_s=0.1):
    """Paces a loop that must end by itself."""
    deadline, pause_s = monotonic() + GIVE_UP_S, every_s
    while monotonic() < deadline:
        yield
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 10 * every_s)
    raise TimeoutError(f"{what} had not succeeded after {GIVE_UP_S} s")
