"""Resend: idempotency keys that last a day, and webhooks signed as Svix signs them."""

import base64
import hashlib
import time
from functools import cached_property
from typing import ClassVar, NamedTuple

import orjson
from aiohttp import web

from counterfoil_contracts.email_events import ATTEMPT_TAG

from . import signing
from .simulator import (
    DIAGNOSTICS,
    DOMAIN,
    KEY,
    Attachment,
    Fate,
    Json,
    MailSimulator,
    Refusal,
    SentEmail,
    address_in,
    iso,
    json_reply,
)

_SECRET = "whsec_" + base64.b64encode(b"simulated-resend-signing").decode()
_KEY_LIFE_SECONDS = 24 * 3600
_REFUSALS = {
    "bad_key": (401, "validation_error", "API key is invalid"),
    "unverified": (403, "validation_error", f"The {DOMAIN} domain is not verified."),
    "over_quota": (429, "daily_quota_exceeded", "You have reached your daily sending quota."),
    "too_fast": (429, "rate_limit_exceeded", "Too many requests."),
    "bad_recipient": (422, "validation_error", "Invalid `to` field."),
    "malformed": (422, "missing_required_field", "A required field is missing."),
}
_EVENTS: dict[Fate, tuple[str, Json]] = {
    "delivered": ("email.delivered", {}),
    "delayed": ("email.delivery_delayed", {}),
    "bounced": ("email.bounced", {"type": "Permanent", "subType": "General"}),
    "full": ("email.bounced", {"type": "Transient", "subType": "MailboxFull"}),
    "complained": ("email.complained", {}),
}


class _FirstUse(NamedTuple):
    digest: bytes
    email_id: str
    at: float


class Resend(MailSimulator):
    name = "resend"
    send_path = "/emails"
    credentials: ClassVar = {"resend_api_key": KEY}

    @cached_property
    def _keys(self) -> dict[str, _FirstUse]:
        return {}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/domains", self._domains)]

    def refuse(self, refusal: Refusal) -> web.Response:
        reply = _error(*_REFUSALS[refusal])
        if refusal == "too_fast":
            reply.headers["retry-after"] = "1"
        return reply

    def send(self, request: web.Request, body: bytes) -> web.Response:
        if "User-Agent" not in request.headers:
            return web.Response(status=403)
        fields = orjson.loads(body)
        (recipient,) = map(address_in, fields["to"])
        if refusal := self.refusal_for(
            _authentic(request), recipient if recipient.isascii() else ""
        ):
            return refusal
        key, digest = request.headers.get("Idempotency-Key"), hashlib.sha256(body).digest()
        first = self._keys.get(key or "")
        if first and self.now() - first.at < _KEY_LIFE_SECONDS:
            if first.digest != digest:
                return _error(409, "invalid_idempotent_request", "The payload has changed.")
            return json_reply({"id": first.email_id})
        email_id, tags = self.new_id(), {t["name"]: t["value"] for t in fields.get("tags", ())}
        files = [
            Attachment.from_base64(each["filename"], each["content_type"], each["content"])
            for each in fields.get("attachments", ())
        ]
        self.accept(email_id, tags.get(ATTEMPT_TAG), recipient, fields["subject"], fields, files)
        if key:
            self._keys[key] = _FirstUse(digest, email_id, self.now())
        return json_reply({"id": email_id})

    async def _domains(self, request: web.Request) -> web.Response:
        if not self.is_authorized(_authentic(request)):
            return self.refuse("bad_key")
        status = "pending" if self.account == "unverified" else "verified"
        return json_reply({"has_more": False, "data": [{"name": DOMAIN, "status": status}]})

    def ingest_settings(self) -> dict[str, str]:
        return {"resend_webhook_secrets": _SECRET}

    def report(self, sent: SentEmail, fate: Fate) -> None:
        kind, bounce = _EVENTS[fate]
        data: Json = {
            "email_id": sent.id,
            "created_at": iso(sent.accepted_at),
            "to": [sent.recipient],
            "subject": sent.subject,
            "tags": {ATTEMPT_TAG: sent.attempt_id},
        }
        if bounce:
            advice, said = "The message was returned.", f"smtp; {DIAGNOSTICS[fate]}"
            data["bounce"] = {**bounce, "message": advice, "diagnosticCode": [said]}
        body = orjson.dumps({"type": kind, "created_at": iso(self.now()), "data": data})
        svix_id = f"msg_{self.new_id()}"

        # The signature has the real time, since ingest checks it against its own clock.
        self.webhooks.enqueue(
            lambda: (signing.resend_headers(_SECRET, svix_id, int(time.time()), body), body)
        )


def _authentic(request: web.Request) -> bool:
    return request.headers.get("Authorization") == f"Bearer {KEY}"


def _error(status: int, name: str, message: str) -> web.Response:
    return json_reply({"statusCode": status, "name": name, "message": message}, status)
