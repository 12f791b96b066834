"""Conservation: each credit that arrived is taken by exactly one payment, or is in a case.

Credits are compared by transaction, destination, asset and amount, and are counted. Our own
`credit_id` serves only to tell two mentions of one credit from two equal credits.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import orjson

from tests.system.audit import truth
from tests.system.audit.record import (
    ADJUSTED,
    Credit,
    Record,
    Row,
    Transfer,
    Violation,
    grouped,
    stroops,
)

Placed = tuple[str, Credit]
"""A credit, with the reference of the transaction that made it."""


def _named(record: Record, tx_hash: str, credits: Iterable[Row]) -> dict[object, Placed]:
    """By `credit_id`. `tx_hash` stands for a credit that does not give its own."""
    named = {}
    for position, credit in enumerate(credits):
        reference = credit.get("tx_hash") or tx_hash
        if transfer := record.world.by_hash.get(reference):
            reference = transfer.reference
        # A stored verdict gives only what a credit's id adds to the transaction's hash.
        name = tx_hash + credit["id_ending"] if "id_ending" in credit else credit.get("credit_id")
        named[name or (reference, position)] = reference, Credit.of(credit)
    return named


def taken_by(record: Record, confirmation: Row) -> dict[object, Placed]:
    return _named(record, confirmation["tx_hash"], confirmation["received"])


def takers(record: Record) -> dict[str, list[tuple[str, object, Credit]]]:
    """For each transaction: the payment, `credit_id` and credit of all that was taken from it."""
    once_each = {event["payment_id"]: event for event in record.confirmations}
    return grouped(
        (reference, (payment_id, name, credit))
        for payment_id, event in once_each.items()
        for name, (reference, credit) in taken_by(record, event).items()
    )


def each_credit_pays_once(record: Record) -> Iterator[Violation]:
    for reference, taken in takers(record).items():
        payments, names, credits = zip(*taken, strict=True)
        transfer = record.world.by_hash.get(reference)
        too_many = Counter(credits) - Counter(transfer.credits if transfer else ())
        if len(set(payments)) > 1 and (too_many or len(set(names)) < len(names)):
            detail = f"{sorted(set(payments))} took {credits}, and the provider shows {transfer}"
            yield Violation("G3", "double_fulfilments", reference, detail)


def every_credit_is_taken_or_in_a_case(record: Record) -> Iterator[Violation]:
    accounted = Counter(accounted_for(record).values())
    for transfer, accounts in _transfers_of_payments(record).items():
        arrived = Counter(c for c in transfer.credits if truth.account(c.destination) in accounts)
        for credit, count in arrived.items():
            if credit.units and accounted[transfer.reference, credit] < count:
                detail = f"{credit} is on no payment and in no case"
                yield Violation("G11", "lost", transfer.reference, detail)


def no_case_shows_a_credit_that_is_taken(record: Record) -> Iterator[Violation]:
    """An operator who believed such a case would refund money that paid for an order."""
    taken = {name for each in takers(record).values() for _, name, _ in each}
    for case in record.tables.open_cases:
        about_it = case["kind"] in ("surplus", "unclaimed_credit") and case["subject"] in taken
        if about_it and not case.get("dismissed") and not _is_an_excess(case):
            yield Violation("G11", "stuck", case["subject"], f"it is taken, and {case['kind']}")


def _is_an_excess(case: Row) -> bool:
    """A request takes the whole of a credit that overpays it, and the case is about the excess."""
    return orjson.loads(case.get("detail", "{}")).get("part_of_credit", False)


def _transfers_of_payments(record: Record) -> dict[Transfer, set[str | bytes]]:
    """Each transaction that a payment names or was accepted on, with the accounts it expected."""
    used = {e["payment_id"]: taken_by(record, e).values() for e in record.confirmations}
    expected: dict[Transfer, set[str | bytes]] = {}
    for asked in record.asked:
        references = {reference for reference, _ in used.get(asked.payment_id, ())}
        # That case says that its own transaction is no longer watched.
        if "may_be_paid_twice" not in record.cases.get(asked.payment_id, ()):
            references.add(asked.reference)
        for transfer in filter(None, map(record.world.by_hash.get, references)):
            if transfer.successful and asked.payment_id in record.tables.payments:
                accounts = (truth.account(leg.destination) for leg in asked.expected)
                expected.setdefault(transfer, set()).update(accounts)
    return expected


def accounted_for(record: Record) -> dict[object, Placed]:
    accounted = {}
    for event in record.confirmations:
        accounted |= taken_by(record, event)
    for case in record.tables.open_cases:
        if "credit_id" in (detail := orjson.loads(case.get("detail", "{}"))) and not _is_an_excess(
            case
        ):
            accounted |= _named(record, detail["tx_hash"], [detail])
    for payment_id, row in record.tables.payments.items():
        # An operator who closes a payment sets aside, by name, the money that it showed.
        set_aside = row["state"] == "closed" and "close" in record.decided.get(payment_id, ())
        shown = row["state"] != "confirmed" and (payment_id in record.cases or set_aside)
        if shown and (seen := orjson.loads(row.get("verdict") or "{}").get("transfer")):
            credits = [*seen.get("received", ()), *seen.get("surplus", ())]
            accounted |= _named(record, seen["tx_hash"], credits)
    return accounted | _refunded(record)


def _refunded(record: Record) -> dict[object, Placed]:
    """Each surplus that published refunds have returned in full."""
    returned, shown = {}, {}
    for event in (each for each in record.events(ADJUSTED) if each.get("parts")):
        for part in event["parts"]:
            returned[part["credit_id"], event["adjustment_id"]] = stroops(part["amount"])
        row = record.tables.payments.get(event["payment_id"], {})
        if seen := orjson.loads(row.get("verdict") or "{}").get("transfer"):
            shown |= _named(record, seen["tx_hash"], seen.get("surplus", ()))
    sums = grouped((credit_id, units) for (credit_id, _), units in returned.items())
    return {name: at for name, at in shown.items() if sum(sums.get(name, ())) >= at[1].units}
