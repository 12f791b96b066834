"""The review queue's routes."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from fastapi import APIRouter

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.http.auth import Operator, Support
from counterfoil_chassis.http.paging import Cursor, Limit, RowId, page
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_chassis.review import decisions
from counterfoil_chassis.review.evidence import evidence_for
from counterfoil_contracts.fields import Instant
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.recovery import Decision
from counterfoil_contracts.review_views import (
    Action,
    Caller,
    Case,
    CaseCount,
    CaseWithEvidence,
    Page,
)

# Called in a dismissal's transaction, before the case is locked. A service uses it to give the
# case's record a new version, which refuses any action that was chosen before the dismissal. It
# returns any fields that the service adds to the published decision.
BeforeDismissal = Callable[[Transaction, Case, Caller, Action], Awaitable[Mapping[str, Any]]]

_CASES = (
    "SELECT *, extract(epoch FROM coalesce(closed_at, clock()) - opened_at) AS age_s FROM cases"
)

_LIST = f"""
{_CASES}
WHERE id > $1 AND ($2 = 'all' OR (closed_at IS NULL AND $2 = 'open')
                              OR (closed_at IS NOT NULL AND $2 = 'closed'))
    AND ($3::text IS NULL OR kind = $3) AND ($4::text IS NULL OR order_id = $4)
ORDER BY id LIMIT $5
"""

_LIST_CLOSED = f"""
{_CASES}
WHERE closed_at IS NOT NULL AND ($2::text IS NULL OR kind = $2)
    AND ($1::bigint = 0 OR (closed_at, id) < ((SELECT closed_at FROM cases WHERE id = $1), $1))
    AND ($3::timestamptz IS NULL OR closed_at >= $3) AND ($4::timestamptz IS NULL OR closed_at < $4)
ORDER BY closed_at DESC, id DESC LIMIT $5
"""

_COUNT = """
SELECT kind, count(*) AS open, extract(epoch FROM clock() - min(opened_at)) AS oldest_age_s
FROM cases WHERE closed_at IS NULL GROUP BY kind ORDER BY kind
"""

_DISMISS = """
UPDATE cases SET closed_at = clock(), closed_by = $2, resolution = $3, dismissed = true,
    version = version + 1
WHERE id = $1
"""


async def count_open_cases(db: Database) -> list[CaseCount]:
    return [CaseCount.model_validate(dict(row)) for row in await db.fetch(_COUNT)]


def case_routes(
    db: Database, before_dismissal: BeforeDismissal | None, decided: type[Decision] | None
) -> APIRouter:
    router = APIRouter(prefix="/v1/cases", tags=["cases"])

    @router.get("")
    async def list_cases(
        _: Support,
        state: Literal["open", "closed", "all"] = "open",
        kind: str | None = None,
        order_id: str | None = None,
        cursor: Cursor = 0,
        limit: Limit = 100,
    ) -> Page[Case]:
        """Oldest first."""
        return page(Case, await db.fetch(_LIST, cursor, state, kind, order_id, limit + 1), limit)

    @router.get("/closed")
    async def list_closed_cases(
        _: Support,
        kind: str | None = None,
        since: Instant | None = None,
        until: Instant | None = None,
        cursor: Cursor = 0,
        limit: Limit = 100,
    ) -> Page[Case]:
        """Most recently closed first. `until` is not included."""
        return page(
            Case, await db.fetch(_LIST_CLOSED, cursor, kind, since, until, limit + 1), limit
        )

    @router.get("/counts")
    async def count_cases(_: Support) -> list[CaseCount]:
        return await count_open_cases(db)

    @router.get("/{case_id}")
    async def show_case(_: Support, case_id: RowId) -> CaseWithEvidence:
        if not (case := await db.fetchrow(f"{_CASES} WHERE id = $1", case_id)):
            raise not_found("case")
        evidence = await evidence_for(db, [case["subject"]])
        return CaseWithEvidence.model_validate({**case, "evidence": evidence[case["subject"]]})

    @router.post("/{case_id}/dismiss")
    async def dismiss_case(caller: Operator, case_id: RowId, action: Action) -> CaseWithEvidence:
        """Records that a person has dealt with it. No payment or receipt changes."""
        async with db.transaction() as tx:
            if not (case := await tx.fetchrow(f"{_CASES} WHERE id = $1", case_id)):
                raise not_found("case")
            more: dict[str, Any] = {}
            if before_dismissal:
                more |= await before_dismissal(tx, Case(**case), caller, action)
            (case,) = await tx.fetch(f"{_CASES} WHERE id = $1 FOR UPDATE", case_id)
            require_version(action, case["version"])
            if case["closed_at"]:
                raise Refusal("conflict", "this case is closed already")
            if not case["dismissible"]:
                raise Refusal("conflict", f"this case closes when {case['subject']} is settled")
            await tx.execute(_DISMISS, case_id, caller.name, action.reason)
            subject, order_id = case["subject"], case["order_id"]
            tx.record_action(subject, decisions.DISMISSED, caller, action, case=case["kind"])
            if decided:
                more |= {"order_id": order_id, "case_kind": case["kind"]}
                more["order_letters"] = await tx.fetchval(decisions.COUNT_LETTERS, order_id)
                made = await tx.fetchval("SELECT clock()"), subject, decisions.DISMISSED
                decisions.publish(tx, decided, *made, caller.name, action.reason, **more)
        return await show_case(caller, case_id)

    return router
