"""The routes for sending as a whole: the overview, suppressions, the provider and restores."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.auth import Operator, Support
from counterfoil_chassis.http.paging import Limit
from counterfoil_chassis.http.problems import not_found, require_version
from counterfoil_chassis.review.evidence import latest_evidence
from counterfoil_contracts.fields import Instant, Text
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.receipt_views import (
    ProviderView,
    ReceiptOverview,
    SuppressionPage,
    SuppressionView,
)
from counterfoil_contracts.review_views import Action
from receipt_sender.api.views import Views, provider_view, suppression_view
from receipt_sender.settings import Settings
from receipt_sender.store import decisions, provider_health, restores, suppressions


class Restore(BaseModel):
    reason: Text = Field(pattern=r"\S")
    lost_at: Instant | None = Field(
        default=None, description="Any moment after the lost database's last write. Default: now."
    )


def sending_routes(db: Database, settings: Settings, views: Views) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["operations"])

    @router.get("/overview")
    async def overview(_: Support) -> ReceiptOverview:
        return await views.overview()

    @router.get("/suppressions")
    async def list_suppressions(
        caller: Support, cursor: str = "", limit: Limit = 100
    ) -> SuppressionPage:
        rows = await suppressions.list_active(db, cursor, limit + 1)
        return SuppressionPage(
            items=[suppression_view(caller, row) for row in rows[:limit]],
            next_cursor=rows[limit - 1]["address_hash"] if rows[limit:] else None,
        )

    @router.get("/suppressions/{address_hash}")
    async def show_suppression(caller: Support, address_hash: str) -> SuppressionView:
        if not (rows := await suppressions.read(db, [address_hash.lower()])):
            raise not_found("suppression")
        return suppression_view(caller, rows[0])

    @router.post("/suppressions/{address_hash}/lift")
    async def lift(caller: Operator, address_hash: str, action: Action) -> SuppressionView:
        """Lets the address have mail again. It resends nothing."""
        shown = await show_suppression(caller, address_hash)
        require_version(action, shown.version)
        async with db.transaction() as tx:
            if not await suppressions.lift(tx, shown.address_hash, action.version):
                raise Refusal("conflict", "this suppression was lifted or renewed already")
            tx.record_action(shown.receipt_key, decisions.LIFT, caller, action)
            await decisions.publish_lift(
                tx, shown.receipt_key, shown.address_hash, caller.name, action.reason
            )
        return await show_suppression(caller, address_hash)

    @router.get("/providers/{name}")
    async def show_provider(_: Support, name: str) -> ProviderView:
        if name.lower() != settings.email_provider:
            raise Refusal("not_found", f"receipts go through {settings.email_provider}")
        view = provider_view(await provider_health.read_status(db, settings.email_provider))
        view.evidence = await latest_evidence(db, provider_health.subject(view.name), "resume")
        return view

    @router.post("/providers/{name}/resume")
    async def resume(caller: Operator, name: str, action: Action) -> ProviderView:
        """Sends the waiting receipts now. If the fault is still there, it pauses again."""
        shown = await show_provider(caller, name)
        require_version(action, shown.version)
        async with db.transaction() as tx:
            if not await provider_health.resume(tx, shown.name, action.version, caller.name):
                raise Refusal("conflict", f"{shown.name} is not paused")
            tx.record_action(provider_health.subject(shown.name), "resume", caller, action)
        return await show_provider(caller, name)

    @router.post("/restores", status_code=202)
    async def declare_restore(caller: Operator, restore: Restore) -> ReceiptOverview:
        """Says that this database came from a backup, so that nobody is mailed twice."""
        if not (await views.overview()).sending_paused:
            raise Refusal("conflict", "first start every replica with COUNTERFOIL_SENDING_PAUSED")
        async with db.transaction() as tx:
            if restore.lost_at and await restores.sent_since(tx, restore.lost_at):
                raise Refusal("invalid", "is before this backup's last send", "lost_at")
            await restores.declare(tx, restore.lost_at, caller.name, restore.reason)
        return await views.overview()

    return router
