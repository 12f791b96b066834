"""Payment requests, and all that reaches their account, compared with the ledger (G1, G2, G11)."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import orjson

from tests.system.audit import credits, truth
from tests.system.audit.record import STATUS, Asked, Record, Row, Violation, World

DUST_BELOW = 100_000


def counted(asked: Asked, world: World) -> list[credits.Placed]:
    """The credits of the right asset that carried the request's reference in its time."""
    terms, (leg,) = asked.request, asked.expected
    return [
        (transfer.reference, credit)
        for transfer in filter(None, map(world.by_hash.get, terms.sent))
        if terms.since <= world.close_times[transfer.ledger] <= terms.pay_by
        for credit in transfer.credits
        if credit[:2] == leg[:2]
    ]


def flaw_in_confirmation(record: Record, asked: Asked, claim: Row) -> str | None:
    arrived = counted(asked, record.world)
    taken = list(credits.taken_by(record, claim).values()) if "received" in claim else arrived
    units, price = [credit.units for _, credit in taken], asked.expected[0].units
    if Counter(taken) - Counter(arrived) or sum(units) < price:
        return f"asked for {price}, took {taken}, and the ledger shows {arrived}"
    if "received" in claim and sum(units[:-1]) >= price and not asked.request.or_more:
        return f"asked for {price}, and took more credits than it needed: {taken}"
    return None


def requests_lapse_only_unpaid(record: Record) -> Iterator[Violation]:
    world = record.world
    for row in (*record.events(STATUS, "payment.status"), *record.tables.payments.values()):
        if row["reason"] == "lapsed":
            asked = record.asked_by_id[row["payment_id"]]
            if counted(asked, world) or world.close_time <= asked.request.pay_by:
                detail = "it is called lapsed, but money came in time or still could"
                yield Violation("G2", "wrongly_failed", asked.payment_id, detail)


def requests_end_as_the_ledger_says(record: Record) -> Iterator[Violation]:
    takers = credits.takers(record)
    for asked in record.asked:
        row = record.tables.payments.get(asked.payment_id)
        if not (asked.request and row) or row["reason"] == "operator":
            continue
        arrived = counted(asked, record.world)
        taken_by_others = Counter(
            (reference, credit)
            for reference in {reference for reference, _ in arrived}
            for payment_id, _, credit in takers.get(reference, ())
            if payment_id != asked.payment_id
        )
        left = sum(credit.units for _, credit in (Counter(arrived) - taken_by_others).elements())
        unpaid = "mismatch" if left else "claimed_twice" if arrived else "lapsed"
        fair = {"matched" if left >= asked.expected[0].units else unpaid}
        fair |= {"unreadable"} if _gaps(record) else set()
        if row["reason"] not in fair:
            detail = f"it is {row['state']} ({row['reason']}), and should be {sorted(fair)}"
            yield Violation("G9", "stuck", asked.payment_id, detail)
        elif row["state"] == "needs_review" and asked.payment_id not in record.cases:
            yield Violation("G9", "stuck", asked.payment_id, "it is in review with no case")


def money_to_a_watched_account_is_shown(record: Record) -> Iterator[Violation]:
    """An account is watched from its first request on, whether or not a payment names the money."""
    watched_from: dict[str | bytes, int] = {}
    for asked in record.asked:
        if asked.request and asked.payment_id in record.tables.payments:
            account, since = truth.account(asked.expected[0].destination), asked.request.since
            watched_from[account] = min(since, watched_from.get(account, since))
    accounted, gaps = Counter(credits.accounted_for(record).values()), _gaps(record)
    for transfer in record.world.transfers:
        for credit, count in Counter(transfer.credits).items():
            since = watched_from.get(truth.account(credit.destination))
            if since is None or credit.units < DUST_BELOW:
                continue
            closed = record.world.close_times[transfer.ledger]
            seen = closed >= since and not any(start <= closed <= end for start, end in gaps)
            if seen and accounted[transfer.reference, credit] < count:
                detail = f"{credit} is on no payment and in no case"
                yield Violation("G11", "lost", transfer.reference, detail)


def spam_opens_no_case(record: Record) -> Iterator[Violation]:
    for case in record.tables.open_cases:
        if case["kind"] == "unclaimed_credit":
            credit = credits.Credit.of(orjson.loads(case["detail"]))
            if credit.units < DUST_BELOW and credit.destination != "stripe":
                yield Violation("G11", "needless_cases", case["subject"], "dust has a case")


def _gaps(record: Record) -> list[tuple[float, float]]:
    """The periods that a case says could not be read."""
    details = (c["detail"] for c in record.tables.open_cases if c["kind"] == "history_gap")
    return [
        tuple(datetime.fromisoformat(gap[end]).timestamp() for end in ("since", "until"))
        for gap in map(orjson.loads, details)
    ]
