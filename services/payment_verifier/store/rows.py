"""Converts between rows and values. Columns come in the order that `sql` lists them."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import datetime
from typing import Any

import orjson
from asyncpg import Record
from pydantic import TypeAdapter

from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.domain.adjustments import StoredAdjustment
from payment_verifier.domain.checks import PaymentSnapshot
from payment_verifier.domain.order import Order, Revision
from payment_verifier.domain.payment import FINAL, Payment, Schedule, Submitting
from payment_verifier.domain.rail_rules import Rails
from payment_verifier.domain.refund import Refund

# Calling an enum costs ten times as much as a dictionary does.
_STATES = {state.value: state for state in PaymentState}
_REASONS: dict[str | None, Reason | None] = {reason.value: reason for reason in Reason}
_REASONS[None] = None
_SUBMITTING = {submitting.value: submitting for submitting in Submitting}
_REVISIONS = TypeAdapter(list[Revision])


def to_orders(rows: Sequence[Record], rails: Rails) -> dict[str, Order]:
    orders: dict[str, Order] = {}
    for row in rows:
        order = orders.get(row[0])
        if order is None:
            order = orders[row[0]] = _to_order(*row[:10])
        if row[10] is not None:
            payment = to_payment(row[10:28], rails)
            if row[28] is not None:
                payment.schedule = Schedule(*row[28:])
            if isinstance(payment, Refund):
                order.refunds.append(payment)
            else:
                order.payments.append(payment)
    for order in orders.values():
        order.payments.sort(key=lambda payment: payment.position)
        order.refunds.sort(key=lambda refund: refund.position)
    return orders


def _to_order(order_id: str, *row: Any) -> Order:
    fulfilled_by, acknowledge_by, acknowledged_at, refusals, released, released_ids = row[:6]
    revisions, dismissals, mended = row[6:]
    return Order(
        order_id,
        revisions=_REVISIONS.validate_json(revisions) if revisions else [],
        refusals=refusals,
        refusals_released=released,
        refusals_mended=mended,
        released_payment_ids=orjson.loads(released_ids) if released_ids else [],
        fulfilled_by=fulfilled_by,
        acknowledge_by=acknowledge_by,
        acknowledged_at=acknowledged_at,
        dismissals=dismissals,
    )


def from_order(order: Order) -> tuple[Any, ...]:
    return (
        order.order_id,
        order.fulfilled_by,
        order.acknowledge_by,
        order.acknowledged_at,
        order.refusals,
        order.refusals_released,
        orjson.dumps(order.released_payment_ids).decode() if order.released_payment_ids else None,
        _REVISIONS.dump_json(order.revisions).decode() if order.revisions else None,
        order.dismissals,
        order.refusals_mended,
    )


def to_payment(row: Sequence[Any] | Record, rails: Rails) -> Payment:
    payment = (Refund if row[0].startswith(REFUND_SUBJECT) else Payment)(rails, *row)
    payment.aliases = payment.aliases or []
    payment.state = _STATES[payment.state]
    payment.reason = _REASONS[payment.reason]
    payment.submitting = _SUBMITTING[payment.submitting]
    return payment


def from_payment(payment: Payment) -> tuple[Any, ...]:
    return (
        payment.payment_id,
        payment.order_id,
        payment.position,
        # Null leaves it as it is. A message that is new or has changed is already parsed.
        payment.parsed_message and payment.parsed_message.customer_id,
        payment.network,
        payment.reference,
        " ".join(payment.aliases) or None,
        payment.state,
        payment.reason,
        payment.version,
        payment.submitting,
        payment.released,
        payment.stored_at,
        payment.updated_at,
        payment.expires_at,
        payment.request_json,
        # They stay in the evidence. Once it is settled, only a request's rail reads them here.
        "{}" if payment.state in FINAL and not payment.is_request else payment.facts_json,
        payment.repeats,
        payment.verdict_json,
    )


def from_schedule(payment: Payment, schedule: Schedule) -> tuple[Any, ...]:
    return (
        payment.payment_id,
        payment.network,
        payment.stored_at,
        payment.state is PaymentState.CONFIRMATION_PENDING
        and not (payment.released or payment.is_refund),
        schedule.due_at,
        schedule.deadline_at,
        schedule.overdue,
        schedule.checks,
        schedule.leased,
        schedule.prompted,
        schedule.memory_json,
        schedule.observed,
    )


def from_adjustment(stored: StoredAdjustment) -> tuple[object, ...]:
    return (*astuple(stored.report), *stored.payment, stored.state_version, stored.updated_at)


def snapshot_of(payment: Payment, now: datetime) -> PaymentSnapshot:
    """A payment as a rail reads it, for a lookup that is not one of its scheduled checks."""
    return PaymentSnapshot(
        payment_id=payment.payment_id,
        order_id=payment.order_id,
        network=payment.network,
        reference=payment.reference,
        state=payment.state,
        reason=payment.reason,
        version=payment.version,
        stored_at=payment.stored_at,
        expires_at=payment.expires_at,
        may_submit=False,
        facts=orjson.loads(payment.facts_json),
        memory={},
        checks=0,
        leased=False,
        now=now,
        request_json=payment.request_json,
    )


def to_snapshot(row: Record, *, leased: bool) -> PaymentSnapshot:
    payment_id, order_id, network, reference, state, reason, version, stored_at = row[:8]
    expires_at, submitting, facts, memory, checks, request, now = row[8:]
    return PaymentSnapshot(
        payment_id=payment_id,
        order_id=order_id,
        network=network,
        reference=reference,
        state=_STATES[state],
        reason=_REASONS[reason],
        version=version,
        stored_at=stored_at,
        expires_at=expires_at,
        may_submit=submitting == Submitting.ALLOWED,
        facts=orjson.loads(facts),
        memory=orjson.loads(memory),
        checks=checks,
        leased=leased,
        now=now,
        request_json=request,
    )
