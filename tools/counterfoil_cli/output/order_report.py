"""Prints an order, and the commands that an operator can run on a record."""

from collections.abc import Iterable, Iterator

from rich.table import Table
from rich.text import Text

from counterfoil_cli.output.terminal import facts, headline, plain, table
from counterfoil_cli.session import Session
from counterfoil_contracts.payment_views import PaymentView
from counterfoil_contracts.receipt_views import ReceiptView
from counterfoil_contracts.refunds import RefundView
from counterfoil_operator import formats, targets
from counterfoil_operator.case_kinds import kind_of_case
from counterfoil_operator.headlines import REFUND_STATUSES, STATES, of_payment, summarise
from counterfoil_operator.orders import OrderDetails
from counterfoil_operator.targets import Target

Offer = dict[str, object]

_GROUPS = {
    **dict.fromkeys(("recheck", "accept", "close"), "payments "),
    **dict.fromkeys(("resend", "settle", "cancel", "resume"), "receipts "),
    **dict.fromkeys(("replay", "discard"), "dead-letters "),
    **dict.fromkeys(("give", "set-aside"), "credits "),
    **dict.fromkeys(("record", "abandon"), "refunds "),
    "lift": "suppressions ",
    "dismiss": "cases ",
}


def offer(session: Session, action: str, target: Target, case: str | None = None) -> Offer:
    name = f"cases {action}" if case else _GROUPS.get(action, "") + action
    command = session.command(name, case or target.id, "--if-version", str(target.version))
    return {"action": action, "target": target.id, "version": target.version, "command": command}


def offers(session: Session, records: Iterable[Target]) -> list[Offer]:
    return [offer(session, action, target) for target in records for action in target.actions]


def print_offers(session: Session, offered: list[Offer]) -> None:
    if offered:
        session.out.section("What an operator can do")
    for each in offered:
        session.out.line(each["command"], "cyan")


def targets_of(order: OrderDetails) -> Iterator[Target]:
    if order.history:
        yield from targets.payments_of(order.history)
        yield from targets.refunds_of(order.history)
        yield targets.of_order(order.history)
    for receipt in order.emails:
        yield targets.of_receipt(receipt)
        if receipt.suppression:
            yield targets.of_suppression(receipt.suppression)


def comparison(payment: PaymentView) -> Table:
    rows = ((each.field, each.expected, each.observed) for each in payment.differences)
    return table(("Differs", "Expected", "Observed"), rows)


def print_order(session: Session, order: OrderDetails) -> None:
    out, summary, history = session.out, summarise(order), order.history
    answers = {
        "Payment": headline(summary.paid),
        "Receipt": headline(summary.mailed),
        "Fulfilment": Text(". ").join(
            [headline(summary.fulfilled), plain(summary.fulfilled.detail)]
        ),
        "Next": history and " ".join([history.what_happens_next, *order.refunds_due]),
    }
    out.section(f"Order {order.order_id}", facts(answers))
    if history:
        for payment, outlook in zip(history.attempts, history.outlooks, strict=True):
            rows = _payment_facts(payment, order) | {"Next": outlook.what_happens_next}
            out.section(f"Payment {payment.payment_id}", facts(rows))
            if payment.differences:
                out.block("", comparison(payment))
        for refund in history.refunds:
            print_refund(session, refund)
    for email in order.emails:
        title = f"{formats.words(email.kind).capitalize()} {email.number}"
        out.section(title, facts(_receipt_facts(email)))
    for title, headers, listed in _lists(order):
        if listed:
            out.section(title, table(headers, listed))


def print_refund(session: Session, refund: RefundView) -> None:
    rows = {
        "State": headline(REFUND_STATUSES[refund.status]),
        "Of": refund.payment_id or f"credit {refund.credit_id}",
        "For": refund.description,
        "Expected": formats.total(refund.expected),
        "Paid": formats.total(refund.sent),
        "To": " ".join(dict.fromkeys(leg.destination for leg in refund.expected)),
        "Transaction": refund.tx_hash,
        "Result": refund.result_code,
        "Submitted": refund.submitted_at,
        "Landed": refund.closed_at,
        "Warning": " ".join(refund.warnings),
        "Next": refund.what_happens_next,
    }
    session.out.section(f"Refund {refund.refund_id}", facts(rows))


def _payment_facts(payment: PaymentView, order: OrderDetails) -> dict[str, object]:
    state = of_payment(payment, order.adjustments)
    notes = [payment.reason and formats.words(payment.reason), payment.released and "released"]
    news = [plain(note) for note in notes if note and note != state.text.lower()]
    return {
        "State": Text(", ").join([headline(state), *news]),
        "For": payment.description,
        "Customer": payment.customer_id,
        "Expected": formats.total(payment.expected),
        "Received": formats.arrived(payment),
        "Outstanding": payment.pay_uri and formats.outstanding(payment),
        "Pay by": payment.outstanding and payment.expires_at,
        "Pay link": payment.pay_uri,
        "Finding": payment.explanation,
        "Network": payment.network,
        "Transaction": payment.tx_hash,
        "Fee bump": payment.fee_bump_hash,
        "Payer": payment.payer,
        "Result": " ".join(filter(None, [payment.result_code, *payment.operation_codes])),
        "Submitted": payment.submitted_at,
        "Landed": payment.closed_at,
    }


def _receipt_facts(receipt: ReceiptView) -> dict[str, object]:
    last = receipt.attempts[-1] if receipt.attempts else None
    return {
        "State": headline(STATES[receipt.state]),
        "Refund": receipt.refund_id,
        "Cause": receipt.cause and formats.words(receipt.cause),
        "Complaint": "The customer marked it as spam." if receipt.complained else None,
        "To": last and last.address,
        "Provider": last and " ".join(filter(None, [last.provider, last.provider_message_id])),
        "Message-ID": last and last.message_id,
        "Key": receipt.receipt_key,
        "Next": receipt.next_step,
    }


def _lists(order: OrderDetails) -> Iterator[tuple[str, tuple[str, ...], list[tuple[object, ...]]]]:
    money, utc, history = formats.money, formats.utc, order.history
    changed = len(order.balances) > 1 or order.adjustments
    yield (
        "Money",
        ("Payment", "Received", "Refunded", "Disputed", "Kept"),
        [
            (
                b.payment.payment_id,
                *map(formats.amounts, (b.received, b.refunded, b.disputed, b.kept)),
            )
            for b in (order.balances if changed else [])
        ],
    )
    yield (
        "Refunds and disputes",
        ("Time (UTC)", "Kind", "Amount", "Status", "Payment", "Id"),
        [
            (
                utc(a.created_at),
                a.kind,
                money(a.amount, a.asset),
                a.status,
                a.payment_id,
                a.adjustment_id,
            )
            for a in order.adjustments
        ],
    )
    yield (
        "Revisions",
        ("Time (UTC)", "Revision", "Amount", "Outcome"),
        [
            (utc(r.recorded_at), r.revision_id, money(r.amount, r.asset), r.outcome or "held")
            for r in (history.revisions if history else [])
        ],
    )
    yield (
        "Open cases",
        ("Case", "Cause", "Summary"),
        [
            (case.ref, kind_of_case(case.record).title, formats.brief(case.record.summary))
            for case in order.cases
            if not case.record.closed_at
        ],
    )
    yield (
        "Dead letters",
        ("Letter", "State", "Field", "Detail"),
        [(it.ref, it.record.state, it.record.field, it.record.detail) for it in order.dead_letters],
    )
    several = len({m.payment_id for m in order.timeline} - {None}) > 1
    yield (
        "Timeline",
        ("Time (UTC)", "By", "What"),
        [
            (
                utc(m.at),
                m.actor or m.service,
                (f"{m.payment_id}: " if several and m.payment_id else "")
                + formats.brief(m.summary),
            )
            for m in order.timeline
        ],
    )
