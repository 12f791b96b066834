"""Carries out an action safely: it is previewed, guarded by all that was shown, and done once."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from counterfoil_contracts.credit_views import CreditHistory
from counterfoil_contracts.receipt_views import ProviderView, ReceiptView, SuppressionView
from counterfoil_contracts.review_views import ActionRecord, CaseWithEvidence, DeadLetterWithBytes
from counterfoil_operator import orders, targets
from counterfoil_operator.actions import ACTIONS, Action, Field, Result
from counterfoil_operator.cases import CaseDetails
from counterfoil_operator.client import Api, ApiError, Service, segment
from counterfoil_operator.erasure import CustomerRecord, erasures_of
from counterfoil_operator.formats import utc
from counterfoil_operator.orders import OrderDetails
from counterfoil_operator.previews import Fields, Preview
from counterfoil_operator.targets import Target

# Most actions leave evidence under their own names. These are the other names.
_OTHER_EVIDENCE = {"case_dismissed": "dismiss", "replayed": "replay", "discarded": "discard"}


@dataclass(frozen=True)
class Decision:
    """Something that an operator has done before."""

    at: datetime
    actor: str
    action: str
    reason: str

    def __str__(self) -> str:
        chose = f"{self.actor} chose “{ACTIONS[self.action].label}”"
        return f"{chose} at {utc(self.at)} UTC: {self.reason}"


@dataclass(frozen=True)
class Proposal:
    """An action on a record as it stands now. `preview` is None until its text fields are given."""

    action: Action
    target: Target
    fields: Fields
    preview: Preview | None
    decisions: list[Decision]

    @property
    def missing(self) -> list[Field]:
        return [each for each in self.action.fields if not self.fields[each.name]]

    @property
    def digest(self) -> str:
        """Stands for what the operator is shown. A recheck by someone else changes nothing."""
        preview = self.preview and (self.preview.facts, self.preview.warnings, self.preview.risk)
        decisions = [str(each) for each in self.decisions if each.action != "recheck"]
        return hashlib.sha256(repr((preview, decisions)).encode()).hexdigest()[:32]

    def require_as_shown(self, digest: str) -> None:
        if digest != self.digest:
            text = "Nothing was done, because it would not do what was shown."
            raise ApiError("not_as_shown", f"{text} {_latest(self.decisions)}".strip())


def is_decision(evidence_kind: str) -> bool:
    return _OTHER_EVIDENCE.get(evidence_kind, evidence_kind) in ACTIONS


async def propose(
    api: Api,
    action: Action,
    target: Target,
    given: Fields,
    *,
    version: int | None = None,
    case: CaseDetails | None = None,
) -> Proposal:
    """`version` is the one that the operator saw, and `case` is the case that they came from."""
    if case:
        case.require_open()
    order = case.order if case else None
    if order is None and target.order_id:
        order = await _read_order(api, target)
    decisions = await _decisions(api, target, order)
    if version not in (None, target.version):
        changed = "Nothing was done. The record has changed since it was shown."
        raise ApiError("stale", f"{changed} {_latest(decisions) or target.status}")
    if action.name not in target.actions:
        closed = f"Nothing was done. {target.id} does not allow {action.name} now."
        raise ApiError("conflict", f"{closed} {target.status} {_latest(decisions)}".strip())
    if order and target.service in order.errors:
        raise order.errors[target.service]
    fields = {
        f.name: given.get(f.name, "").strip() or f.default(target.record) for f in action.fields
    }
    ready = all(fields[each.name] for each in action.fields if not each.choices)
    preview = await action.preview(api, target, order, fields) if ready else None
    if preview and preview.order:
        decisions = await _decisions(api, target, order, preview.order)
    return Proposal(action, target, fields, preview, decisions)


class _AnyReply(BaseModel):
    pass


async def perform(
    api: Api, proposal: Proposal, reason: str, *, accept_risk: bool = False, key: str | None = None
) -> Result:
    """The service refuses it if the record has changed since the proposal was made."""
    action, target, preview = proposal.action, proposal.target, proposal.preview
    if proposal.missing or preview is None:
        raise ApiError("usage", f"Nothing was done. Fill in “{proposal.missing[0].label}”.")
    if preview.risk and not accept_risk:
        raise ApiError(
            "usage", f"Nothing was done, because the risk was not accepted. {preview.risk}"
        )
    if action.carry_out:
        return await action.carry_out(api, target.record, reason.strip(), key)
    body = {
        **(preview.body or proposal.fields),
        "reason": reason.strip(),
        "version": target.version,
    }
    if action.may_have_risk:
        body["accept_risk"] = accept_risk
    path = f"{target.path}/{action.name}"
    try:
        if action.result:
            return action.result(
                await api.post(target.service, path, type(target.record), body, key)
            )
        await api.post(target.service, path, _AnyReply, body, key)
    except ApiError as error:
        if error.cause == "stale":
            # Somebody got there first. Proposing it again raises an error that says who.
            changed = await action.read(api, target.id)
            again = await propose(api, action, changed, proposal.fields, version=target.version)
            again.require_as_shown(proposal.digest)
        raise
    return Result(True, action.done)


async def earlier_result(
    api: Api, action: Action, service: Service, target_id: str, key: str
) -> Result | None:
    """The result of the action that was sent with this idempotency key, if one was carried out."""
    try:
        sent = await api.get(service, f"/v1/actions/{segment(key)}", ActionRecord)
    except ApiError as error:
        if error.cause == "not_found":
            return None
        raise
    if sent.done_at is None:
        text = (
            f"It was sent at {utc(sent.started_at)} UTC, and the service did not finish replying."
        )
        raise ApiError(
            "unfinished", f"{text} Read the record's history to see whether it was done."
        )
    if action.result:
        return action.result((await action.read(api, target_id)).record)
    return Result(True, action.done)


async def _read_order(api: Api, target: Target) -> OrderDetails | None:
    """A dead letter or a case may name an order that does not exist."""
    try:
        return await orders.read_order(api, target.order_id or "")
    except ApiError as error:
        if error.cause != "not_found":
            raise
        return None


async def _decisions(api: Api, target: Target, *read: OrderDetails | None) -> list[Decision]:
    """What operators have done to the record and to these orders, oldest first."""
    record = target.record
    if isinstance(record, SuppressionView):
        record = (await targets.read_receipt(api, record.receipt_key)).record
    entries = [(e.at, e.actor, e.kind, e.detail) for order in read if order for e in order.timeline]
    if isinstance(
        record, CaseWithEvidence | CreditHistory | DeadLetterWithBytes | ProviderView | ReceiptView
    ):
        entries += ((e.at, e.actor, e.kind, e.detail) for e in record.evidence)
    erasures = [each for order in read if order for each in await erasures_of(api, order)]
    erasures += record.erasures if isinstance(record, CustomerRecord) else []
    entries += ((e.at, e.actor, "erase", {"reason": e.reason}) for e in erasures)
    decisions = {
        Decision(at, actor, _OTHER_EVIDENCE.get(kind, kind), detail["reason"])
        for at, actor, kind, detail in entries
        if actor and is_decision(kind) and detail.get("reason")
    }
    return sorted(decisions, key=lambda each: (each.at, each.action, each.reason))


def _latest(decisions: list[Decision]) -> str:
    return f"The latest decision: {decisions[-1]}" if decisions else ""
