"""Each kind of case is found in the queue and settled in the browser."""

import asyncio

import pytest

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.simulators.stellar import LOOKALIKE_USDC, USDC
from tests.console import troubles
from tests.support.waiting import eventually


async def may_pay_again(shop, name):
    order = await shop.client.get("verifier", f"/v1/orders/order-{name}", payment_id=f"pay-{name}")
    return order["may_pay_again"]


async def test_a_mismatch_is_compared_and_accepted_under_the_operators_name(shop, operator):
    await operator.find((await troubles.mismatch(shop, "fake")).case)
    differing = await operator.page.locator(".differs code").all_inner_texts()
    assert differing == [USDC, LOOKALIKE_USDC]

    await operator.act("accept", "The issuer redeems at par")
    assert await operator.text(".heading .tag") == "Closed"
    assert (await shop.payment("fake", "confirmed"))["reason"] == "operator"
    assert "The issuer redeems at par" in await operator.text(".decision summary")
    assert await operator.text(".decision .actor") == "operator"


async def test_a_claimed_transaction_cannot_be_accepted_again_but_can_be_closed(shop, operator):
    trouble = await troubles.claimed_twice(shop, "copy")
    case, first = trouble.case, trouble.sale
    await operator.find(case)
    await operator.choose("accept")
    await operator.page.fill("[name=tx_hash]", f" {first.envelope.hash.upper()} ")
    await operator.enter("reason", "They insist")
    assert "already confirmed payment pay-copy-first" in await operator.text("[role=alert]")
    assert await operator.page.input_value("[name=reason]") == "They insist"

    await operator.settle(case, "close")


async def test_a_transaction_older_than_its_submission_is_closed(shop, operator):
    await operator.settle((await troubles.predates_submission(shop, "old")).case, "close")


async def test_a_payment_made_by_a_rival_is_accepted_on_the_rivals_hash(shop, operator):
    trouble = await troubles.possibly_paid_elsewhere(shop, "rival")
    await operator.settle(trouble.case, "accept", tx_hash=trouble.paid_by)
    assert (await shop.payment("rival", "confirmed"))["tx_hash"] == trouble.paid_by


async def test_closing_does_not_invite_a_new_payment_and_a_late_landing_is_a_case(shop, operator):
    sale = await shop.sell("late", lands=False)
    await operator.find(await shop.case("overdue", "late"))
    await operator.act("recheck")
    await operator.act("close")
    assert await operator.text(".heading .tag") == "Closed"
    assert not await may_pay_again(shop, "late")

    await shop.checkout.land(sale.envelope)
    await troubles.hurry(shop, "late")
    await operator.settle(await shop.case("landed_after_close", "late"), "accept")
    await shop.payment("late", "confirmed")


async def test_a_release_first_says_that_the_attempt_could_land(shop, operator):
    sale = await shop.sell("freed", lands=False)
    case = await shop.case("overdue", "freed")
    await operator.find(case)
    await operator.choose("release")
    assert "pay-freed has no proven outcome and could land until" in await operator.text("#risk")
    await operator.page.eval_on_selector("form.decide", "form => form.noValidate = true")
    await operator.enter("reason", "Without accepting the risk")
    assert "Nothing was done" in await operator.text("[role=alert]")
    assert not await may_pay_again(shop, "freed")

    await operator.settle(case, "release", tick="true")
    assert await may_pay_again(shop, "freed")
    await shop.checkout.land(sale.envelope)
    await troubles.hurry(shop, "freed")
    await operator.settle(await shop.case("landed_after_release", "freed"), "dismiss")


async def test_an_order_paid_twice_says_so_and_its_case_is_dismissed(shop, operator):
    await operator.settle((await troubles.paid_twice(shop, "twice")).case, "dismiss")
    await operator.open("/orders/order-twice")
    assert (await operator.headlines())[0] == "Paid more than once"


async def test_accepting_another_transaction_leaves_a_case_about_the_first(shop, operator):
    await shop.sell("other", lands=False)
    await shop.checkout.land(paid := (await shop.sign("friend")).envelope)
    await operator.settle(await shop.case("overdue", "other"), "accept", tx_hash=paid.hash)
    await operator.settle(await shop.case("may_be_paid_twice", "other"), "dismiss")


async def test_silent_fulfilment_is_sent_the_same_confirmation_again(shop, operator):
    async def repeats():
        events = await shop.client.events(Topic.PAYMENTS_CONFIRMED)
        ids = [event["event_id"] for event in events if event["order_id"] == "order-quiet"]
        return len(ids) > 1 and ids

    await shop.sell("quiet")
    await operator.find(await shop.case("unacknowledged", "quiet"))
    await operator.act("redeliver")
    assert len(set(await eventually(repeats))) == 1
    await operator.act("dismiss")
    assert await operator.text(".heading .tag") == "Closed"


@pytest.mark.parametrize(
    "event, kind, headline",
    [
        ("refund", "already_refunded", "Paid, partly refunded"),
        ("dispute", "already_disputed", "Paid"),
    ],
)
async def test_a_card_that_was_already_taken_back_is_shown_as_such(
    shop, operator, event, kind, headline
):
    trouble = await getattr(troubles, kind)(shop, event)
    await operator.settle(trouble.case, "dismiss")

    async def adjustments():
        found = await shop.client.get("verifier", "/v1/adjustments", order_id=f"order-{event}")
        return found["items"]

    await eventually(adjustments)
    await operator.open(f"/search?q={trouble.paid_by}")
    assert f"{event.capitalize()}\n20.00 GBP" in await operator.text("#payment")
    assert (await operator.headlines())[0] == headline


async def test_a_charge_that_no_payment_names_is_dismissed(shop, operator):
    await operator.find((await troubles.unclaimed_success(shop, "stray")).case)
    facts = await operator.page.locator("#finding dt").all_inner_texts()
    assert "Arrived" in facts and "Closed at" not in facts
    await operator.act("dismiss")
    assert await operator.text(".heading .tag") == "Closed"


async def test_an_unknown_send_settled_as_sent_is_not_sent_again(shop, operator):
    await operator.settle((await troubles.unknown_send(shop, "lost")).case, "settle", tick="sent")
    await shop.receipt("lost", "api_accepted")
    assert shop.emails_for("lost") == 1


@pytest.mark.parametrize("kind", ["recipient_missing", "receipt_overdue"])
async def test_a_receipt_that_cannot_go_out_is_canceled(shop, operator, kind):
    await operator.settle((await getattr(troubles, kind)(shop, kind)).case, "cancel")
    assert shop.emails_for(kind) == 0


async def test_a_receipt_whose_items_do_not_add_up_is_sent_without_them(shop, operator):
    await operator.settle((await troubles.receipt_details_unusable(shop, "sums")).case, "amend")
    await shop.receipt("sums", "recipient_accepted")


async def test_a_refused_receipt_is_resent_to_a_corrected_address(shop, operator):
    case = (await troubles.receipt_refused(shop, "typo")).case
    await shop.client.put_recipient("cus-typo", "mended.typo@buyer.example")
    await operator.settle(case, "resend")
    await shop.receipt("typo", "recipient_accepted")
    await operator.open("/orders/order-typo")
    assert "mended.typo@buyer.example" in await operator.text("#receipt")


async def test_a_paused_provider_is_resumed(shop, operator):
    await operator.settle((await troubles.provider_paused(shop, "paused")).case, "resume")
    await shop.receipt("paused", "recipient_accepted")


async def test_a_bounced_address_is_freed_from_its_order_page(shop, operator):
    await shop.sell("gone", address="bounce")
    await shop.receipt("gone", "bounced")
    await operator.open("/orders/order-gone")
    assert (await operator.headlines())[:2] == ["Paid", "Bounced"]
    await operator.act("lift")
    await operator.open("/orders/order-gone")
    assert "Lift suppression" not in await operator.buttons()
    assert shop.emails_for("gone") == 1


async def test_an_unreadable_event_shows_its_body_to_operators_only(shop, operator, support):
    case = (await troubles.unreadable_event(shop, "moved")).case
    await support.find(case)
    assert "buyer.example" not in await support.text()
    await operator.find(case)
    assert await operator.text("pre") == troubles.UNREADABLE_BODY.decode()
    await operator.act("dismiss")
    assert await operator.text(".heading .tag") == "Closed"


async def test_a_refused_or_unusable_message_says_what_was_wrong_with_it(shop, operator):
    findings = {
        "payment_refused": "was refused: payment_id",
        "revision_refused": "was refused: revision_id",
        "acknowledgement_refused": "names no order that is paid",
        "refund_refused": "12.50 is left to refund",
        "customer_id_unusable": "receipt cannot be sent",
    }
    opened = await asyncio.gather(*(getattr(troubles, kind)(shop, kind) for kind in findings))
    for trouble, finding in zip(opened, findings.values(), strict=True):
        await operator.find(trouble.case)
        assert finding in await operator.text("#finding")
        await operator.act("dismiss")
        assert await operator.text(".heading .tag") == "Closed"


async def test_a_case_about_a_refund_shows_that_refund(shop, operator):
    findings = {
        "refund_not_sent": "12.50 is left to refund",
        "refund_exceeds_payment": "0.50 more than had arrived",
        "refund_may_be_lost": "requires a memo",
    }
    opened = await asyncio.gather(*(getattr(troubles, kind)(shop, kind) for kind in findings))
    for trouble, (kind, finding) in zip(opened, findings.items(), strict=True):
        await operator.find(trouble.case)
        assert finding in await operator.text("#finding")
        refund = await shop.client.get("verifier", f"/v1/refunds/rf-{kind}")
        assert refund["tx_hash"] in await operator.text(".refund")
        await operator.act("dismiss")
        assert await operator.text(".heading .tag") == "Closed"


async def test_a_refund_that_paid_another_amount_is_compared_and_recorded(shop, operator):
    message = await troubles.refund(shop, "slip", "5")
    [leg] = message["stellar"]["expected"]
    message["stellar"]["expected"] = [leg | {"amount": "4"}]
    await shop.client.call("POST", "verifier", "/v1/refunds", json=message)
    await operator.find(await shop.case("mismatch", "slip"))
    assert await operator.text("h1") == "A refund needs review"
    assert "What it paid is not what the refund's message said" in await operator.text("#finding")
    compared = await operator.page.locator(".refund .leg strong").all_inner_texts()
    assert compared == ["4.00 USDC", "5.00 USDC"]
    await operator.act("record")
    assert await operator.text(".heading .tag") == "Closed"
    assert "7.50 USDC" in await operator.text("#money header")


async def test_a_card_payment_that_cannot_be_read_is_closed(shop, operator):
    await operator.settle((await troubles.unreadable(shop, "newer")).case, "close")


async def test_a_kind_from_a_newer_release_is_shown_and_dismissed(shop, operator):
    """No service of this release can open it, so it is the one case that is written as a row."""
    async with shop.database("verifier") as db:
        await db.execute(
            "INSERT INTO cases (kind, subject, summary, detail, dismissible)"
            " VALUES ('from_a_newer_release', 'news', 'Something new happened.', '{}', true)"
        )
    await operator.settle(await shop.case("from_a_newer_release"), "dismiss")
    assert await operator.text("h1") == "From a newer release"


async def test_accepting_says_what_was_received_beside_what_was_ordered(shop, operator):
    await shop.sell("short", lands=False)
    await shop.checkout.land(paid := (await shop.sign("payer", "1.00", LOOKALIKE_USDC)).envelope)
    await operator.open("/orders/order-short")
    await operator.act("accept", tx_hash=paid.hash)
    received = "1.00 USDC (not the asset ordered)"
    assert f"{received}, for an order of 12.50 USDC" in await operator.text("[role=status]")
    assert f"Received\n{received}\nOrdered\n12.50 USDC" in await operator.text("#payment")


async def test_a_dead_letter_shows_its_bytes_and_every_failure(shop, operator):
    value = b'{"type": "payment.submitted", \xff\x00\xe2\x80\xae <b>'
    path = await shop.dead_letter(Topic.PAYMENTS_SUBMITTED, value)
    await operator.open("/dead-letters")
    await operator.follow(f"a[href='{path}']")
    assert await operator.text("pre") == r'{"type": "payment.submitted", \xff\x00\u202e <b>'
    assert await (await operator.page.request.get(f"{path}?download=true")).body() == value

    await operator.choose("replay")
    await operator.enter("reason", "Perhaps now")
    assert "refused again" in await operator.text("[role=alert]")
    await operator.follow("text=Go back")
    await operator.act("discard")
    kinds = await operator.page.locator(".lane").all_inner_texts()
    assert kinds == ["Refused", "Replayed", "Refused", "Discarded"]


async def test_a_dead_letter_whose_cause_is_gone_is_replayed(shop, operator):
    early = b'{"type":"fulfilment.acknowledged","version":1,"fulfilment_key":"fulfil:order-early"}'
    path = await shop.dead_letter(Topic.FULFILMENT_ACKNOWLEDGED, early)
    await shop.sell("early")
    await shop.payment("early", "confirmed")
    await operator.open(path)
    await operator.act("replay")
    await operator.open("/orders/order-early")
    assert (await operator.headlines())[2] == "Acknowledged"
