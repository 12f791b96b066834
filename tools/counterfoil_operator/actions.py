"""Everything that an operator can do. The console's forms and the commands are made from this."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from counterfoil_contracts.payment_views import PaymentView
from counterfoil_contracts.review_views import DeadLetter
from counterfoil_operator import erasure, previews, targets
from counterfoil_operator.client import Api
from counterfoil_operator.formats import arrived, total
from counterfoil_operator.targets import Record, Target


@dataclass(frozen=True)
class Field:
    """A value that an action needs besides its reason. `name` is its name in the request.

    `choices` maps each allowed value to its label. A field without choices is free text, and the
    action's preview is made only once it is filled in.
    """

    name: str
    label: str
    help: str
    choices: Mapping[str, str] = field(default_factory=dict)
    default: Callable[[Record], str] = lambda _: ""


@dataclass(frozen=True)
class Result:
    """`worked` is false for an action that was recorded and did not have its effect."""

    worked: bool
    text: str


@dataclass(frozen=True)
class Action:
    """`name` is the last part of its route, and the kind of the evidence that it leaves.

    `result` words the outcome from the changed record, where `done` does not say enough. An action
    with `may_have_risk` takes `accept_risk`. One with `in_bulk` can be done to many at once.
    One that takes more than a single request has `carry_out`, which is given the reason and the
    idempotency key.
    """

    name: str
    label: str
    read: Callable[[Api, str], Awaitable[Target]]
    effect: str
    done: str
    preview: previews.Previewer = previews.nothing
    result: Callable[[Record], Result] | None = None
    fields: tuple[Field, ...] = ()
    final: bool = False
    may_have_risk: bool = False
    in_bulk: bool = False
    carry_out: Callable[[Api, Record, str, str | None], Awaitable[Result]] | None = None


def _transaction_seen(payment: Record) -> str:
    assert isinstance(payment, PaymentView)
    return payment.tx_hash if previews.holds_money(payment) else ""


def _accepted(payment: Record) -> Result:
    assert isinstance(payment, PaymentView)
    money = f"Received {arrived(payment)}, for an order of {total(payment.expected)}."
    return Result(True, f"{ACTIONS['accept'].done} {money}")


def _replayed(letter: Record) -> Result:
    assert isinstance(letter, DeadLetter)
    if letter.state == "replayed":
        return Result(True, ACTIONS["replay"].done)
    return Result(False, f"It was refused again, and stays on the queue. {targets.refusal(letter)}")


async def _erase(api: Api, customer: Record, reason: str, key: str | None) -> Result:
    assert isinstance(customer, erasure.CustomerRecord)
    finished = await erasure.erase(api, customer.names, reason, key)
    state = "Erased in all three services." if finished else _STILL_ERASING
    return Result(True, f"{state} Not reached: {erasure.NOT_REACHED}")


_STILL_ERASING = "The erasure is recorded. It has not finished yet, and goes on by itself."

_TRANSACTIONS = Field(
    "tx_hash",
    "The transaction that paid",
    "Either of its hashes, or a PaymentIntent's id. For a payment made in parts, give each one.",
    default=_transaction_seen,
)
_PAYMENT = Field(
    "payment_id", "The payment that it was meant for", "Its payment_id, as its order's page shows."
)
_OUTCOME = Field(
    "outcome",
    "What you found",
    "What the provider's log or the customer says.",
    {"sent": "It was sent", "not_sent": "It was not sent, so send it now"},
)

_ALL = (
    Action(
        "recheck",
        "Recheck",
        targets.read_payment_or_refund,
        "Asks the network or Stripe again at once. It submits nothing new.",
        "A fresh check was asked for. Its answer will appear in the timeline.",
        in_bulk=True,
    ),
    Action(
        "accept",
        "Accept as paid",
        targets.read_payment,
        "Confirms the payment with what the named transactions paid, added to what has already"
        " arrived for it, even if that is not what was ordered. The receipt shows what arrived.",
        "Accepted. The payment is confirmed.",
        preview=previews.accept,
        result=_accepted,
        fields=(_TRANSACTIONS,),
        final=True,
    ),
    Action(
        "close",
        "Close payment",
        targets.read_payment,
        "Gives this payment up, and makes no claim about the money. The checkout is not told that"
        " paying again is safe: only a release of the order does that.",
        "Closed. The customer may not pay again unless the order is released.",
        preview=previews.close,
        in_bulk=True,
    ),
    Action(
        "record",
        "Record as refunded",
        targets.read_refund,
        "Records the refund as succeeded, with what its transaction really paid, although that is"
        " not what was reported. The buyer's credit note shows that amount.",
        "Recorded. The refund has succeeded.",
        preview=previews.record,
        final=True,
    ),
    Action(
        "abandon",
        "Abandon refund",
        targets.read_refund,
        "Gives this refund up, so that we never submit it and another can be made. It is still"
        " watched, and any money that it was seen to pay stays counted.",
        "The refund is abandoned.",
        preview=previews.abandon,
        may_have_risk=True,
        final=True,
    ),
    Action(
        "give",
        "Give to a payment",
        targets.read_credit,
        "Confirms a payment with this credit, added to what has already arrived for it, even if"
        " that is not what was ordered. The receipt shows what arrived.",
        "Given. The payment is confirmed.",
        preview=previews.give,
        fields=(_PAYMENT,),
        final=True,
    ),
    Action(
        "set-aside",
        "Set aside",
        targets.read_credit,
        "Records that this money is for no order, and closes its case. It moves no money. After"
        " this, only an operator can give it to a payment.",
        "The credit is set aside.",
        preview=previews.set_aside,
    ),
    Action(
        "release",
        "Release for a new payment",
        targets.read_order,
        "Tells the checkout that the customer may pay again, although no failure is proven."
        " A held payment is then sent.",
        "Released. The order can take a new payment.",
        preview=previews.release,
        may_have_risk=True,
        in_bulk=True,
        final=True,
    ),
    Action(
        "redeliver",
        "Redeliver to fulfilment",
        targets.read_order,
        "Sends the order's confirmations again, unchanged. They carry the same event ids and"
        " fulfilment key, and no second receipt goes out.",
        "The confirmation is queued for fulfilment again.",
        preview=previews.redeliver,
        in_bulk=True,
    ),
    Action(
        "resend",
        "Resend receipt",
        targets.read_receipt,
        "Sends the receipt again, to the customer's present address, unless that is suppressed.",
        "A new attempt is queued.",
        preview=previews.resend,
        in_bulk=True,
    ),
    Action(
        "settle",
        "Settle unknown send",
        targets.read_receipt,
        "Records what you found in the provider's log or heard from the customer. If it was not"
        " sent, it is sent now.",
        "Settled.",
        preview=previews.settle,
        fields=(_OUTCOME,),
        in_bulk=True,
    ),
    Action(
        "cancel",
        "Cancel receipt",
        targets.read_receipt,
        "Stops trying to send this receipt. It can still be resent later.",
        "The receipt is canceled.",
        in_bulk=True,
    ),
    Action(
        "amend",
        "Send without those details",
        targets.read_receipt,
        "Sends the receipt and its credit notes without the fields that cannot be printed. If the"
        " items or the taxes are wrong, both are left out. An unknown brand becomes the default.",
        "The unusable details are left out, and the receipt is queued.",
        preview=previews.resend,
        in_bulk=True,
        final=True,
    ),
    Action(
        "lift",
        "Lift suppression",
        targets.read_suppression,
        "Lets this address have mail again. It resends nothing.",
        "The suppression is lifted. Nothing was resent.",
        preview=previews.lift,
    ),
    Action(
        "resume",
        "Resume sending",
        targets.read_provider,
        "Sends the waiting receipts now. If the fault is still there, sending stops again.",
        "Sending has resumed.",
    ),
    Action(
        "dismiss",
        "Dismiss case",
        targets.read_case,
        "Records that a person has dealt with it. No payment or receipt changes. If the case is"
        " about a credit that no payment has taken, that credit is set aside.",
        "The case is dismissed.",
        preview=previews.dismiss,
        in_bulk=True,
    ),
    Action(
        "replay",
        "Replay",
        targets.read_dead_letter,
        "Offers the same bytes to the service again, which helps once the cause is mended.",
        "Replayed, and taken this time.",
        result=_replayed,
        in_bulk=True,
    ),
    Action(
        "discard",
        "Discard",
        targets.read_dead_letter,
        "Takes it off the queue and keeps its bytes. It does not release an order that it names.",
        "Discarded. Its bytes are kept.",
        in_bulk=True,
    ),
    Action(
        "erase",
        "Erase customer",
        targets.read_customer,
        "Removes the customer's name and addresses, and the free text of their orders, receipts,"
        " cases and dead letters, in all three services. No payment's state or amount changes.",
        f"The erasure is recorded. Not reached: {erasure.NOT_REACHED}",
        preview=previews.erase,
        final=True,
        carry_out=_erase,
    ),
)
ACTIONS = {action.name: action for action in _ALL}

# This is not in `ACTIONS`, because its route names no record and its command takes no version.
DECLARE_RESTORE = Action(
    "restores",
    "Declare the restore",
    targets.read_restore,
    "Reads the published history and then lets sending go on. A receipt confirmed before now with"
    " no outcome in that history becomes an unknown send, so nobody is mailed twice. Rewind the"
    " consumer groups first.",
    "The restore is declared. Sending goes on once the history is read.",
    final=True,
)
