"""What a restore from backup means for a receipt that the lost database may have sent."""

from counterfoil_contracts.email_events import Cause
from counterfoil_contracts.receipts import ReceiptState, ReceiptStatus
from receipt_sender.domain.credit_notes import NOTHING_TO_CORRECT, REFUND_FAILED
from receipt_sender.domain.receipt import CANCELED, RESTORED, Attempt, CaseKind, Receipt
from receipt_sender.domain.state import Fact


def mark_possibly_sent(receipt: Receipt) -> None:
    """The database that was lost may have sent this receipt, and nothing says that it did not."""
    receipt.supersede()
    receipt.add_facts(receipt.add_attempt(Attempt()), {Fact.UNKNOWN: RESTORED})
    receipt.open_case = CaseKind.UNKNOWN_SEND
    receipt.record("restore_doubt")


def apply_history(receipt: Receipt, *statuses: ReceiptStatus) -> None:
    """Applies the last status that the lost database published about each attempt."""
    *earlier, last = sorted(statuses, key=lambda status: status.state_version)
    for status in earlier:
        if status.attempt_id and status.state_version > receipt.version:
            _apply_to_attempt(receipt, status)
    forgotten = last.state_version > receipt.version
    if last.attempt_id is None:
        # It was queued then, so the lost database's next move may have been to send it.
        receipt.requested_at = min(receipt.requested_at, last.occurred_at)
        receipt.touched |= receipt.due_at is not None
        if forgotten and not receipt.in_flight:
            receipt.version = last.state_version
            mark_possibly_sent(receipt)
    elif forgotten or not receipt.attempt(last.attempt_id):
        _apply_to_attempt(receipt, last)


def _apply_to_attempt(receipt: Receipt, status: ReceiptStatus) -> None:
    assert status.attempt_id
    if not (attempt := receipt.attempt(status.attempt_id)):
        receipt.supersede()
        attempt = receipt.add_attempt(Attempt(status.attempt_id, status.provider))
    attempt.address_hash = attempt.address_hash or status.suppressed_hash
    facts = {_fact_behind(status): status.cause}
    # `complained` is about the whole receipt. If this attempt suppresses nothing, it was another.
    known = any(Fact.COMPLAINED in each.facts for each in receipt.attempts)
    if status.complained and status.suppressed_hash and not known:
        facts[Fact.COMPLAINED] = None
    elif status.suppressed_hash and Fact.COMPLAINED not in attempt.facts:
        facts[Fact.BAD_ADDRESS] = status.cause
    receipt.add_facts(attempt, facts)
    # Consumers discard a status whose version they have already passed.
    receipt.version = max(receipt.version, status.state_version)
    receipt.record("restore_history", attempt=attempt.number, state=status.state)


def cancel_again(receipt: Receipt, attempt_id: str | None) -> bool:
    """Says whether the attempt is back. Canceling a refused receipt publishes no status."""
    if attempt := receipt.attempt(attempt_id):
        receipt.add_facts(attempt, {Fact.CANCELED: CANCELED})
    return attempt is not None


def _fact_behind(status: ReceiptStatus) -> Fact:
    """A receipt can fail in three ways, which the rest of its status tells apart.

    It was canceled, an event or a bad address failed it, or the provider refused the send. A
    refusal needs a case, so it is what any other failure is taken for.
    """
    if status.state is not ReceiptState.FAILED:
        return Fact(status.state.value)
    if status.cause in (CANCELED, REFUND_FAILED, NOTHING_TO_CORRECT):
        return Fact.CANCELED
    return Fact.FAILED if status.suppressed_hash or status.cause in (None, *Cause) else Fact.REFUSED
