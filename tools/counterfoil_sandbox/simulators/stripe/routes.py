"""The part of API v1 that we simulate: each route's parameters and what it does."""

from .calls import Call, Route
from .errors import StripeError
from .reading import EVENT_ROUTES, readable
from .resources.store import Json


def _create_intent(call: Call) -> Json:
    intent = call.stripe.intents.create(
        call.account,
        call.required("amount"),
        call.required("currency"),
        **call.other_than("amount", "currency"),
    )
    if call.flag("confirm"):
        call.stripe.intents.confirm(intent, off_session=call.flag("off_session"))
    return intent


def _own_intent(call: Call) -> Json:
    """The intent, provided that the merchant may change it directly."""
    intent = call.find("payment_intent")
    if intent["id"] in call.stripe.intents.managed and intent["status"] != "requires_capture":
        raise StripeError(400, "This PaymentIntent belongs to a Checkout Session or an invoice.")
    return intent


def _confirm_intent(call: Call) -> Json:
    return call.stripe.intents.confirm(
        _own_intent(call),
        call.params.get("payment_method"),
        off_session=call.flag("off_session"),
        amount=call.params.get("amount_to_confirm"),
    )


def _capture_intent(call: Call) -> Json:
    amount = call.params.get("amount_to_capture")
    return call.stripe.intents.capture(call.find("payment_intent"), amount, call.api_version)


def _cancel_intent(call: Call) -> Json:
    reason = call.params.get("cancellation_reason")
    return call.stripe.intents.cancel(_own_intent(call), reason, call.api_version)


def _create_refund(call: Call) -> Json:
    intent = call.find("payment_intent", "payment_intent")
    return call.stripe.refunds.create(intent, call.params.get("amount"))


def _price_of(call: Call, name: str) -> tuple[int, str]:
    """The total and the currency of a list of items, each with a `price` or `price_data`."""
    total, currency = 0, ""
    for item in call.required(name):
        if "price" in item:
            price = call.stripe.store.find("price", item["price"], call.account)
        else:
            price = call.required("price_data", item)
        total += call.required("unit_amount", price) * item.get("quantity", 1)
        currency = call.required("currency", price).lower()
    return total, currency


def _create_session(call: Call) -> Json:
    amount, currency = _price_of(call, "line_items")
    options = call.other_than("currency", "line_items") | {"origin": call.origin}
    return call.stripe.sessions.create(call.account, amount, currency, **options)


def _create_price(call: Call) -> Json:
    amount, currency = call.required("unit_amount"), call.required("currency")
    return call.stripe.subscriptions.create_price(call.account, amount, currency)


def _update_customer(call: Call) -> Json:
    customer = call.find("customer")
    customer.update(call.other_than())
    return customer


def _create_subscription(call: Call) -> Json:
    subscription = call.stripe.subscriptions.create(
        call.find("customer", "customer"),
        *_price_of(call, "items"),
        payment_method=call.params.get("default_payment_method"),
        metadata=call.params.get("metadata"),
        trial="trial_period_days" in call.params,
    )
    if call.params.get("payment_behavior") != "default_incomplete":
        call.stripe.subscriptions.collect(subscription)
    return subscription


def _create_invoice(call: Call) -> Json:
    customer = call.find("customer", "customer")
    return call.stripe.invoices.create(customer, **call.other_than("customer"))


def _add_invoice_item(call: Call) -> Json:
    return call.stripe.invoices.add_item(call.find("invoice", "invoice"), call.required("amount"))


def _pay_invoice(call: Call) -> Json:
    if call.flag("paid_out_of_band"):
        return call.stripe.invoices.pay_out_of_band(call.find("invoice"))
    return call.stripe.invoices.pay(call.find("invoice"), call.params.get("payment_method"))


def _attach_payment(call: Call) -> Json:
    intent = call.find("payment_intent", "payment_intent")
    return call.stripe.invoices.attach_payment(call.find("invoice"), intent)


def _create_payout(call: Call) -> Json:
    amount, currency = call.required("amount"), call.required("currency")
    return call.stripe.balance.pay_out(call.account, amount, currency)


_INTENT = "/v1/payment_intents/{id}"
_INVOICE = "/v1/invoices/{id}"
_CUSTOMER_FIELDS = "balance email invoice_settings metadata name"

ROUTES = (
    *EVENT_ROUTES,
    *readable("payment_intent", "/v1/payment_intents", "customer"),
    *readable("charge", "/v1/charges", "payment_intent"),
    *readable("refund", "/v1/refunds", "payment_intent charge"),
    *readable("dispute", "/v1/disputes", "payment_intent charge"),
    *readable("checkout.session", "/v1/checkout/sessions", "payment_intent subscription status"),
    *readable("customer", "/v1/customers", "email"),
    *readable("subscription", "/v1/subscriptions", "customer"),
    *readable("invoice", "/v1/invoices", "customer status"),
    *readable("invoice_payment", "/v1/invoice_payments", "invoice payment status"),
    *readable("balance_transaction", "/v1/balance_transactions", "currency source type"),
    *readable("payout", "/v1/payouts", "status"),
    Route("GET", "/v1/balance", lambda call: call.stripe.balance.of(call.account)),
    Route("POST", "/v1/payouts", _create_payout, "amount currency"),
    Route(
        "POST",
        "/v1/payment_intents",
        _create_intent,
        "amount currency payment_method capture_method confirm confirmation_method customer"
        " metadata description return_url automatic_payment_methods allowed_payment_method_types"
        " off_session application_fee_amount setup_future_usage receipt_email"
        " payment_method_types",
    ),
    Route(
        "POST",
        _INTENT,
        lambda call: call.stripe.intents.update(_own_intent(call), call.other_than()),
        "amount currency payment_method metadata application_fee_amount payment_method_types",
    ),
    Route(
        "POST",
        f"{_INTENT}/confirm",
        _confirm_intent,
        "amount_to_confirm payment_method payment_method_types return_url off_session",
    ),
    Route("POST", f"{_INTENT}/capture", _capture_intent, "amount_to_capture"),
    Route("POST", f"{_INTENT}/cancel", _cancel_intent, "cancellation_reason"),
    Route("POST", "/v1/refunds", _create_refund, "payment_intent amount reason metadata"),
    Route(
        "POST",
        "/v1/checkout/sessions",
        _create_session,
        "mode line_items client_reference_id customer customer_email expires_at metadata"
        " success_url cancel_url return_url ui_mode payment_intent_data subscription_data"
        " allow_promotion_codes automatic_tax shipping_options allowed_payment_method_types"
        " payment_method_types",
    ),
    Route(
        "POST",
        "/v1/checkout/sessions/{id}/expire",
        lambda call: call.stripe.sessions.expire(call.find("checkout.session")),
    ),
    Route(
        "POST",
        "/v1/customers",
        lambda call: call.stripe.subscriptions.create_customer(call.account, **call.params),
        f"{_CUSTOMER_FIELDS} payment_method",
    ),
    Route("POST", "/v1/customers/{id}", _update_customer, _CUSTOMER_FIELDS),
    Route("POST", "/v1/prices", _create_price, "unit_amount currency recurring product_data"),
    Route(
        "POST",
        "/v1/subscriptions",
        _create_subscription,
        "customer items default_payment_method metadata payment_behavior trial_period_days"
        " off_session",
    ),
    Route(
        "DELETE",
        "/v1/subscriptions/{id}",
        lambda call: call.stripe.subscriptions.cancel(call.find("subscription")),
    ),
    Route(
        "POST",
        "/v1/invoices",
        _create_invoice,
        "customer currency collection_method days_until_due default_payment_method metadata",
    ),
    Route(
        "POST",
        "/v1/invoiceitems",
        _add_invoice_item,
        "customer invoice amount currency description",
    ),
    Route(
        "POST",
        f"{_INVOICE}/finalize",
        lambda call: call.stripe.invoices.finalize(call.find("invoice")),
    ),
    Route("POST", f"{_INVOICE}/pay", _pay_invoice, "payment_method paid_out_of_band off_session"),
    Route("POST", f"{_INVOICE}/attach_payment", _attach_payment, "payment_intent"),
    Route("POST", f"{_INVOICE}/void", lambda call: call.stripe.invoices.void(call.find("invoice"))),
    Route(
        "POST",
        f"{_INVOICE}/mark_uncollectible",
        lambda call: call.stripe.invoices.mark_uncollectible(call.find("invoice")),
    ),
)
