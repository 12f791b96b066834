"""Customers, prices and subscriptions. A subscription renews when it is told to."""

from functools import partial
from typing import Any

from ..errors import StripeError
from .invoices import Invoices
from .store import Json, Store


class Subscriptions:
    def __init__(self, store: Store, invoices: Invoices) -> None:
        self._store = store
        self._invoices = invoices
        self._amounts: dict[str, int] = {}

    def create_customer(self, account: str, **options: Any) -> Json:
        defaults: Json = {
            "balance": 0,
            "email": None,
            "invoice_settings": {"default_payment_method": None},
            "metadata": {},
            "name": None,
        }
        fields = {name: options.get(name, default) for name, default in defaults.items()}
        customer = self._store.add(
            "cus", account, object="customer", livemode=self._store.livemode, **fields
        )
        self._store.emit("customer.created", customer)
        return customer

    def create_price(self, account: str, unit_amount: int, currency: str) -> Json:
        return self._store.add(
            "price", account, object="price", unit_amount=unit_amount, currency=currency.lower()
        )

    def create(
        self,
        customer: Json,
        amount: int,
        currency: str,
        *,
        payment_method: str | None = None,
        metadata: Json | None = None,
        trial: bool = False,
        extras: int = 0,
    ) -> Json:
        """Leaves the first invoice finalized, and unpaid unless nothing is due."""
        subscription = self._store.add(
            "sub",
            self._store.owner(customer),
            object="subscription",
            currency=currency,
            customer=customer["id"],
            default_payment_method=payment_method,
            latest_invoice=None,
            livemode=self._store.livemode,
            metadata=metadata or {},
            status="trialing" if trial else "incomplete",
        )
        self._amounts[subscription["id"]] = amount
        self._store.emit("customer.subscription.created", subscription)
        self._bill(subscription, "subscription_create", 0 if trial else amount, extras)
        return subscription

    def renew(self, subscription: Json, payment_method: str | None = None) -> Json:
        """Bills the next period and tries to collect it. Returns the invoice."""
        if subscription["status"] in ("incomplete", "canceled"):
            raise StripeError(400, f"A subscription that is {subscription['status']} cannot renew.")
        self._bill(subscription, "subscription_cycle", self._amounts[subscription["id"]])
        return self.collect(subscription, payment_method)

    def bill_between_renewals(self, subscription: Json, reason: str, amount: int) -> Json:
        """Bills a change of plan or a usage threshold at once, and returns the invoice."""
        self._bill(subscription, reason, amount)
        return self.collect(subscription)

    def collect(self, subscription: Json, payment_method: str | None = None) -> Json:
        """Tries to collect the latest invoice, and returns it. A decline leaves it open."""
        invoice = self._store.objects[subscription["latest_invoice"]]
        try:
            if invoice["status"] == "open":
                self._invoices.pay(invoice, payment_method)
        except StripeError as error:
            if error.status != 402:
                raise
        return invoice

    def cancel(self, subscription: Json) -> Json:
        subscription["status"] = "canceled"
        self._store.emit("customer.subscription.deleted", subscription)
        return subscription

    def _bill(self, subscription: Json, reason: str, amount: int, extras: int = 0) -> None:
        details = {"subscription": subscription["id"], "metadata": dict(subscription["metadata"])}
        invoice = self._invoices.create(
            self._store.objects[subscription["customer"]],
            subscription["currency"],
            billing_reason=reason,
            default_payment_method=subscription["default_payment_method"],
            parent={"type": "subscription_details", "subscription_details": details},
        )
        subscription["latest_invoice"] = invoice["id"]
        self._store.watch(invoice, partial(self._on_invoice_event, subscription, invoice))
        self._invoices.add_item(invoice, amount, extras=extras)
        self._invoices.finalize(invoice)

    def _on_invoice_event(self, subscription: Json, invoice: Json, event_type: str) -> None:
        first = invoice["billing_reason"] == "subscription_create"
        if subscription["status"] == "canceled" or (first and subscription["status"] == "trialing"):
            return
        if event_type == "invoice.paid":
            subscription["status"] = "active"
        elif event_type == "invoice.payment_failed" and not first:
            subscription["status"] = "past_due"
