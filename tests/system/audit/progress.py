"""Checks that hold once the faults have stopped and the services have had time to catch up."""

from collections import Counter
from collections.abc import Iterator

import orjson

from tests.system.audit import credits, truth
from tests.system.audit.record import (
    ADJUSTED,
    CONFIRMED,
    RESOLVED,
    STATUS,
    Record,
    Row,
    Violation,
    grouped,
)

_HARMLESS = ("delivered", "recipient_accepted", "delayed")
_WAITING = ("confirmation_pending", "needs_review")


def acknowledged_input_survives(record: Record) -> Iterator[Violation]:
    tables = record.tables
    for asked in record.asked:
        row = tables.payments.get(asked.payment_id)
        if asked.acknowledged and row is None:
            yield Violation(
                "G8", "lost", asked.payment_id, "it was acknowledged, and is not stored"
            )
        owed = row and row["state"] == "confirmed" and asked.wants_receipt
        if owed and asked.payment_id not in tables.receipts:
            yield Violation("G8", "lost", asked.payment_id, "it has no receipt")
    for attempt_id, state in record.world.reports:
        if state not in tables.attempts.get(attempt_id, {}).get("facts", ()):
            yield Violation("G8", "lost", attempt_id, f"the news that it was {state} is gone")
    known = {event["adjustment_id"]: event for event in _by_version(record.events(ADJUSTED))}
    for refund_id, refund in record.world.refunds.items():
        event = known.get(refund_id, {})
        if (event.get("status"), event.get("amount_minor")) != (refund["status"], refund["amount"]):
            yield Violation("G8", "lost", refund_id, f"Stripe's {refund['status']} is unpublished")


def every_change_is_published(record: Record) -> Iterator[Violation]:
    tables = record.tables
    for rows, events in (
        (tables.payments, record.events(STATUS, "payment.status")),
        (tables.receipts, record.receipt_statuses),
    ):
        last = {e["payment_id"]: (e["state"], e.get("reason")) for e in _by_version(events)}
        for payment_id, row in rows.items():
            if last.get(payment_id) != (now := (row["state"], row.get("reason"))):
                detail = f"it is {now}, and the topic says {last.get(payment_id)}"
                yield Violation("G4", "lost", payment_id, detail)
    routes = {"topic": record.events(CONFIRMED)}
    if record.fulfilments is not None:
        routes["webhook"] = list(map(orjson.loads, record.fulfilments))
    for route, events in routes.items():
        told = {event["payment_id"] for event in events}
        fulfilled = {event["order_id"] for event in events if event["fulfils_order"]}
        for payment_id, row in tables.payments.items():
            if row["state"] == "confirmed" and (
                payment_id not in told or row["order_id"] not in fulfilled
            ):
                yield Violation("G4", "lost", payment_id, f"fulfilment was not told by {route}")


def every_status_is_posted(record: Record) -> Iterator[Violation]:
    if record.statuses is not None:
        posted = set(record.statuses)
        published = {v for t in (STATUS, ADJUSTED, RESOLVED) for v in record.topics.get(t, ())}
        for value in published ^ posted:
            detail = f"only one of the topic and the status webhook has {value.decode()}"
            yield Violation("G4", "lost", orjson.loads(value)["order_id"], detail)


def decidable_payments_are_decided(record: Record) -> Iterator[Violation]:
    world = record.world
    attempts = grouped((asked.order_id, asked) for asked in record.asked)
    takers = credits.takers(record)
    for payment_id, row in record.tables.payments.items():
        asked = record.asked_by_id.get(payment_id)
        if asked is None:
            yield Violation("G9", "stuck", payment_id, "it is stored, but should have been refused")
            continue
        if asked.intended and row["state"] not in asked.intended:
            detail = f"it is {row['state']} ({row['reason']}), and was meant to be {asked.intended}"
            yield Violation("G9", "stuck", payment_id, detail)
        if asked.request:
            continue
        if row["reason"] == "operator" and {"accept", "close"} & {
            *record.decided.get(payment_id, ())
        }:
            continue
        transfer = world.by_hash.get(asked.reference)
        taken = takers.get(transfer.reference, ()) if transfer else ()
        by_others = Counter(credit for taker, _, credit in taken if taker != payment_id)
        left = list((Counter(transfer.credits if transfer else ()) - by_others).elements())
        # An accept closes the order's other payments in review whose money it took.
        if (row["state"], row["reason"]) == ("closed", "operator") and taken and not left:
            continue
        claimed = bool(by_others) and not truth.can_meet(asked.expected, left)
        fair = truth.fair_states(asked, world, claimed_by_another=claimed)
        held = asked.submit and len(attempts[asked.order_id]) > 1 and not transfer
        released = row["released"] and asked.order_id in record.released
        if row["reason"] == "unsent" and held and "definitively_failed" not in fair:
            continue
        if row["state"] not in fair:
            detail = f"it is {row['state']} ({row['reason']}), and should be {sorted(fair)}"
            yield Violation("G9", "stuck", payment_id, detail)
        elif row["state"] in _WAITING and not released and payment_id not in record.cases:
            yield Violation("G9", "stuck", payment_id, f"it is {row['state']} with no case")


def stray_money_is_shown(record: Record) -> Iterator[Violation]:
    """Money that paid an order again, or came for a payment that is closed, needs a person."""
    evidence = record.tables.payment_evidence
    reviewed = {row["subject"] for row in evidence if row["state"] == "needs_review"}
    # After a restore, only what was published shows that an operator had reviewed a payment.
    statuses = record.events(STATUS)
    reviewed |= {each["payment_id"] for each in statuses if each.get("state") == "needs_review"}
    for payment_id, row in record.tables.payments.items():
        first = record.fulfilled_by.get(row["order_id"], row)["payment_id"]
        cases = record.cases.get(payment_id, ())
        if row["state"] == "confirmed" and first != payment_id and "paid_twice" not in cases:
            yield Violation("G9", "stuck", payment_id, "it paid its order again, with no case")
        if row["state"] == "closed" and (asked := record.asked_by_id.get(payment_id)):
            transfer = record.world.by_hash.get(asked.reference)
            seen = cases or payment_id in reviewed
            if transfer and transfer.successful and not seen:
                yield Violation("G9", "stuck", payment_id, "it was closed and landed, with no case")


def receipts_are_sent_or_shown(record: Record) -> Iterator[Violation]:
    bounced = {one.attempt_id for one in record.world.reports if one.state not in _HARMLESS}
    barred = {email.recipient for email in record.world.emails if email.attempt_id in bounced}
    for payment_id, row in record.tables.receipts.items():
        asked, state = record.asked_by_id.get(payment_id), row["state"]
        recipient, flaw = asked and asked.recipient, None
        canceled = "cancel" in record.decided.get(payment_id, ())
        if state in ("queued", "unknown") and row["receipt_key"] not in record.cases:
            flaw = f"its receipt is {state} with no case"
        elif state == "queued" and recipient:
            flaw = "its receipt has an address, and is still queued"
        elif not recipient or recipient in barred:
            continue
        elif state == "suppressed" and recipient not in record.erasures:
            flaw = "its receipt is suppressed, though that address never bounced"
        elif state == "failed" and row["receipt_key"] not in record.cases and not canceled:
            flaw = "its receipt failed with no case"
        if flaw:
            yield Violation("G9", "stuck", payment_id, flaw)


def refusals_are_kept(record: Record) -> Iterator[Violation]:
    kept = {(row["topic"], row["partition"], row["offset"]) for row in record.tables.dead_letters}
    for place in set(record.poison) - kept:
        yield Violation("G9", "lost", str(place), "a refused message left no dead letter")


def _by_version(events: list[Row]) -> list[Row]:
    return sorted(events, key=lambda event: event["state_version"])


def no_stall_is_silent(record: Record) -> Iterator[Violation]:
    for stall in record.stalls:
        if not stall.signals:
            detail = "it stood still for a minute, and no health check or alert said so"
            yield Violation("G9", "silent_stalls", stall.queue, detail)
