"""Topic names, and which service uses each. A deployment may put a prefix before every name."""

from enum import StrEnum
from typing import NamedTuple


class Topic(StrEnum):
    PAYMENTS_SUBMITTED = "payments.submitted.v1"
    PAYMENTS_CONFIRMED = "payments.confirmed.v1"
    PAYMENTS_STATUS = "payments.status.v1"
    PAYMENTS_ADJUSTED = "payments.adjusted.v1"
    REFUNDS_SUBMITTED = "refunds.submitted.v1"
    PAYMENTS_DECISIONS = "payments.decisions.v1"
    REPUBLISH_REQUESTED = "republish.requested.v1"
    ORDERS_REVISED = "orders.revised.v1"
    ORDERS_STATUS = "orders.status.v1"
    FULFILMENT_ACKNOWLEDGED = "fulfilment.acknowledged.v1"
    RECEIPTS_STATUS = "receipts.status.v1"
    RECEIPTS_DECISIONS = "receipts.decisions.v1"
    RECIPIENTS_CHANGED = "recipients.changed.v1"
    RECIPIENTS_ERASED = "recipients.erased.v1"
    CUSTOMERS_ERASED = "customers.erased.v1"
    EMAIL_EVENTS = "email.events.v1"
    STRIPE_EVENTS = "stripe.events.v1"
    INGEST_DECISIONS = "ingest.decisions.v1"


class Access(NamedTuple):
    """What one service does with Kafka. Its ACLs are made from this."""

    consumes: tuple[Topic, ...]
    publishes: tuple[Topic, ...]
    reads_back: tuple[Topic, ...] = ()
    """Its own topics that it reads, outside any group, to learn what a restore has lost."""


ACCESS = {
    "verifier": Access(
        consumes=(
            Topic.PAYMENTS_SUBMITTED,
            Topic.REFUNDS_SUBMITTED,
            Topic.ORDERS_REVISED,
            Topic.FULFILMENT_ACKNOWLEDGED,
            Topic.STRIPE_EVENTS,
            Topic.REPUBLISH_REQUESTED,
            Topic.CUSTOMERS_ERASED,
        ),
        publishes=(
            Topic.PAYMENTS_CONFIRMED,
            Topic.PAYMENTS_STATUS,
            Topic.PAYMENTS_ADJUSTED,
            Topic.PAYMENTS_DECISIONS,
            Topic.ORDERS_STATUS,
            Topic.CUSTOMERS_ERASED,
            # It copies to these what it takes over HTTP, so that a restore can replay it.
            Topic.PAYMENTS_SUBMITTED,
            Topic.REFUNDS_SUBMITTED,
            Topic.ORDERS_REVISED,
        ),
    ),
    "receipts": Access(
        consumes=(
            Topic.PAYMENTS_CONFIRMED,
            Topic.PAYMENTS_ADJUSTED,
            Topic.EMAIL_EVENTS,
            Topic.CUSTOMERS_ERASED,
        ),
        publishes=(
            Topic.RECEIPTS_STATUS,
            Topic.RECIPIENTS_ERASED,
            Topic.CUSTOMERS_ERASED,
            Topic.REPUBLISH_REQUESTED,
            Topic.RECEIPTS_DECISIONS,
            Topic.RECIPIENTS_CHANGED,
        ),
        reads_back=(Topic.RECEIPTS_STATUS, Topic.RECIPIENTS_CHANGED, Topic.RECIPIENTS_ERASED),
    ),
    "ingest": Access(
        consumes=(Topic.RECIPIENTS_ERASED, Topic.REPUBLISH_REQUESTED),
        publishes=(Topic.EMAIL_EVENTS, Topic.STRIPE_EVENTS, Topic.INGEST_DECISIONS),
    ),
}
