"""What each action would do now, worked out from fresh evidence before it is confirmed."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from counterfoil_contracts.credit_views import CreditHistory
from counterfoil_contracts.money import card_decimals, to_decimal
from counterfoil_contracts.payment_views import AcceptPreview, OrderHistory, PaymentView
from counterfoil_contracts.receipt_views import NextSend, ReceiptPage, SuppressionView
from counterfoil_contracts.refunds import RefundView
from counterfoil_operator import erasure
from counterfoil_operator.balances import balance_of
from counterfoil_operator.case_kinds import kind_of
from counterfoil_operator.client import Api
from counterfoil_operator.formats import amounts, arrived, money, sums, total, utc
from counterfoil_operator.orders import OrderDetails, read_order
from counterfoil_operator.targets import Target, read_payment

Fields = Mapping[str, str]


@dataclass(frozen=True)
class Preview:
    """Its text must not change while the facts stay the same, because a change refuses the action.

    `warnings` are reasons to think again, and keep a record out of a bulk action. `risk` is a
    warning that the operator has to accept. `payment` is shown beside what was expected. `body` is
    sent with the action, in place of the form's fields. `order` is one that the action changes
    although its record is not part of it, and decisions about that order guard the action too.
    """

    facts: Mapping[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    risk: str | None = None
    payment: PaymentView | None = None
    body: Mapping[str, object] | None = None
    order: OrderDetails | None = None


Previewer = Callable[[Api, Target, OrderDetails | None, Fields], Awaitable[Preview]]


async def nothing(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    return Preview()


async def accept(api: Api, target: Target, order: OrderDetails | None, fields: Fields) -> Preview:
    assert order
    # People separate several transactions with spaces or commas.
    named = {"tx_hashes": fields["tx_hash"].replace(",", " ").split()}
    path = f"{target.path}/accept-preview"
    preview = await api.query(target.service, path, AcceptPreview, named, slow=True)
    return _of_accept(preview, order, named)


async def give(api: Api, target: Target, _: OrderDetails | None, fields: Fields) -> Preview:
    """The order that matters is the chosen payment's, which is read before the preview is made."""
    named = {"payment_id": fields["payment_id"]}
    order = await read_order(api, (await read_payment(api, named["payment_id"])).order_id or "")
    if error := order.errors.get(target.service):
        raise error
    path = f"{target.path}/give-preview"
    preview = await api.query(target.service, path, AcceptPreview, named, slow=True)
    shown = _of_accept(preview, order, named)
    expected, received = sums(preview.payment.expected), sums(preview.payment.received)
    short = any(received.get(asset, 0) < amount for asset, amount in expected.items())
    warnings = ["It does not cover the order, which is fulfilled all the same."] * short
    facts = {"For order": order.order_id, **shown.facts}
    return replace(shown, facts=facts, warnings=warnings + shown.warnings, order=order)


async def record(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    refund = target.record
    assert isinstance(refund, RefundView)
    destinations = dict.fromkeys(each.destination for each in refund.sent)
    paid = total(refund.sent, {each.asset for each in refund.sent} - {refund.asset})
    return Preview({"Reported": total(refund.expected), "Paid": paid, "To": " ".join(destinations)})


async def abandon(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    refund = target.record
    assert isinstance(refund, RefundView)
    risk = None
    if refund.could_still_land:
        when = f"until {utc(refund.expires_at)} UTC" if refund.expires_at else "at any time"
        risk = f"It could still land {when}. If you make another, the buyer may be paid twice."
    return Preview({"Refund": total(refund.expected)}, risk=risk)


async def set_aside(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    credit = target.record
    assert isinstance(credit, CreditHistory)
    likely = " or ".join(each.order_id for each in credit.suggestions)
    warnings = [f"By its amount and time, it may be for {likely}."] if likely else []
    facts = {"Money": money(credit.amount, credit.asset), "Paid by": credit.payer or ""}
    return Preview(facts, warnings)


def _of_accept(preview: AcceptPreview, order: OrderDetails, named: Mapping[str, object]) -> Preview:
    assert order.history
    payment = preview.payment
    hashes = dict.fromkeys(credit.tx_hash or payment.tx_hash for credit in payment.received)
    payers = dict.fromkeys(credit.payer or payment.payer for credit in payment.received)
    facts = {
        "Confirms": f"{arrived(payment)}, for an order of {total(payment.expected)}",
        "Transaction": " and ".join(hashes),
        "Paid by": " and ".join(filter(None, payers)),
        "Paid at": f"{utc(payment.closed_at)} UTC" if payment.closed_at else "",
        "Fulfilment": "Is told to fulfil the order." if preview.fulfils_order else "",
        "Also closes": ", ".join(preview.closes_payments),
    }
    warnings = [] if preview.fulfils_order else [_ALREADY_PAID]
    if refunded_minor := preview.amount_refunded_minor:
        asset = payment.received[0].asset
        refunded = money(to_decimal(refunded_minor, card_decimals(asset)), asset)
        warnings.append(f"{refunded} of this money has already been refunded.")
    warnings += (f"It opens a case. {summary}" for summary in preview.opens_cases)
    warnings += (*_taken_back(order, payment), *_dismissals(order))
    body = {**named, "order_version": order.history.version}
    return Preview(facts, warnings, payment=payment, body=body)


_ALREADY_PAID = "Another payment has paid this order, so this one would be an extra to refund."


def holds_money(payment: PaymentView) -> bool:
    """One that was claimed twice shows the other payment's money, unless it is a request."""
    is_request = payment.outstanding is not None
    return bool(payment.received) and (is_request or payment.reason != "claimed_twice")


async def close(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    payment = target.record
    assert isinstance(payment, PaymentView)
    if not holds_money(payment):
        return Preview()
    return Preview({"Money": f"{arrived(payment)} has arrived. Closing does not refund it."})


async def release(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    assert isinstance(target.record, OrderHistory)
    if warning := target.record.release_warning:
        return Preview(risk=f"The customer could pay twice. {warning}")
    return Preview({"Risk": "No payment that this releases can still land."})


async def redeliver(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    assert order and order.history
    sent = ", ".join(f"{it.payment.payment_id} ({arrived(it.payment)})" for it in order.balances)
    fulfilment = order.history.fulfilment
    taken = fulfilment.acknowledged_at if fulfilment else None
    facts = {"Confirms": sent, "Acknowledged": f"{utc(taken)} UTC" if taken else ""}
    warnings = [text for each in order.balances for text in _taken_back(order, each.payment)]
    if order.balances and warnings and not any(any(it.kept.values()) for it in order.balances):
        warnings.insert(0, "The shop has kept none of this order's money, and it may be shipped.")
    return Preview(facts, [*warnings, *_dismissals(order)])


async def resend(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    send = await api.get(target.service, f"{target.path}/next-send", NextSend)
    warnings = [f"It cannot go out now, because {send.obstacle}."] if send.obstacle else []
    return Preview({"Goes to": send.address or ""}, warnings)


async def settle(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    send = await api.get(target.service, f"{target.path}/next-send", NextSend)
    unless = send.obstacle and f"It cannot go out now, because {send.obstacle}."
    goes_to = send.address and f"It goes to {send.address}."
    return Preview({"If it was not sent": " ".join(filter(None, [goes_to, unless]))})


async def dismiss(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    due = order.refunds_due if order else []
    return Preview({"No refund seen yet": " ".join(due)})


async def lift(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    assert isinstance(target.record, SuppressionView)
    held = await api.get(target.service, f"{target.path}/receipts", ReceiptPage)
    count = f"{len(held.items)}{' or more' if held.next_cursor else ''}"
    complained = target.record.cause == "complained"
    warnings = ["Its owner marked one of our emails as spam."] if complained else []
    return Preview({"Receipts to resend afterwards": count if held.items else ""}, warnings)


def _taken_back(order: OrderDetails, payment: PaymentView) -> Iterator[str]:
    balance = balance_of(payment, order.adjustments)
    for what, how_much in (
        ("was refunded", balance.refunded),
        ("is being refunded", balance.refunding),
        ("is withheld in a dispute", balance.disputed),
    ):
        if how_much:
            yield f"{amounts(how_much)} of {payment.payment_id} {what}."


def _dismissals(order: OrderDetails) -> Iterator[str]:
    """A dismissal is often the only record that an order was refunded or dealt with by hand."""
    for case in (item.record for item in order.cases):
        if case.dismissed and case.closed_at:
            yield (
                f"{case.closed_by} dismissed the case “{kind_of(case.kind).title}” at"
                f" {utc(case.closed_at)} UTC: {case.resolution}"
            )


async def erase(api: Api, target: Target, order: OrderDetails | None, _: Fields) -> Preview:
    found = target.record
    assert isinstance(found, erasure.CustomerRecord)
    facts = {
        "Customer ids": ", ".join(found.names.customer_ids),
        "Addresses": ", ".join(found.names.addresses),
        "Keeps": erasure.KEPT,
        "Cannot reach": erasure.NOT_REACHED,
    }
    warnings = []
    if found.unfinished_orders:
        warnings.append(
            f"Orders that are not yet settled or sent to fulfilment: {found.unfinished_orders:,}."
            " Fulfilment will get them without their description, metadata and item names."
        )
    has_recipient = found.names.customer_ids and found.names.addresses
    if not (found.orders or found.dead_letters or has_recipient):
        warnings.append("No order, recipient or dead letter has this name. Check its spelling.")
    return Preview(facts, warnings)
