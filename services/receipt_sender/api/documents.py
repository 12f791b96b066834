"""The routes for what a receipt says: downloading its PDF, and amending its details."""

from fastapi import APIRouter, Response

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.auth import CheckoutOrSupport, Operator
from counterfoil_chassis.http.problems import not_found
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.receipt_details import BrandName, Items, Taxes
from counterfoil_contracts.receipt_views import ReceiptView
from counterfoil_contracts.review_views import Action
from receipt_sender.api.receipts import require_allowed
from receipt_sender.api.views import Views
from receipt_sender.domain import amendments, operator_actions
from receipt_sender.domain.recipient import HashedRecipient
from receipt_sender.rendering.renderer import Renderer, RenderError
from receipt_sender.store import decisions, documents, receipts, recipients


class Amendment(Action, extra="forbid"):
    """An unusable field that is not given here is left off the receipt."""

    items: Items = ()
    taxes: Taxes = ()
    brand: BrandName = None


def document_routes(db: Database, views: Views, renderer: Renderer) -> APIRouter:
    router = APIRouter(prefix="/v1/receipts/{receipt_key}", tags=["receipts"])

    @router.get(
        "/pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}}
    )
    async def download_pdf(_: CheckoutOrSupport, receipt_key: str) -> Response:
        """The PDF as it was last sent or, if it has not been, as it would be sent now."""
        if not (document := (await documents.read(db, [receipt_key])).get(receipt_key)):
            raise not_found("receipt")
        parties = (await documents.read_parties(db, [receipt_key])).get(receipt_key)
        if parties is None:
            if obstacle := renderer.why_no_pdf(document):
                raise Refusal("conflict", obstacle)
            customer_id = document.payment.customer_id or ""
            to = (await recipients.read(db, [customer_id])).get(customer_id)
            buyer = (to.name, to.locale) if isinstance(to, HashedRecipient) else (None, None)
            parties = renderer.parties(document, *buyer)
            assert parties, "`why_no_pdf` has checked that there is a seller"
        try:
            pdf = await renderer.pdf(document, parties)
        except RenderError:
            raise Refusal("conflict", "its PDF cannot be made") from None
        headers = {
            "Content-Disposition": f'attachment; filename="{pdf.filename}"',
            "Cache-Control": "no-store",
        }
        return Response(pdf.content, media_type=pdf.content_type, headers=headers)

    @router.post("/amend")
    async def amend(caller: Operator, receipt_key: str, action: Amendment) -> ReceiptView:
        """Replaces or leaves out the unusable fields, for the receipt and its credit notes."""
        replaced = action.model_fields_set & amendments.AMENDABLE
        given = {name: getattr(action, name) for name in replaced}
        async with db.transaction() as tx:
            keys = await documents.keys_of_same_payment(tx, receipt_key)
            async with receipts.for_update(tx, keys) as locked:
                if receipt_key not in locked:
                    raise not_found("receipt")
                require_allowed(locked[receipt_key], "amend", action)
                payment = (await documents.read(tx, [receipt_key]))[receipt_key].payment
                payment = amendments.amended(payment, renderer.unusable_fields(payment), given)
                if unusable := renderer.unusable_fields(payment):
                    raise Refusal("invalid", unusable[0].detail, unusable[0].field)
                await documents.save_amendment(tx, payment)
                for receipt in locked.values():
                    operator_actions.amend(receipt, caller.name, action.reason, sorted(given))
                amended = payment.model_dump(mode="json", include=amendments.AMENDABLE)
                decisions.publish(tx, locked[receipt_key], amended=amended)
        return (await views.receipts(caller, [receipt_key]))[0]

    return router
