"""Finds each customer's address, in the directory or by asking the checkout."""

import asyncio
from collections.abc import Collection
from urllib.parse import quote

import httpx

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http import client
from counterfoil_contracts.message import Refusal, read
from receipt_sender.domain.receipt import ERASED, NO_RECIPIENT, RECIPIENT_LOST
from receipt_sender.domain.recipient import HashedRecipient, Recipient
from receipt_sender.providers.settings import reveal
from receipt_sender.settings import Settings
from receipt_sender.store import recipients

CHECKOUT_TIMEOUT_S = 5.0
CHECKOUT_CONCURRENCY = 16
MAX_CHECKOUT_REPLY_BYTES = 64 * 1024


class RecipientLookup:
    def __init__(self, db: Database, settings: Settings, http: httpx.AsyncClient) -> None:
        self._db = db
        self._http = http
        self._key = settings.address_key.get_secret_value()
        self._url = settings.recipient_url
        self._headers = {"Authorization": f"Bearer {reveal(settings.recipient_token)}"}

    @property
    def asks_checkout(self) -> bool:
        return self._url is not None

    async def find(self, customer_ids: Collection[str]) -> dict[str, HashedRecipient | str]:
        """Each customer's address, or the cause of there being none."""
        found: dict[str, HashedRecipient | str] = dict.fromkeys(customer_ids, NO_RECIPIENT)
        found |= await recipients.read(self._db, customer_ids)
        missing = [each for each, to in found.items() if to in (NO_RECIPIENT, RECIPIENT_LOST)]
        if self._url and missing:
            answers = await asyncio.gather(*(self._ask(self._url, each) for each in missing))
            for customer_id, answer in zip(missing, answers, strict=True):
                if answer != NO_RECIPIENT:
                    found[customer_id] = answer
                if answer == ERASED:
                    async with self._db.transaction() as tx:
                        await recipients.erase(tx, customer_id, "checkout")
        return found

    async def _ask(self, url: str, customer_id: str) -> HashedRecipient | str:
        try:
            reply = await client.request(
                self._http,
                "GET",
                url.replace("{customer_id}", quote(customer_id, safe="")),
                headers=self._headers,
                timeout_s=CHECKOUT_TIMEOUT_S,
                max_bytes=MAX_CHECKOUT_REPLY_BYTES,
            )
            if reply.status == 200:
                return read(Recipient, reply.body).hashed(self._key)
        except client.NoReply:
            return "checkout_unreachable"
        except Refusal:
            return "checkout_bad_reply"
        return {404: NO_RECIPIENT, 410: ERASED}.get(reply.status, f"checkout_http_{reply.status}")
