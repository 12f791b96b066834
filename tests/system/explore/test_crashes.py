"""A replica is killed on each side of every commit that has an outside effect next to it."""

import pytest

from tests.system.explore.test_exploration import findings

CONSUMING = ("before commit", "before offset commit", "after offset commit")
PUBLISHING = ("before publish", "after publish")
ANSWERING = ("before commit", "before reply", "after reply")


def calling(route):
    return f"before POST {route}", f"after POST {route}"


BOUNDARIES = {
    "verifier": {
        "submit": ANSWERING,
        "action": ANSWERING,
        "payments.submitted.v1": CONSUMING,
        "revise": ANSWERING,
        "orders.revised.v1": CONSUMING,
        "refund": ANSWERING,
        "refunds.submitted.v1": CONSUMING,
        "stripe.events.v1": CONSUMING,
        "checks:testnet": (*calling("/transactions"), "before commit", "after commit"),
        "checks:stripe-test": (
            *calling("/v1/payment_intents/ID/confirm"),
            "before commit",
            "after commit",
        ),
        "webhook/fulfilment": calling("/fulfil"),
        "webhook/status": calling("/status"),
        "relay": PUBLISHING,
    },
    "receipts": {
        "recipient": ANSWERING,
        "erasure": ANSWERING,
        "action": ANSWERING,
        "payments.confirmed.v1": CONSUMING,
        "payments.adjusted.v1": CONSUMING,
        "email.events.v1": CONSUMING,
        "sender": (*calling("/emails"), "before commit", "after commit"),
        "follow_up": calling("/emails"),
        "relay": PUBLISHING,
    },
    "ingest": {"webhook": ANSWERING, "recipients.erased.v1": CONSUMING, "relay": PUBLISHING},
}
LISTED = {
    (service, job, point)
    for service, jobs in BOUNDARIES.items()
    for job, points in jobs.items()
    for point in points
}


@pytest.mark.slow
async def test_a_crash_at_any_boundary_breaks_no_guarantee(explore):
    remaining, passed = set(LISTED), set()

    def the_first_time(boundary):
        first = boundary in remaining
        remaining.discard(boundary)
        return first

    # A run need not reach every boundary, so the next one takes on those that are left.
    for seed in range(0, 40, 4):
        options = {"mail": "resend", "oddity": 2, "only": ["lost reply"]}
        result = await explore(seed, 40, crash_at=the_first_time, **options)
        assert not findings(result), f"seed {seed}: {findings(result)}"
        passed |= result.weather.passed
        if not remaining:
            break

    assert not remaining
    inward = ("before commit", "after commit", "before read", "after read")
    assert {boundary for boundary in passed if boundary[2] not in inward} <= LISTED
