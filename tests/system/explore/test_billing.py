"""Checkout Sessions and renewals, with every one of Stripe's webhooks dropped."""

import pytest

from payment_verifier.rails.stripe.rules import sweep
from tests.system.explore.test_exploration import findings, seeds

ORDERS = 80


@pytest.mark.parametrize("seed", seeds(1))
async def test_sessions_and_renewals_are_all_decided_with_no_webhook(explore, seed):
    result = await explore(seed, ORDERS, only_billing=True)

    assert not findings(result), findings(result)
    assert result.payments > ORDERS + 10, "the rest are renewals"
    assert {"matched", "mismatch", "expired", "receipt api_accepted"} <= result.endings.keys()


@pytest.mark.slow
async def test_a_sweep_that_finds_nothing_is_caught(explore, monkeypatch):
    monkeypatch.setattr(sweep, "event_from", lambda *_: None)
    result = await explore(1, 20, only_billing=True)

    assert "G8 lost" in result.verdicts
