"""A receipt's evidence and its next step, in plain words."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from counterfoil_contracts.receipt_views import ProviderView
from counterfoil_contracts.receipts import ReceiptKind, ReceiptState
from receipt_sender.domain.credit_notes import (
    CREDIT_NOTE_PENDING,
    NOTHING_TO_CORRECT,
    REFUND_FAILED,
)
from receipt_sender.domain.receipt import (
    ERASED,
    NO_RECIPIENT,
    RECIPIENT_LOST,
    RESTORED,
    UNUSABLE_DETAILS,
    CaseKind,
    Receipt,
)

_CAUSES = {
    NO_RECIPIENT: "there is no address for this customer yet",
    ERASED: "the customer's address was erased",
    RECIPIENT_LOST: "the customer's latest address was lost in a restore from backup",
    RESTORED: "the database was restored from a backup",
    "address_suppressed": "the address is suppressed",
    UNUSABLE_DETAILS: "some of its details cannot be printed",
    REFUND_FAILED: "the refund has failed",
    NOTHING_TO_CORRECT: "the credit note that it corrects was never sent",
    CREDIT_NOTE_PENDING: "the credit note that it corrects is still queued",
    "pdf_error": "its PDF could not be made",
    "canceled": "an operator canceled it",
    "lease_expired": "the sender stopped in the middle of the send",
    "provider_down": "the provider is not taking mail",
    "no_aws_credentials": "no AWS credentials could be found or renewed",
    "no_template": "there is no template for its message type",
    "template_error": "its template raised an error",
    "checkout_unreachable": "the checkout's recipient endpoint did not answer",
    "checkout_bad_reply": "the checkout's recipient endpoint gave an unusable reply",
}

_STATES: dict[str, str] = {
    ReceiptState.QUEUED: "queued",
    ReceiptState.UNKNOWN: "possibly sent",
    ReceiptState.API_ACCEPTED: "sent",
    ReceiptState.RECIPIENT_ACCEPTED: "taken by the recipient's mail server",
    ReceiptState.INBOX_VISIBLE: "seen in the inbox",
    ReceiptState.FAILED: "not delivered",
}

_NOUNS = {
    ReceiptKind.RECEIPT: "receipt",
    ReceiptKind.CREDIT_NOTE: "credit note",
    ReceiptKind.CREDIT_NOTE_CORRECTION: "credit note's correction",
}

_SENDS = {
    "accepted": "{provider} accepted attempt {attempt}.",
    "retry": "{provider} did not take attempt {attempt} ({cause}). Nothing was sent.",
    "repair": "{provider} refused attempt {attempt} ({cause}). Nothing was sent.",
    "unknown": "{provider} gave no clear answer to attempt {attempt} ({cause}).",
}

_EVIDENCE = {
    "queued": "The payment was confirmed and its receipt queued.",
    "credit_note_queued": "The refund succeeded and its credit note was queued.",
    "credit_note_correction_queued": "The refund failed and a correction was queued.",
    "amend": "The payment's details were amended: {reason}",
    "waiting": "Waiting: {cause}.",
    "stopped": "Not sent: {cause}.",
    "lease_expired": "The sender stopped while attempt {attempt} was in flight.",
    "repeat": "Attempt {attempt} was repeated under its idempotency key: {outcome}.",
    "lookup_hit": "The provider's records show that it accepted attempt {attempt}.",
    "inbox_confirmed": "The receipt was confirmed as visible in the inbox.",
    "resend": "Resend requested: {reason}",
    "settle": "Settled as {outcome}: {reason}",
    "cancel": "Canceled: {reason}",
    "address_bounced": (
        "{provider} reported a bounce from this address ({cause}) without naming the message."
        " It may have been this receipt."
    ),
    "suppressed": "The address was suppressed: {cause}.",
    "requeued": (
        "The trouble with attempt {attempt} ({cause}) turned out to lie in our own account,"
        " so the receipt is queued again."
    ),
    "suppression_lifted": "The address's suppression was a mistake ({cause}), and was lifted.",
    "lift": "The address's suppression was lifted: {reason}",
    "erased": "The customer's address was erased.",
    "restore_history": "After a restore, the published history showed it as {state}.",
    "restore_doubt": "After a restore, nothing shows whether it had been sent.",
}

_SETTLED = {
    ReceiptState.API_ACCEPTED: (
        "The provider has it. Nothing more happens unless a delivery event or a bounce comes."
    ),
    ReceiptState.RECIPIENT_ACCEPTED: (
        "The recipient's mail server took it. It may still be filed as spam, or bounce later."
    ),
    ReceiptState.DELIVERED: "It reached the mailbox. Nothing more to do.",
    ReceiptState.INBOX_VISIBLE: "The customer has it. Nothing more to do.",
    ReceiptState.DELAYED: "A mail server is still trying to deliver it. Do not resend.",
}

_CASES: dict[str, str] = {
    CaseKind.UNKNOWN_SEND: "The receipt may or may not have been sent: {cause}.",
    CaseKind.RECIPIENT_MISSING: "The receipt is still waiting for the customer's address.",
    CaseKind.RECEIPT_OVERDUE: "The receipt has still not gone out: {cause}.",
    CaseKind.RECEIPT_DETAILS_UNUSABLE: "The receipt waits because {cause}.",
    CaseKind.RECEIPT_REFUSED: "The provider refused the receipt: {cause}.",
    CaseKind.PROVIDER_PAUSED: "The provider refuses our account ({cause}). Receipts are waiting.",
    CaseKind.PROVIDER_FAILING: "The provider keeps failing ({cause}). Receipts are waiting.",
    CaseKind.RESTORE_UNDECLARED: (
        "Receipts were sent that this database does not know of, so it seems to come from a"
        " backup. Nothing is sent until an operator declares the restore."
    ),
}


def case_summary(kind: str, cause: str | None) -> str:
    return _CASES[kind].format(cause=explain(cause))


def receipt_case_summary(receipt: Receipt) -> str:
    assert receipt.open_case
    text = case_summary(receipt.open_case, receipt.cause)
    if receipt.cause == RECIPIENT_LOST:
        again = f"Have the checkout store the recipient of {receipt.customer_id} again."
        text = f"The receipt waits because {explain(receipt.cause)}. {again}"
    return _with_fields(text.replace("receipt", _NOUNS[receipt.kind], 1), receipt.unusable)


def _with_fields(text: str, unusable: str | None) -> str:
    return f"{text.removesuffix('.')} ({unusable})." if unusable else text


def explain(cause: str | None) -> str:
    return _CAUSES.get(cause or "", (cause or "no cause given").replace("_", " "))


def resolution(state: ReceiptState) -> str:
    """Why a case closed, when no operator closed it."""
    return f"The receipt is now {_in_words(state)}."


def _in_words(code: str) -> str:
    return _STATES.get(code) or code.replace("_", " ")


def summary(kind: str, detail: Mapping[str, Any]) -> str:
    words = {**detail, "cause": explain(detail.get("cause"))}
    words |= {name: _in_words(detail[name]) for name in {"state", "outcome"} & {*detail}}
    if kind == "send":
        return _SENDS[detail["outcome"]].format_map(words)
    if kind == "event":
        return _event_summary(detail, words)
    return _with_fields(_EVIDENCE.get(kind, kind).format_map(words), detail.get("unusable"))


def _event_summary(detail: Mapping[str, Any], words: Mapping[str, Any]) -> str:
    said = f"{detail['provider']} reported {detail['name']} for attempt {detail['attempt']}"
    if detail["provider"] == "dsn":
        said = f"A mail server sent a report on attempt {detail['attempt']}"
    if detail.get("other_recipient"):
        return f"{said}, but about another address, so it changes nothing."
    if detail.get("complaint"):
        return f"{said}: the recipient marked it as spam."
    if "state" not in detail:
        return f"{said}, which changes nothing."
    return f"{said}: {words['state']}" + (f" ({words['cause']})." if "cause" in detail else ".")


def next_step(
    receipt: Receipt, provider: ProviderView, sending_paused: bool, suppressed: bool
) -> tuple[str, datetime | None]:
    """What happens next and, if it is ours to do, when."""
    if receipt.state in _SETTLED:
        return _SETTLED[receipt.state], None
    if receipt.state is ReceiptState.QUEUED:
        return _queued(receipt, provider, sending_paused)
    why = explain(receipt.cause)
    if receipt.state is ReceiptState.UNKNOWN:
        known = f"It may or may not have been sent ({why}), so it will not be sent again blindly."
        if receipt.open_case:
            return f"{known} Look in the provider's log or ask the customer, then settle it.", None
        decided = receipt.decided()
        when = decided[0].check_at if decided else None
        return f"{known} Waiting for word from the provider; failing that, a case opens.", when
    if receipt.cause in (ERASED, REFUND_FAILED, NOTHING_TO_CORRECT):
        return f"It was not sent, because {why}.", None
    fix = "Correct the address or lift its suppression" if suppressed else "Fix the cause"
    return f"It did not arrive ({why}). {fix}, then resend.", None


def _queued(
    receipt: Receipt, provider: ProviderView, sending_paused: bool
) -> tuple[str, datetime | None]:
    if receipt.being_sent:
        return "It is being sent now.", None
    if receipt.cause == UNUSABLE_DETAILS:
        waits = _with_fields(f"It waits because {explain(receipt.cause)}.", receipt.unusable)
        return f"{waits} Amend it, or cancel it.", None
    if sending_paused:
        return "Sending is paused. It goes out when sending resumes.", None
    if provider.health != "ok":
        trouble = f"{provider.name} is {provider.health} ({explain(provider.cause)})"
        return f"{trouble}. It goes out when the provider recovers.", None
    if receipt.cause in (NO_RECIPIENT, RECIPIENT_LOST):
        return "It goes out as soon as there is an address for this customer.", receipt.due_at
    if receipt.cause:
        return f"It will be tried again: {explain(receipt.cause)}.", receipt.due_at
    return "It is waiting its turn to be sent.", None
