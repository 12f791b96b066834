"""What support and operators can see and do."""

import re

import pytest
from pydantic import ValidationError

from receipt_sender.domain.outcomes import Accepted, Unknown
from tests.receipts.core.replica import ScriptedProvider, bearer, event, settings_with


@pytest.fixture
async def replica(start):
    replica = await start(
        ScriptedProvider(Accepted("abc-1@mail"), Unknown("timeout"), concurrency=1)
    )
    for n in (1, 2):
        await replica.pay(n)
        await replica.work("sender")
    await replica.pay(3, 4, 5, known=False, customer_id="cus-9")
    return replica


async def test_a_receipt_is_found_by_whatever_was_pasted(replica):
    for term in (
        {"payment_id": " pay-1 "},
        {"order_id": "order-1"},
        {"customer_id": "cus-1"},
        {"provider_message_id": " <ABC-1@mail>\n"},
        {"state": "api_accepted"},
    ):
        found = await replica.get("/v1/receipts", **term)
        assert [each["payment_id"] for each in found["items"]] == ["pay-1"]
    for bad in ({}, {"order_id": "a", "state": "queued"}, {"order_id": "\0"}):
        assert (await replica.api.get("/v1/receipts", params=bad)).status_code == 422


async def test_pages_run_from_newest_to_oldest(replica):
    first = await replica.get("/v1/receipts", customer_id="cus-9", limit=2)
    last = await replica.get("/v1/receipts", customer_id="cus-9", cursor=first["next_cursor"])
    found = [each["payment_id"] for each in first["items"] + last["items"]]
    assert (found, last["next_cursor"]) == (["pay-5", "pay-4", "pay-3"], None)


async def test_support_sees_addresses_masked(replica):
    await replica.receive(event("bounced", cause="hard_bounce", provider_message_id="abc-1@mail"))
    for path in ("/v1/receipts?order_id=order-1", "/v1/suppressions", "/v1/recipients/cus-1"):
        assert "reader1@example.org" in (await replica.api.get(path)).text
        shown = (await replica.api.get(path, headers=bearer("support"))).text
        assert "r•••@example.org" in shown and "reader1" not in shown


async def test_support_can_change_nothing(replica):
    paths = (await replica.get("/openapi.json"))["paths"]
    changes = [(method, path) for path in paths for method in paths[path] if method != "get"]
    assert len(changes) >= 9
    for method, path in changes:
        url = re.sub(r"{.*?}", "1", path)
        reply = await replica.api.request(method, url, json={}, headers=bearer("support"))
        assert (reply.status_code == 403) == (path not in ("/v1/search", "/v1/sign-outs")), path


async def test_an_action_on_a_receipt_that_has_changed_is_refused(replica):
    shown = await replica.receipt(1)
    await replica.receive(event("delivered", provider_message_id="abc-1@mail"))
    reply = await replica.act(1, "resend", version=shown["version"])
    assert (reply.status_code, reply.json()["cause"]) == (409, "stale")
    assert await replica.state(1) == ("delivered", None)


async def test_the_overview_and_the_gauges_agree_with_the_receipts(replica):
    await replica.work("upkeep", at=90)
    overview = await replica.get("/v1/overview")
    assert overview["outcomes"] == {"api_accepted": 1, "unknown": 1, "queued": 3}
    metrics = (await replica.api.get("/metrics")).text.splitlines()
    assert "counterfoil_unknown_sends 1.0" in metrics
    assert "counterfoil_receipt_oldest_queued_age_seconds 90.0" in metrics
    [delay] = [line for line in metrics if 'queue="sends"' in line]
    assert 80 < float(delay.split()[-1]) <= 90
    await replica.work("upkeep", at=25 * 3600)
    overview = await replica.get("/v1/overview")
    assert (overview["outcomes"], overview["queued"], overview["unknown_sends"]) == ({}, 3, 1)


@pytest.mark.parametrize(
    ("url", "token", "complaint"),
    [
        ("https://shop.example/people", "token", "customer_id"),
        ("https://{customer_id}.example/{customer_id}", "token", "path or query"),
        ("https://shop.example/{customer_id}", None, "COUNTERFOIL_RECIPIENT_TOKEN"),
        ("http://shop.example/{customer_id}", "token", "https"),
    ],
)
def test_an_unusable_recipient_endpoint_is_refused_at_start(url, token, complaint):
    with pytest.raises(ValidationError, match=complaint):
        settings_with(recipient_url=url, recipient_token=token)
