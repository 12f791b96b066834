"""PaymentIntents and their charges: https://docs.stripe.com/payments/paymentintents/lifecycle"""

from typing import Any

from ..errors import StripeError
from .balance import Balance
from .disputes import Disputes
from .refunds import Refunds
from .store import API_VERSION, Json, Store

# Named as in https://docs.stripe.com/testing?testing-method=payment-methods
PAYMENT_METHODS = {
    "pm_card_visa": "succeeds",
    "pm_card_createDispute": "disputed",
    "pm_card_chargeDeclined": "generic_decline",
    "pm_card_chargeDeclinedInsufficientFunds": "insufficient_funds",
    "pm_card_threeDSecure2Required": "requires_action",
    "pm_usBankAccount_processing": "processing",
}
CONFIRM_LIMIT = 10
"""Stripe documents a variable limit, after which the intent is canceled. This number is ours."""

UNPAID = ("requires_payment_method", "requires_confirmation", "requires_action")
_RELEASES_WITHOUT_REFUND_FROM = "2025-03-31"


class Intents:
    def __init__(
        self, store: Store, balance: Balance, refunds: Refunds, disputes: Disputes
    ) -> None:
        self.managed: set[str] = set()
        """The intents of sessions and invoices, which the merchant cannot change directly."""
        self._authenticated: set[str] = set()
        self._store = store
        self._balance = balance
        self._refunds = refunds
        self._disputes = disputes

    def create(
        self,
        account: str,
        amount: int,
        currency: str,
        payment_method: str | None = None,
        **options: Any,
    ) -> Json:
        _check_payment_method(payment_method)
        defaults: Json = {
            "application_fee_amount": None,
            "capture_method": "automatic_async",
            "confirmation_method": "automatic",
            "customer": None,
            "description": None,
            "metadata": {},
        }
        intent = self._store.add(
            "pi",
            account,
            object="payment_intent",
            amount=amount,
            amount_capturable=0,
            amount_received=0,
            canceled_at=None,
            cancellation_reason=None,
            currency=currency.lower(),
            last_payment_error=None,
            latest_charge=None,
            livemode=self._store.livemode,
            next_action=None,
            payment_method=payment_method,
            status="requires_confirmation" if payment_method else "requires_payment_method",
            **{name: options.get(name, default) for name, default in defaults.items()},
        )
        self._store.emit("payment_intent.created", intent)
        return intent

    def update(self, intent: Json, changes: Json) -> Json:
        if changes.keys() - {"metadata"}:
            _require(intent, "update", UNPAID)
        _check_payment_method(changes.get("payment_method"))
        intent.update(changes, last_payment_error=None)
        if "payment_method" in changes:
            intent.update(status="requires_confirmation", next_action=None)
            self._authenticated.discard(intent["id"])
        return intent

    def confirm(
        self,
        intent: Json,
        payment_method: str | None = None,
        *,
        off_session: bool = False,
        amount: int | None = None,
    ) -> Json:
        """`amount` is Stripe's `amount_to_confirm`, which may differ from the intent's own."""
        _require(intent, "confirm", UNPAID)
        _check_payment_method(payment_method)
        authenticated = payment_method is None and intent["id"] in self._authenticated
        payment_method = payment_method or intent["payment_method"]
        if payment_method is None:
            raise _unexpected_state(intent, "confirm")
        intent.update(payment_method=payment_method, last_payment_error=None, next_action=None)
        intent["amount"] = amount or intent["amount"]
        match "succeeds" if authenticated else PAYMENT_METHODS[payment_method]:
            case "succeeds":
                self._authorise(intent, self._charge(intent))
            case "disputed":
                self._authorise(intent, self._charge(intent))
                if intent["status"] == "succeeded":
                    self._disputes.create(intent)
            case "requires_action" if off_session:
                raise self._decline(intent, "authentication_required", "authentication_required")
            case "requires_action":
                intent["next_action"] = {"type": "use_stripe_sdk"}
                self._move(intent, "requires_action", "requires_action")
            case "processing":
                self._charge(intent)
                self._move(intent, "processing", "processing")
            case decline_code:
                raise self._decline(intent, "card_declined", decline_code)
        return intent

    def attempt(self, intent: Json, payment_method: str | None = None) -> Json:
        """Confirms as a customer's browser would, for which a decline is not an error."""
        try:
            self.confirm(intent, payment_method)
        except StripeError as error:
            if error.status != 402:
                raise
        return intent

    def resolve(self, intent: Json, succeed: bool) -> Json:
        """The customer finishes 3-D Secure, or the bank answers a debit that was processing."""
        _require(intent, "resolve", ("requires_action", "processing"))
        processing = intent["status"] == "processing"
        intent["next_action"] = None
        if succeed and not processing and intent["confirmation_method"] == "manual":
            # Stripe sends no event for this step.
            intent["status"] = "requires_confirmation"
            self._authenticated.add(intent["id"])
            return intent
        charge = self._latest_charge(intent) if processing else self._charge(intent)
        if succeed:
            self._authorise(intent, charge)
        elif processing:
            self._fail(intent, charge, "insufficient_funds", None)
        else:
            self._fail(intent, charge, "payment_intent_authentication_failure", None)
        return intent

    def capture(
        self, intent: Json, amount: int | None = None, api_version: str = API_VERSION
    ) -> Json:
        _require(intent, "capture", ("requires_capture",))
        if amount is not None and amount > intent["amount_capturable"]:
            raise StripeError(400, "More than was authorised.", code="amount_too_large")
        charge, amount = self._latest_charge(intent), amount or intent["amount_capturable"]
        releases = amount < charge["amount"] and api_version < _RELEASES_WITHOUT_REFUND_FROM
        self._balance.collect(charge, charge["amount"] if releases else amount)
        self._collect(intent, charge, amount, "charge.captured")
        if releases:
            self._refunds.release(intent, charge)
        return intent

    def cancel(
        self, intent: Json, reason: str | None = None, api_version: str = API_VERSION
    ) -> Json:
        _require(intent, "cancel", (*UNPAID, "requires_capture", "processing"))
        if intent["status"] == "requires_capture" and api_version < _RELEASES_WITHOUT_REFUND_FROM:
            self._refunds.release(intent, self._latest_charge(intent))
        intent.update(
            amount_capturable=0,
            canceled_at=self._store.now(),
            cancellation_reason=reason,
            next_action=None,
        )
        self._move(intent, "canceled", "canceled")
        return intent

    def _latest_charge(self, intent: Json) -> Json:
        return self._store.objects[intent["latest_charge"]]

    def _charge(self, intent: Json) -> Json:
        by_bank = PAYMENT_METHODS[intent["payment_method"]] == "processing"
        charge = self._store.add(
            "py" if by_bank else "ch",
            self._store.owner(intent),
            intent,
            object="charge",
            amount=intent["amount"],
            amount_captured=0,
            amount_refunded=0,
            application_fee_amount=intent["application_fee_amount"],
            balance_transaction=None,
            # Real charges name the customer, which lets tests see that we do not pass it on.
            billing_details={"email": "cardholder@example.com"},
            captured=False,
            currency=intent["currency"],
            disputed=False,
            livemode=self._store.livemode,
            metadata=dict(intent["metadata"]),
            payment_intent=intent["id"],
            payment_method_details={"type": "us_bank_account" if by_bank else "card"},
            refunded=False,
            status="pending",
        )
        intent["latest_charge"] = charge["id"]
        return charge

    def _authorise(self, intent: Json, charge: Json) -> None:
        charge["status"] = "succeeded"
        if intent["capture_method"] != "manual":
            self._balance.collect(charge, intent["amount"])
            self._collect(intent, charge, intent["amount"], "charge.succeeded")
            return
        intent["amount_capturable"] = intent["amount"]
        self._store.emit("charge.succeeded", charge)
        self._move(intent, "requires_capture", "amount_capturable_updated")

    def _collect(self, intent: Json, charge: Json, amount: int, charge_event: str) -> None:
        charge.update(captured=True, amount_captured=amount)
        intent.update(amount_received=amount, amount_capturable=0)
        self._store.emit(charge_event, charge)
        self._move(intent, "succeeded", "succeeded")

    def _decline(self, intent: Json, code: str, decline_code: str) -> StripeError:
        error = self._fail(intent, self._charge(intent), code, decline_code)
        details = {key: error[key] for key in ("code", "decline_code", "charge")}
        return StripeError(402, error["message"], "card_error", payment_intent=intent, **details)

    def _fail(self, intent: Json, charge: Json, code: str, decline_code: str | None) -> Json:
        charge["status"] = "failed"
        error = {
            "type": "card_error",
            "code": code,
            "decline_code": decline_code,
            "charge": charge["id"],
            "message": "The payment method was declined.",
        }
        intent.update(last_payment_error=error, payment_method=None)
        self._authenticated.discard(intent["id"])
        self._store.emit("charge.failed", charge)
        self._move(intent, "requires_payment_method", "payment_failed")
        if len(self._store.children(intent["id"], "charge")) >= CONFIRM_LIMIT:
            self.cancel(intent, "automatic")
        return error

    def _move(self, intent: Json, status: str, event: str) -> None:
        intent["status"] = status
        self._store.emit(f"payment_intent.{event}", intent)


def _check_payment_method(payment_method: str | None) -> None:
    if payment_method is not None and payment_method not in PAYMENT_METHODS:
        message = f"No such PaymentMethod: '{payment_method}'"
        raise StripeError(400, message, code="resource_missing", param="payment_method")


def _require(intent: Json, verb: str, statuses: tuple[str, ...]) -> None:
    if intent["status"] not in statuses:
        raise _unexpected_state(intent, verb)


def _unexpected_state(intent: Json, verb: str) -> StripeError:
    message = f"You cannot {verb} this PaymentIntent while its status is {intent['status']}."
    return StripeError(400, message, code="payment_intent_unexpected_state", payment_intent=intent)
