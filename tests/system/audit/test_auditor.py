"""A clean history passes, and each way of spoiling it is caught by the check meant for it."""

import ast
from pathlib import Path

import orjson
import pytest
from stellar_sdk import Keypair, MuxedAccount

from tests.system.audit import (
    auditor,
    credit_notes,
    credits,
    leaks,
    payments,
    progress,
    receipts,
    refunds,
    requests,
    revisions,
)
from tests.system.audit.history import PRICE, TILL_PRICE, History
from tests.system.audit.record import (
    ADJUSTED,
    CONFIRMED,
    RECEIPTS,
    RESOLVED,
    STATUS,
    Asked,
    AskedRefund,
    Decision,
    Email,
    Report,
    Stall,
)


def refund(h, name="rf", *, lands=True, said="succeeded", submit=True):
    """Of the whole price of `paid`."""
    back = PRICE._replace(destination="GADA")
    terms = Asked("paid", "o-paid", "testnet", name, (back,), submit)
    h.more.setdefault("refunds", []).append(AskedRefund(name, terms))
    if lands:
        h.land(reference=name, credits=(back,), source=name)
    if said:
        event = {"adjustment_id": name, "status": said, "amount": "12.5"}
        h.topics[ADJUSTED].append(h.topics[ADJUSTED][0] | event)


def refund_twice(h, **how):
    refund(h, **how)
    refund(h, "again", **how)


def confirm_by_outer_hash(h):
    h.change("bare", reference="outer", payer=None)
    h.confirm("bare", "outer")


def fulfil_an_order_again(h):
    h.change("bare", order_id="o-paid", payer=None)
    h.land(reference="h3")
    h.confirm("bare", "h3")


def submit_two_attempts(h):
    h.change("paid", submit=True)
    h.change("bare", order_id="o-paid", submit=True)
    h.land(reference="h3")


def call_a_paying_rival_harmless(h):
    h.land(reference="rival", source="GB", sequence=0)
    h.settle("late", "definitively_failed", "superseded")


def leave_a_match_in_review(h):
    h.land(reference="h3", payers=frozenset({"GC"}))
    h.settle("bare", "needs_review", "unreadable")


def leave_a_match_in_review_without_its_money(h):
    leave_a_match_in_review(h)
    h.tables.payments["bare"]["verdict"] = '{"transfer": {"tx_hash": "h3", "received": []}}'


def also_credit(credit):
    def spoil(h):
        h.world.transfers[0] = h.world.transfers[0]._replace(credits=(PRICE, credit))

    return spoil


def call_a_taken_credit_surplus(h):
    h.topics[CONFIRMED][0]["received"][0]["credit_id"] = "inner:0"
    h.tables.open_cases.append({"subject": "inner:0", "kind": "surplus"})


def release_by_itself(spoil):
    def both(h):
        spoil(h)
        h.release("bare", asked=False)

    return both


def call_a_lone_attempt_unsent(h):
    h.change("bare", submit=True)
    h.settle("bare", "closed", "unsent")


def pay_an_order_again_in_silence(h):
    fulfil_an_order_again(h)
    h.topics[CONFIRMED][-1]["fulfils_order"] = False


def land_after_a_close_in_silence(h):
    h.land(reference="h2")
    h.settle("late", "closed", "operator")


def step_back_under_cover_of_a_resend(h):
    h.more["decisions"].append(Decision("resend", "paid"))
    say_of_the_receipt("delayed")(h)


def leave_unsent(state):
    def spoil(h):
        h.world.emails.clear()
        h.more |= {"erasures": {}, "decisions": [Decision("recheck", "paid")]}
        h.tables.receipts["paid"]["state"] = state

    return spoil


def say_of_the_receipt(state):
    return lambda h: h.topics[RECEIPTS].append(
        h.topics[RECEIPTS][0] | {"state": state, "state_version": 3}
    )


def posted(h):
    return [value for topic in (STATUS, ADJUSTED, RESOLVED) for value in h.record().topics[topic]]


def log(text):
    return lambda h: h.more["texts"].update(log=text)


def _dust_has_a_case(history):
    detail = '{"destination": "GTILL", "asset": "native", "amount": "0.0000001"}'
    history.tables.open_cases.append({"subject": "c", "kind": "unclaimed_credit", "detail": detail})


SPOILS = {
    progress.no_stall_is_silent: [lambda h: h.more.update(stalls=[Stall("verifier outbox", ())])],
    requests.requests_lapse_only_unpaid: [
        lambda h: h.request("closed", "lapsed", TILL_PRICE),
        lambda h: h.request("closed", "lapsed", pay_by=200),
    ],
    requests.requests_end_as_the_ledger_says: [
        lambda h: h.request("awaiting_customer", None),
        lambda h: h.request("needs_review", "mismatch", TILL_PRICE),
        lambda h: h.request("needs_review", "claimed_twice", TILL_PRICE),
        lambda h: h.request("needs_review", "mismatch", TILL_PRICE._replace(units=1)),
    ],
    requests.money_to_a_watched_account_is_shown: [
        lambda h: h.request("closed", "lapsed", TILL_PRICE, pay_by=100),
    ],
    requests.spam_opens_no_case: [_dust_has_a_case],
    refunds.refunds_end_as_they_really_did: [
        lambda h: refund(h, lands=False),
        lambda h: refund(h, said="failed"),
        lambda h: refund(h, lands=False, said="failed"),
    ],
    refunds.we_never_refund_more_than_arrived: [refund_twice],
    refunds.every_refund_ends_or_is_in_a_case: [
        lambda h: refund(h, said=None),
        lambda h: refund(h, lands=False, said=None),
    ],
    refunds.every_excess_refund_is_in_a_case: [lambda h: refund_twice(h, submit=False)],
    payments.confirmed_only_on_evidence: [
        lambda h: h.request("confirmed", "matched", TILL_PRICE._replace(units=1)),
        lambda h: h.request("confirmed", "matched", TILL_PRICE, pay_by=100),
        lambda h: h.world.transfers.clear(),
        lambda h: h.change("paid", expected=(PRICE._replace(units=PRICE.units + 1),)),
        lambda h: h.change("paid", expected=(PRICE._replace(asset="USDC:G"),)),
        lambda h: h.change("paid", expected=(PRICE._replace(destination="GOTHER"),)),
        lambda h: h.change("paid", expected=(PRICE, PRICE)),
        lambda h: h.change("paid", payer="GSOMEONE"),
        lambda h: h.change("paid", network="public"),
        lambda h: h.topics[CONFIRMED][0]["received"][0].update(amount="13"),
        lambda h: h.topics[CONFIRMED][0]["received"].clear(),
        lambda h: h.confirm("bare", "inner", "operator"),
    ],
    payments.failed_only_on_proof: [
        lambda h: h.land(reference="h2"),
        lambda h: h.change("late", max_time=200),
        lambda h: h.tables.payments["late"].update(updated_at=101),
        lambda h: h.settle("bare", "definitively_failed", "expired"),
        lambda h: h.settle("late", "definitively_failed", "failed_in_ledger"),
        call_a_paying_rival_harmless,
    ],
    credits.each_credit_pays_once: [confirm_by_outer_hash],
    credits.every_credit_is_taken_or_in_a_case: [
        also_credit(PRICE),
        also_credit(PRICE._replace(asset="USDC:G")),
        leave_a_match_in_review_without_its_money,
    ],
    credits.no_case_shows_a_credit_that_is_taken: [call_a_taken_credit_surplus],
    payments.each_order_is_fulfilled_once: [fulfil_an_order_again],
    payments.we_never_charge_twice: [
        submit_two_attempts,
        release_by_itself(submit_two_attempts),
        lambda h: h.world.intents.update(pi_1={"idempotency_keys": ["a", "b"]}),
    ],
    payments.messages_are_committed_with_their_change: [
        lambda h: h.tables.payments["paid"].update(state="confirmation_pending", version=1),
        lambda h: h.tables.payment_evidence.clear(),
    ],
    payments.repeats_are_identical: [
        lambda h, topic=topic: h.topics[topic].append(h.topics[topic][0] | {"event_id": "another"})
        for topic in (CONFIRMED, STATUS, RECEIPTS, ADJUSTED, RESOLVED)
    ],
    payments.settled_results_stand: [lambda h: h.settle("paid", "needs_review", "mismatch")],
    payments.evidence_is_only_appended: [
        lambda h: h.tables.payment_evidence.pop(),
        lambda h: h.tables.payment_evidence[0].update(digest=2),
    ],
    revisions.revisions_are_answered_truly: [
        lambda h: h.change("late", max_time=0),
        lambda h: h.topics[RESOLVED][1].update(outcome="charge_afresh"),
        lambda h: h.topics[RESOLVED][1].update(received=[]),
        lambda h: h.topics[RESOLVED][0].update(outcome="adjust", paid_by="late"),
        lambda h: h.more["revisions"].clear(),
    ],
    revisions.every_revision_is_answered: [
        lambda h: h.topics[RESOLVED].pop(0),
        lambda h: h.topics[RESOLVED][1].update(outcome="charge_afresh"),
        lambda h: h.release("bare"),
    ],
    leaks.the_erased_are_not_mailed: [lambda h: h.tables.attempts["a1"].update(started_at=51)],
    leaks.the_erased_are_forgotten: [
        lambda h: h.more["stored"].update(recipients="(c,a@x.org)"),
        lambda h: h.more["stored"].update(events=b"To: a@x.org".hex()),
    ],
    progress.every_status_is_posted: [
        lambda h: h.more.update(statuses=posted(h)[1:]),
        lambda h: h.more.update(statuses=[*posted(h), b'{"order_id":"invented"}']),
    ],
    progress.stray_money_is_shown: [pay_an_order_again_in_silence, land_after_a_close_in_silence],
    receipts.receipts_only_for_confirmed_payments: [
        lambda h: h.world.emails.append(Email("a2", "a@x.org", "late")),
        lambda h: h.change("paid", wants_receipt=False),
        lambda h: h.change("paid", recipient="b@x.org"),
    ],
    receipts.nobody_is_mailed_twice: [
        lambda h: h.world.emails.append(Email("a1", "a@x.org")),
        lambda h: h.world.emails.append(Email("forgotten", "a@x.org", "paid")),
        lambda h: h.world.emails.append(Email("forgotten", "a@x.org")),
    ],
    receipts.only_interrupted_sends_are_unknown: [say_of_the_receipt("unknown")],
    receipts.receipts_claim_only_what_happened: [lambda h: h.world.emails.clear()],
    receipts.receipts_never_step_back: [
        say_of_the_receipt("delayed"),
        step_back_under_cover_of_a_resend,
    ],
    credit_notes.no_credit_note_is_mailed_twice_or_astray: [
        lambda h: h.world.emails.append(Email("c1", "a@x.org", "paid")),
        lambda h: h.tables.attempts["c1"].update(payment_id="late"),
    ],
    credit_notes.every_refund_has_its_credit_note: [
        lambda h: h.tables.credit_notes.clear(),
        lambda h: h.topics[ADJUSTED][0].update(status="pending"),
        lambda h: h.topics[ADJUSTED].append(
            h.topics[ADJUSTED][0] | {"status": "failed", "state_version": 2}
        ),
        lambda h: h.tables.credit_notes[0].update(state="failed", cause="refund_failed"),
        lambda h: h.tables.credit_notes[0].update(state="queued"),
        lambda h: h.world.emails.pop(),
    ],
    leaks.nothing_private_is_emitted: [
        log(b"to ada@example.org"),
        log(b"?to=ada%40example.org"),
        log(b"Bearer MARKED"),
        log(b"cf-ada@example.org"),
        lambda h: h.more.update(statuses=[b'{"order_id":"ada@example.org"}']),
        log(b'"SB' + b"A2" * 27 + b'"'),
        lambda h: h.topics[STATUS][0].update(detail="ada@example.org"),
    ],
    progress.acknowledged_input_survives: [
        lambda h: h.tables.payments.pop("bare"),
        lambda h: h.tables.receipts.clear(),
        lambda h: h.world.reports.append(Report("a1", "bounced")),
        lambda h: h.topics[ADJUSTED].clear(),
    ],
    progress.every_change_is_published: [
        lambda h: h.topics[CONFIRMED].clear(),
        lambda h: h.topics[CONFIRMED][0].update(fulfils_order=False),
        lambda h: h.topics[STATUS].pop(),
        lambda h: h.topics[STATUS][-1].update(reason="held"),
        lambda h: h.topics[RECEIPTS].clear(),
        lambda h: h.more.update(fulfilments=[]),
    ],
    progress.decidable_payments_are_decided: [
        lambda h: h.tables.open_cases.clear(),
        lambda h: h.settle("late", "confirmation_pending", None),
        lambda h: h.settle("bare", "closed", "operator"),
        leave_a_match_in_review,
        call_a_lone_attempt_unsent,
        release_by_itself(lambda h: h.tables.open_cases.clear()),
        lambda h: h.change("late", intended=("confirmed",)),
    ],
    progress.receipts_are_sent_or_shown: [
        *map(leave_unsent, ("queued", "unknown", "suppressed", "failed"))
    ],
    progress.refusals_are_kept: [lambda h: h.tables.dead_letters.clear()],
}


def test_a_clean_history_passes():
    history = History()
    history.more["statuses"] = posted(history)
    assert auditor.audit(history.record()) == []


def test_a_further_credit_may_be_in_a_case_or_pay_another_order():
    in_a_case, batched = History(), History()
    second = {"destination": "GSHOP", "asset": "native", "amount": "12.5", "credit_id": "inner:1"}
    for history in (in_a_case, batched):
        also_credit(PRICE)(history)
    detail = orjson.dumps(second | {"tx_hash": "inner"})
    in_a_case.tables.open_cases.append({"subject": "inner:1", "kind": "surplus", "detail": detail})
    confirm_by_outer_hash(batched)
    batched.topics[CONFIRMED][-1]["received"] = [second]
    batched.more["revisions"].pop()
    assert auditor.audit(in_a_case.record()) == auditor.audit(batched.record()) == []


def test_our_own_message_id_is_no_address():
    history = History()
    log(b"<cf-" + b"0a" * 16 + b"@shop.example>")(history)
    assert auditor.audit(history.record()) == []


@pytest.mark.parametrize("muxed_ids", [(7, None), (None, 7), (7, 8)])
def test_a_rival_that_paid_the_same_account_under_another_muxed_id_belongs_in_review(muxed_ids):
    shop = Keypair.from_raw_ed25519_seed(bytes(32)).public_key
    ours, theirs = (MuxedAccount(shop, each).universal_account_id for each in muxed_ids)
    history = History()
    history.change("bare", expected=(PRICE._replace(destination=ours),), source="GC")
    rival = {"source": "GC", "sequence": 0, "credits": (PRICE._replace(destination=theirs),)}
    history.land(reference="rival", **rival)

    history.settle("bare", "needs_review", "possibly_paid_elsewhere")
    assert auditor.audit(history.record()) == []
    history.settle("bare", "definitively_failed", "superseded")
    assert "wrongly_failed" in {each.kind for each in auditor.audit(history.record())}


@pytest.mark.parametrize("check", [*auditor.ALWAYS, *auditor.AT_REST], ids=lambda c: c.__name__)
def test_every_check_can_fail(check):
    for number, spoil in enumerate(SPOILS[check]):
        history = History()
        spoil(history)
        record = history.record()
        found = {violation[:3] for violation in check(record)}
        assert found, f"spoil {number} went unnoticed"
        assert found <= {violation[:3] for violation in auditor.audit(record)}


def test_an_operator_may_accept_a_payment_and_resend_a_receipt():
    history = History()
    history.land(reference="elsewhere")
    history.confirm("bare", "elsewhere", "operator")
    history.note("bare", "accept")
    history.more["revisions"].pop()
    history.world.emails.append(Email("a2", "a@x.org", "paid"))
    history.more["decisions"] += [Decision("accept", "bare"), Decision("resend", "paid")]
    assert auditor.audit(history.record()) == []


def test_the_auditor_imports_nothing_from_the_product():
    product = ("counterfoil", "payment_verifier", "receipt_sender", "event_ingest")
    for path in Path(auditor.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", None) or node.names[0].name
                assert not name.startswith(product), f"{path.name} imports {name}"
