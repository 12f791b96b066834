"""Every awkward value, in every field of everything that we take, among good neighbours."""

import asyncio
import json
import re
from datetime import UTC, datetime

import pytest

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.simulators.mail import samples
from counterfoil_sandbox.simulators.stellar import USDC
from tests.receipts.core import replica
from tests.system.bad_input.values import ADDRESS, AWKWARD, SEED, spoilt

NOW = datetime.now(UTC).isoformat()


def _submitted(kind, n):
    ids = {name: f"{kind}-{name}-{n}" for name in ("payment_id", "order_id", "customer_id")}
    words = {"description": "Tide tables", "metadata": {"gift": "yes"}, "message_type": "purchase"}
    return {"type": "payment.submitted", "version": 1, "submitted_at": NOW, **ids, **words}


@pytest.fixture(scope="module")
def messages(deployment):
    """For each topic, functions that make a good message from a number."""
    sim, stripe = deployment.stellar, deployment.stripe
    envelope = sim.wallet("buyer").pay(sim.wallet("shop").address, "5", USDC, memo="m")
    sim.network.land(envelope.xdr)
    checks = {
        "payer": envelope.source,
        "memo": {"type": "text", "value": "m"},
        "submission": {"http_status": 504, "result_code": "timeout"},
        "expected": [{**envelope.legs[0]._asdict(), "label": "book"}],
    }
    intent = {"payment_intent_id": stripe.create_intent(500, confirm=True), "amount_minor": 500}
    intent |= {"currency": "gbp", "livemode": False}
    ours = {"version": 1, "occurred_at": NOW, "state_version": 1}
    news = {"attempt_id": samples.ATTEMPT, "provider_message_id": "m", "recipient_hash": "0" * 64}

    def on_stellar(n):
        return _submitted("stellar", n) | {
            "stellar": envelope.message("", stellar=checks)["stellar"]
        }

    def revised(n):
        ids = {"revision_id": f"r{n}", "order_id": f"revised-{n}", "payment_id": "p"}
        return {"type": "order.revised", "version": 1, **ids, "amount": "5", "asset": "native"}

    def refund(n):
        ids = {"type": "refund.submitted", "refund_id": f"rf{n}", "credit_id": "c"}
        return on_stellar(n) | ids

    def stripe_event(n):
        ids = {"event_id": f"e{n}", "stripe_event_id": f"evt_{n}", "object_id": f"re_{n}"}
        ids |= {"payment_intent_id": intent["payment_intent_id"], "account": None}
        return {**ours, "type": "stripe.event", **ids, "kind": "refund.created", "livemode": False}

    def customer_erased(n):
        names = {"customer_ids": [f"c{n}"], "order_ids": [f"o{n}"], "letter_digests": ["0" * 64]}
        return {**ours, "type": "customer.erased", "event_id": f"e{n}", **names}

    def erased(n):
        return {**ours, "type": "recipient.erased", "event_id": f"e{n}", "recipient_hash": "0" * 64}

    return {
        Topic.PAYMENTS_SUBMITTED: [
            on_stellar,
            lambda n: _submitted("card", n) | {"stripe": intent},
        ],
        Topic.REFUNDS_SUBMITTED: [refund],
        Topic.REPUBLISH_REQUESTED: [
            lambda n: {
                "type": "republish.requested",
                "lost_topic": (Topic.PAYMENTS_CONFIRMED, Topic.EMAIL_EVENTS)[len(str(n)) % 2],
                "version": 1,
                "event_id": f"request-{n}",
                "occurred_at": "2027-01-01T00:00:00Z",
                "since": "2027-01-01T00:00:00Z",
            }
        ],
        Topic.ORDERS_REVISED: [revised],
        Topic.FULFILMENT_ACKNOWLEDGED: [
            lambda n: {
                "type": "fulfilment.acknowledged",
                "version": 1,
                "fulfilment_key": "fulfil:o",
            }
        ],
        Topic.STRIPE_EVENTS: [stripe_event],
        Topic.PAYMENTS_CONFIRMED: [
            lambda n: replica.confirmed(n, customer_id="reader").model_dump(mode="json")
        ],
        Topic.PAYMENTS_ADJUSTED: [lambda n: replica.refund(n).model_dump(mode="json")],
        Topic.EMAIL_EVENTS: [lambda n: replica.event("bounced", **news).model_dump(mode="json")],
        Topic.RECIPIENTS_ERASED: [erased],
        Topic.CUSTOMERS_ERASED: [customer_erased],
    }


@pytest.mark.parametrize("name", ["verifier", "receipts", "ingest"])
async def test_no_message_spoils_its_batch_or_a_worker(services, messages, deployment, name):
    service = services[name]
    if name == "verifier":
        paid = {"payment_intent_id": deployment.stripe.create_intent(500, confirm=True)}
        message = messages[Topic.PAYMENTS_SUBMITTED][1]("paid") | {"order_id": "o"}
        await service.ask(
            "POST", "/v1/payments", json=message | {"stripe": message["stripe"] | paid}
        )
        await service.work()
    elif name == "receipts":
        await service.ask("PUT", "/v1/recipients/reader", json={"email": ADDRESS})

    for subscription in service.parts.subscriptions:
        for make in messages[subscription.model.topic]:
            good = [json.dumps(make(n)).encode() for n in (-1, -2)]
            await service.deliver(subscription, [good[0], *spoilt(make), good[1]])
            refused = "SELECT detail FROM dead_letters WHERE value = ANY($1)"
            assert not await service.db.fetch(refused, good)
    await service.work()

    # The chassis would halve a batch until it found the culprit. It should never have to.
    unexplained = "SELECT topic, value FROM dead_letters WHERE cause IN ('not_stored', 'our_error')"
    assert not await service.db.fetch(unexplained)
    assert await service.db.fetchval("SELECT count(*) FROM dead_letters") > len(AWKWARD)


@pytest.mark.parametrize("provider", ["resend", "sendgrid", "postmark", "mailgun", "ses", "stripe"])
async def test_an_authentic_webhook_is_never_answered_with_an_error_of_ours(services, provider):
    def make(_):
        return samples.stripe_event() if provider == "stripe" else samples.bounce(provider)

    async def post(body, headers):
        return await services["ingest"].api.post(
            f"/v1/webhooks/{provider}", content=body, headers=headers
        )

    events = [json.loads(each) for each in spoilt(make)]
    if provider == "mailgun":
        # Its ids are Message-IDs, which no rule can tell from the address of a stranger.
        as_id = re.compile(f'"message-id": [^,]*{ADDRESS}')
        events = [event for event in events if not as_id.search(json.dumps(event))]
    requests = [events] if provider in ("resend", "postmark") else events
    replies = await asyncio.gather(*(post(*samples.signed(provider, each)) for each in requests))

    assert {reply.status_code for reply in replies} == {200}


async def test_no_request_body_is_answered_with_an_error_of_ours(services, deployment):
    verifier, receipts = services["verifier"], services["receipts"]
    pending = deployment.stellar.wallet("slow").pay(deployment.stellar.wallet("shop").address, "1")
    (await verifier.ask("POST", "/v1/payments", json=pending.message("slow"))).raise_for_status()
    action = {"reason": "why", "version": 1}
    period = {"reason": "why", "since": NOW, "until": NOW, "cursor": None}
    reader = {"email": "a@example.org", "name": "Ada", "locale": "en"}

    for service, method, path, body in (
        (verifier, "POST", "/v1/payments/slow/recheck", action),
        (verifier, "POST", "/v1/payments/slow/accept", action | {"tx_hash": pending.hash}),
        (verifier, "POST", "/v1/redeliveries", period),
        (receipts, "POST", "/v1/erasures", {"reason": "why", "addresses": ["b@example.org"]}),
        (receipts, "PUT", "/v1/recipients/someone", reader),
        (receipts, "POST", "/v1/restores", {"reason": "why", "lost_at": NOW}),
    ):
        for content in spoilt(lambda _, body=body: body):
            reply = await service.ask(method, path, content=content)
            assert reply.status_code < 500, (path, content[:200], reply.text)

    kept = await verifier.db.fetch("SELECT detail::text FROM evidence WHERE subject = 'slow'")
    assert len(kept) > 2 and SEED not in str(kept)
