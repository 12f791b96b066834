"""Each kind of case: what it means, and which actions settle it."""

from dataclasses import dataclass

from counterfoil_contracts.refunds import REFUND_SUBJECT
from counterfoil_contracts.review_views import Case


@dataclass(frozen=True)
class CaseKind:
    """`actions` are names in `ACTIONS`. If there are none, `advice` says what closes the case."""

    title: str
    advice: str
    actions: tuple[str, ...] = ("dismiss",)


REFUND_ACTIONS = ("recheck", "record", "abandon")
REFUND_ADVICE = (
    "If money left, record what it really paid. Otherwise recheck it, or abandon it so that another"
    " can be made. If it could still land, wait for it to expire first."
)
_DECIDE = ("accept", "close")

KINDS = {
    "overdue": CaseKind(
        "Outcome overdue",
        "The payment has no outcome by its deadline, or was never sent and still blocks its"
        " order. Check that the sources are healthy, then recheck. Accept it if another"
        " transaction paid. Close it to give it up, or release the order if the customer must pay"
        " again.",
        ("recheck", "accept", "close", "release"),
    ),
    "mismatch": CaseKind(
        "Not what was ordered",
        "Compare what arrived with what was expected, including the issuer, since anyone can"
        " issue an asset called USDC. Accept it as it is or with a top-up's hash, or close it and"
        " refund.",
        _DECIDE,
    ),
    "claimed_twice": CaseKind(
        "Money claimed twice",
        "This money was set aside, or has already paid for another payment. A search for the hash"
        " shows which. Close this payment, give it the money that was set aside, or accept it on"
        " another transaction.",
        _DECIDE,
    ),
    "surplus": CaseKind(
        "More arrived than the order needed",
        "The order is paid. The case closes if another payment takes this money, or if you report"
        " its refund. Otherwise give it to the payment that it was meant for, or keep it and"
        " dismiss the case.",
        ("give", "dismiss"),
    ),
    "unclaimed_credit": CaseKind(
        "Money that no payment has taken",
        "Find out whose it is, and give it to their payment. A suggested order is not proof, so"
        " ask the customer which account they paid from. If it is for no order, refund it, or"
        " dismiss the case to set it aside.",
        ("give", "dismiss"),
    ),
    "refund_refused": CaseKind(
        "A refund was refused",
        "Nothing was stored or submitted. The case closes when a refund for this order is taken."
        " Otherwise make sure that no money left, then dismiss it.",
    ),
    "refund_not_sent": CaseKind(
        "A refund was not sent",
        "We never submitted it, though whoever holds the envelope still can. Look at the order's"
        " other refunds, make another if money is still owed, then dismiss the case.",
    ),
    "refund_exceeds_payment": CaseKind(
        "More was refunded than arrived",
        "The money has left. Ask the buyer for the excess or write it off, then dismiss the case.",
    ),
    "refund_may_be_lost": CaseKind(
        "A refund may not reach the buyer",
        "It goes to a shared account with no memo. Do not submit it. If it has landed, give its"
        " hash to the buyer for their exchange, then dismiss the case.",
    ),
    "history_gap": CaseKind(
        "Part of an account's history could not be read",
        "Look at the account over that period in an explorer. Accept any payment that it shows, by"
        " its hash, then dismiss the case.",
    ),
    "predates_submission": CaseKind(
        "Paid long before it was submitted",
        "It may be someone else's old transaction. Accept it only if it was made for this order.",
        _DECIDE,
    ),
    "possibly_paid_elsewhere": CaseKind(
        "Possibly paid by another transaction",
        "The envelope can never land, but the wallet may have rebuilt it. Look at the payer's"
        " transactions. Accept the one that paid, or close it if none did.",
        _DECIDE,
    ),
    "unreadable": CaseKind(
        "Transaction unreadable",
        "Recheck after upgrading or adding a source. It cannot be accepted until it is read.",
        ("recheck", *_DECIDE),
    ),
    "landed_after_close": CaseKind(
        "Landed after it was closed",
        "Money has moved. Accept it to fulfil the order, or refund it and dismiss the case.",
        ("accept", "dismiss"),
    ),
    "landed_after_release": CaseKind(
        "Landed after a release",
        "The order is paid. Stop the customer from paying again, then dismiss the case.",
    ),
    "paid_twice": CaseKind(
        "Paid twice",
        "The order is fulfilled once. Refund the extra payment. A Stellar refund that you report"
        " closes the case, and after any other you dismiss it.",
    ),
    "may_be_paid_twice": CaseKind(
        "May be paid twice",
        "An operator accepted another transaction while this payment's own could still land, and"
        " that one is no longer watched. Once it has expired or is canceled, check that it never"
        " landed. Refund it if it did, then dismiss the case.",
    ),
    "unacknowledged": CaseKind(
        "Fulfilment has not acknowledged",
        "Check that fulfilment is running, then redeliver. The case closes when it acknowledges.",
        ("redeliver", "dismiss"),
    ),
    "payment_refused": CaseKind(
        "Payment message refused",
        "Nobody is watching that payment. Have the checkout mend the message and send it again,"
        " which closes the case. Otherwise release the order, or dismiss the case if it is paid.",
        ("release", "dismiss"),
    ),
    "revision_refused": CaseKind(
        "Change of basket refused",
        "Have the checkout mend the message and send it again, which closes the case.",
    ),
    "acknowledgement_refused": CaseKind(
        "Acknowledgement refused",
        "Check that fulfilment has not shipped an unpaid order. The case closes when an"
        " acknowledgement of the order is taken.",
    ),
    "customer_id_unusable": CaseKind(
        "No usable customer for the receipt",
        "The payment is verified as usual. Have the checkout send it again with the customer's id,"
        " which closes the case and sends the receipt.",
    ),
    "webhook_undelivered": CaseKind(
        "Webhook endpoint failing",
        "Mend the endpoint. Retries go on, and the case closes when it has caught up.",
        (),
    ),
    "already_refunded": CaseKind(
        "Partly refunded before it was confirmed",
        "Decide whether fulfilment should be stopped, then dismiss the case.",
    ),
    "already_disputed": CaseKind(
        "Disputed before it was confirmed",
        "The dispute ended in your favour. Decide whether to stop fulfilment, then dismiss it.",
    ),
    "unclaimed_success": CaseKind(
        "Card charged, but no payment names it",
        "Have the checkout report the payment, which closes the case, or give the money to a"
        " payment. Dismiss it if the charge belongs to another system, or once it is refunded.",
        ("give", "dismiss"),
    ),
    "adjustment_unreadable": CaseKind(
        "Refunds or disputes unreadable",
        "Check that the Stripe key may read them. The case closes when they are read. Otherwise"
        " look at the payment in Stripe, then dismiss the case.",
    ),
    "stripe_key_refused": CaseKind(
        "Stripe refuses our key",
        "Replace the key or widen its permissions. The case closes when Stripe next accepts it.",
        (),
    ),
    "stripe_sweep_failing": CaseKind(
        "A Stripe account cannot be swept",
        "A refund or success whose webhook was lost would be missed. Mend the cause, and the case"
        " closes when the sweep catches up. Dismiss it if the account has left your platform.",
    ),
    "stripe_item_unreadable": CaseKind(
        "A Stripe event or invoice is unreadable",
        "Look it up in Stripe, deal with any money that it moved, then dismiss the case.",
    ),
    "renewal_without_customer": CaseKind(
        "Renewal has no customer id",
        "Add the id to the subscription's metadata in Stripe, so that its next renewal gets a"
        " receipt. Then dismiss the case.",
    ),
    "unknown_send": CaseKind(
        "Receipt may or may not have gone",
        "Look in the provider's log or ask the customer, then settle it.",
        ("settle",),
    ),
    "recipient_missing": CaseKind(
        "No address for the receipt",
        "Have the checkout register the customer's address, which sends it at once, or cancel it.",
        ("cancel",),
    ),
    "receipt_overdue": CaseKind(
        "Receipt overdue",
        "Mend the cause, such as a missing template, and the receipt goes out by itself."
        " Otherwise cancel it.",
        ("cancel",),
    ),
    "receipt_details_unusable": CaseKind(
        "Receipt details unusable",
        "Send the receipt without those details, or cancel it. Have the checkout mend the field.",
        ("amend", "cancel"),
    ),
    "receipt_refused": CaseKind(
        "Receipt refused",
        "Correct the address or the template and resend it, or cancel it.",
        ("resend", "cancel"),
    ),
    "provider_paused": CaseKind(
        "Email provider refuses our account",
        "Mend the account or its credentials, then resume sending.",
        ("resume",),
    ),
    "provider_failing": CaseKind(
        "Email provider failing",
        "The case closes when a trial send succeeds. Resume to try at once.",
        ("resume",),
    ),
    "restore_undeclared": CaseKind(
        "Receipts restored from a backup",
        "Stop the services and run counterfoil restore, which declares it and reads the topics"
        " again. Declare it by itself only if they have already been rewound.",
        (),
    ),
    "unreadable_event": CaseKind(
        "Provider event unreadable",
        "Read what the provider sent. If it matters, act on the receipt; then dismiss the case.",
    ),
    "records_lost": CaseKind(
        "Kafka lost records before they were read",
        "Unless the case says that they have been asked for, have whoever writes to the topic"
        " repeat its recent messages. Repeats are harmless. Then dismiss the case.",
    ),
    "records_forgotten": CaseKind(
        "The database has lost commits",
        "The database was restored, or failed over to a standby that was behind. Stop the"
        " services and run counterfoil restore, which closes the case.",
        (),
    ),
    "topic_unwritable": CaseKind(
        "A Kafka topic cannot be written",
        "Check that the topic exists, and check its ACL and its limit on message size. The case"
        " closes when Kafka takes the waiting messages.",
        (),
    ),
    "mailbox_failing": CaseKind(
        "Bounce mailbox unreadable",
        "Check the IMAP settings and the mailbox. The case closes at the next good read.",
        (),
    ),
}


def kind_of(name: str) -> CaseKind:
    """A newer service may open a kind that this release does not know."""
    unknown = CaseKind(name.replace("_", " ").capitalize(), "Read its evidence, then decide.")
    return KINDS.get(name, unknown)


def kind_of_case(case: Case) -> CaseKind:
    """A refund can have the same kinds of case as a payment, and other actions settle them."""
    kind = kind_of(case.kind)
    if not case.subject.startswith(REFUND_SUBJECT) or case.kind.startswith("refund_"):
        return kind
    title = "Refund overdue" if case.kind == "overdue" else "A refund needs review"
    return CaseKind(title, f"This is about a refund. {REFUND_ADVICE}", REFUND_ACTIONS)
