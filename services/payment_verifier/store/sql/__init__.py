"""The verifier's SQL, by subject. Statements that take arrays work on a whole batch.

`clock()` is wrapped in a subquery wherever it is compared with a column, so that an index serves.
"""

from payment_verifier.store.sql import (
    accounts,
    adjustments,
    books,
    checks,
    claims,
    credits,
    deadlines,
    deliveries,
    erasure,
    orders,
    overview,
    refunds,
    requests,
    restore,
    search,
    totals,
)

__all__ = [
    "accounts",
    "adjustments",
    "books",
    "checks",
    "claims",
    "credits",
    "deadlines",
    "deliveries",
    "erasure",
    "orders",
    "overview",
    "refunds",
    "requests",
    "restore",
    "search",
    "totals",
]
