"""The order that a subscription's renewal becomes, since no checkout reports one."""

from pydantic import TypeAdapter, ValidationError

from counterfoil_contracts.fields import Id
from counterfoil_contracts.submission import CardPayment, PaymentSubmitted
from payment_verifier.rails.stripe.rules.objects import (
    DescribedIntent,
    Intent,
    Invoice,
    as_datetime,
)

_ID = TypeAdapter(Id)


def order_for(invoice: Invoice, account: str | None, customer_key: str) -> PaymentSubmitted | None:
    """Every field comes from what is fixed when the invoice is finalized, so a repeat is the same.

    Only the invoice that Stripe makes as a subscription enters a new period is a renewal. The
    checkout reports the others, such as the first or one for a change of plan, under its own ids.
    """
    details = invoice.subscription
    if details is None or invoice.billing_reason != "subscription_cycle":
        return None
    metadata = {
        "stripe_subscription": details.subscription,
        "stripe_customer": invoice.customer,
        "billing_reason": invoice.billing_reason,
    }
    return PaymentSubmitted(
        payment_id=invoice.id,
        order_id=invoice.id,
        customer_id=_customer_id((details.metadata or {}).get(customer_key)),
        description="Subscription renewal",
        metadata={name: value for name, value in metadata.items() if value},
        submitted_at=as_datetime(invoice.created),
        stripe=CardPayment(
            invoice_id=invoice.id,
            amount_minor=max(0, invoice.total),
            currency=invoice.currency,
            livemode=invoice.livemode,
            account=account,
        ),
    )


def is_ours(invoice: Invoice, *keys: str) -> bool:
    """On a shared account, our subscriptions are those whose metadata has one of our keys."""
    metadata = (invoice.subscription.metadata if invoice.subscription else None) or {}
    return any(metadata.get(key) for key in keys)


def described(intent: Intent, invoice: Invoice) -> DescribedIntent:
    """Stripe gives an invoice's intent no metadata, so it is shown with the subscription's."""
    return DescribedIntent(
        **dict(intent),
        customer=invoice.customer,
        description=f"Invoice {invoice.id} ({invoice.billing_reason})",
        metadata=invoice.subscription.metadata if invoice.subscription else None,
    )


def _customer_id(value: str | None) -> str | None:
    """None for a value that our messages may not carry, such as an email address."""
    try:
        return _ID.validate_python(value)
    except ValidationError:
        return None
