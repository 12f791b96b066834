"""Payments through all three services, each a process of its own."""

import asyncio
import re
from collections import Counter

import pytest

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.checkout import SHOP, Checkout
from counterfoil_sandbox.client import eventually
from counterfoil_sandbox.scenarios import SENT, play
from tests.support.paths import ROOT

ALERTS = ROOT / "deploy/prometheus/alerts.yml"


@pytest.mark.slow
async def test_the_demo_scenarios_end_as_they_should(client):
    stopped_short = []
    outcomes = await play(client, warn=stopped_short.append)

    assert stopped_short == []
    assert {
        o.scenario: (o.payment_state, o.reason, o.receipt_state, o.confirmed_events, o.emails)
        for o in outcomes
    } == {
        "paid": ("confirmed", "matched", "api_accepted", 1, 1),
        "timeout_then_lands": ("confirmed", "matched", "api_accepted", 1, 1),
        "published_twice": ("confirmed", "matched", "api_accepted", 1, 1),
        "never_lands": ("definitively_failed", "expired", None, 0, 0),
        "wrong_issuer": ("needs_review", "mismatch", None, 0, 0),
        "receipt_bounces": ("confirmed", "matched", "bounced", 1, 1),
        "card_reply_lost": ("confirmed", "matched", "api_accepted", 1, 1),
        "checkout_session": ("confirmed", "matched", "api_accepted", 1, 1),
        "qr_paid_in_two_parts": ("confirmed", "matched", "api_accepted", 1, 1),
        "money_with_no_order": (None, None, None, 0, 0),
    }
    cases = {o.scenario: o.case for o in outcomes if o.case}
    assert cases == {"wrong_issuer": "mismatch", "money_with_no_order": "unclaimed_credit"}
    intents = await client.get("stripe", "/_sim/intents")
    [card] = (each for each in intents.values() if each["confirms"])
    assert (card["charges"], len(card["idempotency_keys"])) == (1, 1)
    assert (await client.get("stripe", "/_sim/requests"))["injected"] == {"lose_reply": 1}


async def test_every_metric_that_an_alert_uses_is_served(client):
    served = set()
    for service in ("verifier", "receipts", "ingest"):
        metrics = await client.call("GET", service, "/metrics", role="monitor")
        served |= set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))
    assert set(re.findall(r"\bcounterfoil_\w+", ALERTS.read_text())) - served == set()


@pytest.mark.slow
async def test_killing_each_service_in_mid_flow_loses_nothing(stack, client):
    [verifier], [receipts], [ingest] = (
        stack.replicas[name] for name in ("verifier", "receipts", "ingest")
    )
    checkout = Checkout(client)
    wallet = await checkout.wallet("crash")
    envelopes = {f"crash-{number}": wallet.pay(SHOP, "1") for number in range(150)}
    messages = [each.message(name, customer_id=name) for name, each in envelopes.items()]
    for name in envelopes:
        await client.put_recipient(name, f"{name}@crash.example")

    async def mailed():
        emails = await client.emails("@crash.example")
        return Counter(email["To"][0]["Address"].partition("@")[0] for email in emails)

    async def states():
        return {n: r["state"] for n in envelopes for r in await client.receipts(n)}

    # The verifier dies holding acknowledged payments, with more on the topic.
    await checkout.land(*envelopes.values())
    await asyncio.gather(*map(client.submit, messages[:50]))
    await client.publish(*messages[50:100])
    verifier.kill()
    await client.publish(*messages[100:140])
    verifier.launch()

    # The receipt sender dies as soon as it is seen sending, and more is confirmed without it.
    before = (await mailed()).total()
    await eventually(mailed, lambda sent: sent.total() > before, every_s=0.005)
    receipts.kill()
    sent_at_death = await mailed()
    await client.publish(*messages[140:])

    # Ingest dies as soon as it has acknowledged a bounce, and nobody is there to hear of it.
    bounced = next(iter(sent_at_death))
    await checkout.bounce(f"{bounced}@crash.example")
    ingest.kill()

    for replica in (receipts, ingest):
        replica.launch()
    for replica in (verifier, receipts, ingest):
        await asyncio.to_thread(replica.wait_until_ready)

    def settled(found):
        return len(found) == len(envelopes) and "queued" not in found.values()

    await eventually(lambda: client.receipts(bounced), lambda r: r[0]["state"] == "bounced")
    final = await eventually(states, settled, timeout_s=150, every_s=2)
    emails = await mailed()
    for name, state in final.items():
        assert state in (*SENT, "unknown") or name == bounced
        assert emails[name] in ((0, 1) if state == "unknown" else (1,))

    confirmed = await client.events(Topic.PAYMENTS_CONFIRMED)
    distinct = {(c["payment_id"], c["event_id"]) for c in confirmed if c["payment_id"] in envelopes}
    assert sorted(name for name, _ in distinct) == sorted(envelopes)
