"""An account's history, from Stellar RPC.

Events (CAP-67) only tell us which transactions to fetch. They leave out the memo's type and cannot
tell a payment from a trade, so the transaction itself is what we judge.

The event of a new claimable balance names the balance and not its claimants. So while a request is
open we list every transfer of its asset, and fetch each transaction that made a balance.
"""

from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from math import inf
from typing import Any, NamedTuple, Protocol

from stellar_sdk import StrKey, scval, xdr

from payment_verifier.rails.stellar.rules import addresses
from payment_verifier.rails.stellar.rules.account_history import Change
from payment_verifier.rails.stellar.rules.addresses import NATIVE, base_account
from payment_verifier.rails.stellar.rules.asset_events import events_by_operation
from payment_verifier.rails.stellar.rules.envelope import XDR_ERRORS
from payment_verifier.rails.stellar.rules.landed import Record
from payment_verifier.rails.stellar.rules.watch_cursor import (
    AccountState,
    Periods,
    end_of,
    last_whole_ledger,
)
from payment_verifier.rails.stellar.sources.feeds import NODES_TRIED, FeedPage, Feeds, Listed
from payment_verifier.rails.stellar.sources.interface import (
    PAGE_SIZE,
    Source,
    checked_hash,
    ledger_number,
    position,
)
from payment_verifier.rails.stellar.sources.rpc_records import (
    OUT_OF_RANGE,
    balance_in,
    balance_key,
    record_in,
)

_EVENTS_A_PAGE = 1000
_LOOKUPS_A_PAGE = 50
# A page of the whole network's transactions is cheaper than this many lookups in one ledger.
_LOOKUPS_A_LEDGER = 10
_MOST_KEYS = 200
_CONTRACTS_A_FILTER = 5
_MOST_CLAIM_PAGES = 20
_TRUST_EVENTS_S, _ASK_AGAIN_S = 3600.0, 60.0
_TRANSFER, _MINT, _BURN, _CLAWBACK, _FEE = (
    scval.to_symbol(name).to_xdr() for name in ("transfer", "mint", "burn", "clawback", "fee")
)
_A_CLAIMABLE_BALANCE = (
    xdr.SCValType.SCV_ADDRESS.to_xdr_bytes()
    + xdr.SCAddressType.SC_ADDRESS_TYPE_CLAIMABLE_BALANCE.to_xdr_bytes()
)

Json = Mapping[str, Any]


class Call(Protocol):
    async def __call__(
        self, method: str, params: Mapping[str, Any], *, expected_errors: Collection[int] = ()
    ) -> dict[str, Any]: ...


class _Event(NamedTuple):
    ledger: int
    closed_at: float
    position: int
    tx_hash: str


class _Events(NamedTuple):
    genuine: list[_Event]
    through: int
    """The last ledger that the reply lists every matching event of."""
    latest: int


class RpcFeeds(Feeds):
    lists_whole_transactions = lists_claimable_balances = False

    def __init__(self, source: Source, call: Call) -> None:
        self._source, self._call = source, call
        self._classic_events_from: float = inf
        self._ask_again_at, self._asked_about = -inf, 0
        # Kept until their page is whole, so that running out of budget halfway wastes nothing.
        self._fetched: dict[str, Record] = {}

    async def after(
        self, account: str, position: int, since: int = 0, claimable: Periods | None = None
    ) -> FeedPage | None:
        passed = last_whole_ledger(position)
        known = self._source.known_close_by(passed)
        assets = [
            asset
            for asset, (_, until) in (claimable or {}).items()
            if known is None or known.closed_at < until
        ]
        by_events = position == end_of(passed) and len(assets) <= _CONTRACTS_A_FILTER
        if not (by_events and await self._has_classic_events(passed)):
            return await self.scan(account, position)
        who = scval.to_address(account).to_xdr()
        topics = [[_TRANSFER, "*", who, "*"], ["*", who, "*", "*"], ["*", who, "*"], [_FEE, who]]
        filters = [self._filter(topics)]
        if assets:
            filters.append(self._filter([[_TRANSFER, "*", "*", "*"], [_MINT, "*", "*"]], assets))
        if (events := await self._events_around(passed, filters, party=who)) is None:
            return None
        wanted = [e for e in events.genuine if e.ledger > passed and e.closed_at >= since]
        through, listed = max(events.through, passed), list[Listed]()
        for ledger, group in groupby(wanted, key=lambda event: event.ledger):
            positions = {event.tx_hash: event.position for event in group}
            crowded = len(positions) >= _LOOKUPS_A_LEDGER
            if ledger > through or crowded or len(listed) >= _LOOKUPS_A_PAGE:
                if not listed:
                    return await self.scan(account, end_of(ledger - 1))
                through = ledger - 1
                break
            for tx_hash in sorted(positions, key=positions.__getitem__):
                listed.append(Listed(positions[tx_hash], await self._fetch(tx_hash)))
        if through == passed < events.latest:
            return await self.scan(account, position)  # Others' events have filled the page.
        for _, record in listed:
            self._fetched.pop(record.fee_bump_hash or record.tx_hash, None)
        return FeedPage(listed, end_of(through), more=through < events.latest).only_of(account)

    async def omitted(self, account: str, position: int) -> FeedPage | None:
        return await self.scan(account, position)

    async def scan(self, account: str, position: int) -> FeedPage | None:
        pagination = {"cursor": str(position + 1 | 1), "limit": PAGE_SIZE}
        result = await self._call(
            "getTransactions", {"pagination": pagination}, expected_errors=OUT_OF_RANGE
        )
        with self._source.reading("getTransactions"):
            if not result or ledger_number(result["oldestLedger"]) > position + 1 >> 32:
                return None
            latest = self._source.note_close(
                result["latestLedger"], result["latestLedgerCloseTimestamp"]
            )
            listed = [_listed(each) for each in result["transactions"] or ()]
            more = len(listed) >= PAGE_SIZE
            reached = listed[-1].position if more else max(end_of(latest.ledger), position)
            if more and (whole := end_of(last_whole_ledger(reached))) > position:
                # Events can only go on from the end of a ledger.
                listed, reached = [each for each in listed if each.position <= whole], whole
            return FeedPage(listed, reached, more).only_of(account)

    async def state(self, account: str, assets: Collection[str]) -> AccountState:
        held = [asset for asset in assets if addresses.issuer(asset) != account][:_MOST_KEYS]
        keys = {balance_key(account, asset, self._source.passphrase): asset for asset in held}
        result = await self._call("getLedgerEntries", {"keys": list(keys)})
        with self._source.reading("getLedgerEntries"):
            entries = result.get("entries") or ()
            stroops = dict.fromkeys(held, 0) | {keys[e["key"]]: balance_in(e) for e in entries}
            changed = [ledger_number(each["lastModifiedLedgerSeq"] or 1) for each in entries]
            at_ledger = ledger_number(result["latestLedger"])
            return AccountState(stroops, at_ledger, known_change_in=max(changed, default=0))

    async def changes(self, account: str, listed: Listed) -> list[Change]:
        try:
            by_operation = events_by_operation(listed.record.meta_xdr, self._source.passphrase)
        except XDR_ERRORS:
            return []
        return [
            Change(index, event.asset, sign * event.stroops)
            for index, events in enumerate(by_operation)
            for event in events
            for party, sign in ((event.recipient, 1), (event.sender, -1))
            if party and base_account(party) == account
        ]

    async def claim_of(self, balance_id: str, made_in: int) -> Record | None:
        named = xdr.ClaimableBalanceID.from_xdr_bytes(bytes(4) + bytes.fromhex(balance_id))
        key = xdr.LedgerKey(
            xdr.LedgerEntryType.CLAIMABLE_BALANCE,
            claimable_balance=xdr.LedgerKeyClaimableBalance(named),
        )
        if (await self._call("getLedgerEntries", {"keys": [key.to_xdr()]})).get("entries"):
            return None
        kind = xdr.SCAddressType.SC_ADDRESS_TYPE_CLAIMABLE_BALANCE
        address = xdr.SCAddress(kind, claimable_balance_id=named)
        who = xdr.SCVal(xdr.SCValType.SCV_ADDRESS, address=address).to_xdr()
        topics = [[_TRANSFER, who, "*", "*"], [_BURN, who, "*"], [_CLAWBACK, who, "*"]]
        ledger = max(made_in, (await self._source.oldest() or (0,))[0])
        for _ in range(_MOST_CLAIM_PAGES):
            if (events := await self._events(ledger, [self._filter(topics)])) is None:
                break
            if events.genuine:
                return await self._source.look_up(events.genuine[0].tx_hash)
            if events.through >= events.latest:
                break
            ledger = max(events.through, ledger) + 1
        return None

    async def _has_classic_events(self, ledger: int) -> bool:
        """Core emits events for ordinary payments only if its operator has turned them on.

        A server without them answers with empty pages and no error. With them, every transaction
        has a fee event, so one fee event shows that they are on from its ledger onwards.
        """
        now = self._source.endpoint.clock()
        if now >= self._ask_again_at or ledger < self._asked_about:
            events = await self._events_around(
                ledger, [self._filter([[_FEE, "*"]], [NATIVE])], limit=1
            )
            self._asked_about = ledger
            found = events.genuine if events else []
            self._classic_events_from = found[0].ledger - 1 if found else inf
            self._ask_again_at = now + (_TRUST_EVENTS_S if found else _ASK_AGAIN_S)
        return ledger >= self._classic_events_from

    def _filter(self, topics: Sequence[Sequence[str]], assets: Sequence[str] = ()) -> Json:
        contracts = list(filter(None, map(self._contract_of, assets)))
        return {"type": "contract", "topics": topics} | (
            {"contractIds": contracts} if contracts else {}
        )

    async def _events_around(
        self, passed: int, filters: Sequence[Json], **options: Any
    ) -> _Events | None:
        """Starting at a ledger that the server has yet to see is an error.

        So we start at the last one that we have read, unless the server has just pruned that.
        """
        events = await self._events(passed, filters, **options)
        return events or await self._events(passed + 1, filters, **options)

    async def _events(
        self,
        start: int,
        filters: Sequence[Json],
        limit: int = _EVENTS_A_PAGE,
        party: str | None = None,
    ) -> _Events | None:
        """None if the server does not have the ledger `start`.

        With `party`, it keeps only the events that name it or that make a claimable balance.
        """
        params = {"startLedger": start, "filters": filters, "pagination": {"limit": limit}}
        result = await self._call("getEvents", params, expected_errors=OUT_OF_RANGE)
        with self._source.reading("getEvents"):
            if not result:
                return None
            listed, latest = result["events"] or (), ledger_number(result["latestLedger"])
            # The cursor is the last event of a full page, or else the end of what was searched.
            reached = int(result["cursor"].partition("-")[0]) >> 32
            through = min(reached - (len(listed) >= limit), latest)
            if party and listed:
                last = _event(listed[-1])
                self._source.note_close(last.ledger, last.closed_at)
                listed = [e for e in listed if party in e["topic"] or _makes_a_balance(e)]
            return _Events([_event(e) for e in listed if self._is_genuine(e)], through, latest)

    def _is_genuine(self, event: Mapping[str, Any]) -> bool:
        """Any contract can emit these topics, but only an asset's own contract can move it."""
        name, *_, last = event["topic"]
        if name == _FEE:
            return bool(event["contractId"] == self._contract_of(NATIVE))
        if name not in (_TRANSFER, _MINT, _BURN, _CLAWBACK):
            return False
        try:
            named = xdr.SCVal.from_xdr(last).str
        except XDR_ERRORS:
            return False
        asset = named.sc_string.decode(errors="replace") if named else ""
        return bool(event["contractId"] == self._contract_of(asset))

    def _contract_of(self, asset: str) -> str | None:
        contract_id = addresses.asset_contract_id(asset, self._source.passphrase)
        return StrKey.encode_contract(contract_id) if contract_id else None

    async def _fetch(self, tx_hash: str) -> Record:
        for _ in range(NODES_TRIED):
            if record := self._fetched.get(tx_hash) or await self._source.look_up(tx_hash):
                self._fetched[tx_hash] = record
                return record
        problem = f"it lists the events of {tx_hash}, but not the transaction"
        raise self._source.endpoint.report_problem("no_operations", problem)


def _listed(body: Mapping[str, Any]) -> Listed:
    record = record_in(body, body["txHash"])
    return Listed(position(record.ledger, int(body["applicationOrder"])), record)


def _makes_a_balance(event: Mapping[str, Any]) -> bool:
    """In a transfer and in a mint, the recipient comes just before the asset."""
    return b64decode(event["topic"][-2]).startswith(_A_CLAIMABLE_BALANCE)


def _event(body: Mapping[str, Any]) -> _Event:
    closed_at = datetime.fromisoformat(body["ledgerClosedAt"]).timestamp()
    token = int(body["id"].partition("-")[0])
    return _Event(ledger_number(body["ledger"]), closed_at, token, checked_hash(body["txHash"]))
