"""Each kind of case is found and settled from the command, against running services."""

import pytest

from counterfoil_operator.case_kinds import KINDS
from tests.cli.operator.kinds import CASE_KINDS
from tests.console import troubles
from tests.console.test_long_outages import OUTAGES

SETTLED_BY = {
    "overdue": "release --accept-risk",
    "mismatch": "accept",
    "claimed_twice": "close",
    "surplus": "dismiss",
    "payment_refused": "release --accept-risk",
    "revision_refused": "dismiss",
    "acknowledgement_refused": "dismiss",
    "customer_id_unusable": "dismiss",
    "unclaimed_credit": "give --payment-id=pay-unclaimed_credit",
    "refund_refused": "dismiss",
    "refund_not_sent": "dismiss",
    "refund_exceeds_payment": "dismiss",
    "refund_may_be_lost": "dismiss",
    "predates_submission": "accept",
    "possibly_paid_elsewhere": "accept --tx-hash={paid_by}",
    "unreadable": "close",
    "landed_after_close": "accept",
    "landed_after_release": "dismiss",
    "paid_twice": "dismiss",
    "may_be_paid_twice": "dismiss",
    "unacknowledged": "dismiss",
    "already_refunded": "dismiss",
    "already_disputed": "dismiss",
    "unclaimed_success": "dismiss",
    "unknown_send": "settle --outcome=SENT",
    "recipient_missing": "cancel",
    "receipt_overdue": "cancel",
    "receipt_details_unusable": "amend",
    "receipt_refused": "resend",
    "provider_paused": "resume",
    "unreadable_event": "dismiss",
}


async def find(shop, shell, kind):
    trouble = await getattr(troubles, kind)(shop, kind)
    listed = await shell.objects("cases list --kind", kind)
    (ref,) = (case["ref"] for case in listed if case["subject"] == trouble.case["subject"])
    return trouble, await shell.one("cases show", ref)


def test_every_kind_that_the_services_can_open_is_provoked_here_or_in_an_outage():
    assert sorted([*SETTLED_BY, *OUTAGES]) == CASE_KINDS
    assert sorted(KINDS) == CASE_KINDS


@pytest.mark.slow
@pytest.mark.parametrize("kind", SETTLED_BY)
async def test_a_case_is_settled_by_the_command_that_it_offers(shop, shell, kind):
    trouble, case = await find(shop, shell, kind)
    action, *options = SETTLED_BY[kind].format(paid_by=trouble.paid_by).split()
    page = (await shell.run("cases show", case["ref"])).stdout
    assert KINDS[kind].advice in page
    assert f"counterfoil cases {action} {case['ref']} --if-version" in page

    await shell.follow(case, action, *options)
    closed = await shell.one("cases show", case["ref"])
    assert (closed["closed_by"], closed["actions"]) == ("operator", [])
    again = await shell.follow(case, action, *options, exits=4)
    assert "The case is closed" in again.stderr
