"""Horizon's REST API."""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from counterfoil_chassis.http.client import Reply
from payment_verifier.rails.stellar.rules.asset_events import EVENT_KINDS, AssetEvent
from payment_verifier.rails.stellar.rules.failure_proofs import Account, LedgerClose
from payment_verifier.rails.stellar.rules.landed import Record
from payment_verifier.rails.stellar.sources.feeds import NODES_TRIED
from payment_verifier.rails.stellar.sources.horizon_feeds import HorizonFeeds
from payment_verifier.rails.stellar.sources.horizon_records import (
    asset_event_in,
    record_in,
    time_in,
)
from payment_verifier.rails.stellar.sources.interface import (
    MAX_PAGE_BYTES,
    MAX_REPLY_BYTES,
    MEMO_REQUIRED,
    PAGE_SIZE,
    SequenceSearch,
    Source,
    SubmitReply,
    ledger_number,
    position,
    using_sequence,
)

_FEED_PAGES = 5
_LIST: Mapping[str, str | int] = {"limit": PAGE_SIZE, "include_failed": "true"}


class Horizon(Source):
    _submit_path = "/transactions_async"

    @cached_property
    def feeds(self) -> HorizonFeeds:
        return HorizonFeeds(self, self._get, self._get_account)

    async def served_passphrase(self) -> str:
        root = await self._root()
        with suppress(KeyError, TypeError, ValueError):
            self._latest_in(root)
        with self.reading("root"):
            return str(root["network_passphrase"])

    async def latest(self) -> LedgerClose:
        root = await self._root()
        with self.reading("root"):
            return self._latest_in(root)

    async def oldest(self) -> LedgerClose | None:
        root = await self._root()
        with self.reading("root"):
            elder = ledger_number(root["history_elder_ledger"])
        for _ in range(NODES_TRIED):
            if close := await self._close_of(elder):
                return close
        return None

    async def close_by(self, ledger: int) -> LedgerClose | None:
        if close := await self._close_of(ledger):
            return close
        await self.latest()
        return self.known_close_by(ledger)

    async def _close_of(self, ledger: int) -> LedgerClose | None:
        if ledger in self.closes:
            return self.known_close_by(ledger)
        reply = await self.endpoint.send(f"/ledgers/{ledger}", max_bytes=MAX_REPLY_BYTES)
        if reply.status == 404 or (body := self._resource(reply)) is None:
            return None
        with self.reading("ledger"):
            if ledger_number(body["sequence"]) != ledger:
                raise ValueError("another ledger")
            return self.note_close(ledger, time_in(body["closed_at"]))

    async def look_up(self, tx_hash: str) -> Record | None:
        body = await self._get(f"/transactions/{tx_hash}")
        with self.reading("transaction"):
            return None if body is None else record_in(body)

    async def page(self, ledger: int, number: int) -> list[Record] | None:
        cursor = {"cursor": position(ledger, number * PAGE_SIZE)} if number else {}
        body = await self._get(f"/ledgers/{ledger}/transactions", {**_LIST, **cursor})
        with self.reading("page of transactions"):
            if body is None:
                return None
            records = [record_in(each) for each in body["_embedded"]["records"]]
            if records:
                self.note_close(records[0].ledger, records[0].closed_at)
            return records

    async def asset_events(self, tx_hash: str) -> list[AssetEvent] | None:
        body = await self._get(f"/transactions/{tx_hash}/operations")
        if body is None:
            raise self.endpoint.report_problem(
                "no_operations", f"it has {tx_hash}, but not its operations"
            )
        with self.reading("page of operations"):
            (call,) = body["_embedded"]["records"]
            if call["transaction_hash"] != tx_hash or not call["transaction_successful"]:
                raise ValueError("another transaction's operation")
            if "asset_balance_changes" not in call:
                return None
            # Horizon has already left out events that are not from the asset's own contract, and
            # it writes an empty list as null.
            changes = call["asset_balance_changes"] or ()
            return [asset_event_in(change) for change in changes if change["type"] in EVENT_KINDS]

    async def account(self, address: str) -> Account | None:
        body, at_ledger = await self._get_account(address)
        if body is None:
            return None
        with self.reading("account"):
            changed_in = int(body.get("sequence_ledger") or 0) or None
            return Account(address, int(body["sequence"]), at_ledger, changed_in)

    async def _get_account(self, address: str) -> tuple[dict[str, Any] | None, int]:
        """The account, and the ledger that it was read at. That is 0 if a 404 does not say."""
        reply = await self.endpoint.send(f"/accounts/{address}", max_bytes=MAX_REPLY_BYTES)
        # Horizon reads this header and the body in one database snapshot.
        body, at_ledger = self._resource(reply), reply.headers.get("Latest-Ledger")
        if body and at_ledger is None:
            problem = "it sends no Latest-Ledger header, so it cannot prove an expiry or a balance"
            raise self.endpoint.report_problem("no_latest_ledger", problem)
        with self.reading("account"):
            if body and body.get("account_id", body.get("id")) != address:
                raise ValueError("another account")
            return body, ledger_number(at_ledger) if at_ledger else 0

    async def requires_memo(self, address: str) -> bool | None:
        if (body := await self._get(f"/accounts/{address}")) is None:
            return None
        with self.reading("account"):
            return b64decode(body["data"].get(MEMO_REQUIRED, "")) == b"1"

    async def find_by_sequence(
        self, address: str, sequence: int, account: Account | None
    ) -> SequenceSearch:
        params = {**_LIST, "order": "desc"}
        for _ in range(_FEED_PAGES):
            if (body := await self._get(f"/accounts/{address}/transactions", params)) is None:
                return SequenceSearch([], exhaustive=True, history_missing="cursor" not in params)
            with self.reading("page of transactions"):
                listed = body["_embedded"]["records"]
                own = [each for each in listed if each["source_account"] == address]
                found = using_sequence([record_in(each) for each in own], address, sequence)
                passed = any(int(each["source_account_sequence"]) < sequence for each in own)
                if found or passed or len(listed) < PAGE_SIZE:
                    return SequenceSearch(found, exhaustive=True)
                params["cursor"] = int(listed[-1]["paging_token"])
        return SequenceSearch([], exhaustive=False)

    async def submit(self, envelope_xdr: str) -> SubmitReply:
        form = "application/x-www-form-urlencoded", urlencode({"tx": envelope_xdr}).encode()
        path = self._submit_path
        reply = await self.endpoint.send(path, post=form, max_bytes=MAX_REPLY_BYTES)
        if reply.status in (404, 405) and path != "/transactions":
            self._submit_path = "/transactions"
            return await self.submit(envelope_xdr)
        body = self.json_of(reply)
        with self.reading("answer to a submission"):
            if reply.status == 200 or body.get("tx_status") in ("PENDING", "DUPLICATE"):
                return SubmitReply("accepted")
            if body.get("tx_status") == "TRY_AGAIN_LATER":
                return SubmitReply("try_again")
            if body.get("tx_status") == "ERROR":
                return SubmitReply(
                    "refused", body.get("error_result_xdr", body.get("errorResultXdr"))
                )
            if _problem(body) in ("transaction_failed", "transaction_malformed"):
                return SubmitReply("refused", body.get("extras", {}).get("result_xdr"))
            # Horizon does not know Core's status FILTERED (actions/submit_transaction_async.go).
            if _problem(body) == "transaction_submission_invalid_status":
                return SubmitReply("filtered")
        if _problem(body) == "transaction_submission_disabled":
            problem = "its operator has turned off the submission of transactions"
            raise self.endpoint.report_problem("submission_disabled", problem, sent=False)
        raise self.unexpected(reply, _named(body))

    def _latest_in(self, root: Mapping[str, Any]) -> LedgerClose:
        closed_at = time_in(root["history_latest_ledger_closed_at"])
        return self.note_close(root["history_latest_ledger"], closed_at)

    async def _root(self) -> dict[str, Any]:
        if (root := await self._get("/")) is None:
            problem = "there is no Horizon root at its URL; check the path"
            raise self.endpoint.back_off("wrong_path", problem)
        with suppress(KeyError, TypeError, ValueError):
            self.feeds.oldest_ledgers.append(ledger_number(root["history_elder_ledger"]))
        return root

    async def _get(
        self, path: str, params: Mapping[str, str | int] | None = None
    ) -> dict[str, Any] | None:
        max_bytes = MAX_PAGE_BYTES if params else MAX_REPLY_BYTES
        return self._resource(await self.endpoint.send(path, params, max_bytes=max_bytes))

    def _resource(self, reply: Reply) -> dict[str, Any] | None:
        body = self.json_of(reply)
        if reply.status == 200:
            return body
        if (reply.status, _problem(body)) in ((404, "not_found"), (410, "before_history")):
            return None
        raise self.unexpected(reply, _named(body))


def _problem(body: Mapping[str, Any]) -> str:
    return str(body.get("type")).rpartition("/")[2]


def _named(body: Mapping[str, Any]) -> str:
    return f" ({name})" if re.fullmatch(r"[a-z_]{1,60}", name := _problem(body)) else ""
