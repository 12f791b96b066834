"""The Horizon face of the network."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress

import orjson
from aiohttp import web
from stellar_sdk import StrKey

from counterfoil_sandbox.simulators.stellar import encoding, resources
from counterfoil_sandbox.simulators.stellar.envelope import MalformedEnvelope, Transaction
from counterfoil_sandbox.simulators.stellar.history import GENESIS_LEDGER, Landed, Ledger, between
from counterfoil_sandbox.simulators.stellar.node import VIEW, Node, View
from counterfoil_sandbox.simulators.stellar.paging import Page, flag, hal, number, origin, template
from counterfoil_sandbox.simulators.stellar.problems import Problem, bad_request
from counterfoil_sandbox.simulators.stellar.transactions import Outcome

routes = web.RouteTableDef()

_HASH = re.compile(r"[0-9a-f]{64}")
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_ASYNC_STATUSES = {"PENDING": 201, "DUPLICATE": 409, "TRY_AGAIN_LATER": 503, "ERROR": 400}
_EMPTIED_META = resources.text(encoding.meta([], contract_call=False)).encode()
_PAGING = "{?cursor,limit,order}"


@routes.get("/")
async def root(request: web.Request) -> web.Response:
    view, base = request[VIEW], origin(request)
    document = {
        "_links": {
            "self": {"href": f"{base}/"},
            "account": template(f"{base}/accounts/{{account_id}}"),
            "friendbot": template(f"{base}/friendbot{{?addr}}"),
            "ledgers": template(f"{base}/ledgers{_PAGING}"),
            "transaction": template(f"{base}/transactions/{{hash}}"),
            "transactions": template(f"{base}/transactions{_PAGING}"),
        },
        "horizon_version": "28.0.0-simulated",
        "core_version": "stellar-core 28.0.0 (simulated)",
        "ingest_latest_ledger": view.latest.sequence,
        "history_latest_ledger": view.latest.sequence,
        "history_latest_ledger_closed_at": resources.timestamp(view.latest.close_time),
        "history_elder_ledger": view.oldest.sequence,
        "core_latest_ledger": view.network.latest.sequence,
        "network_passphrase": view.passphrase,
        "current_protocol_version": encoding.PROTOCOL_VERSION,
        "supported_protocol_version": encoding.PROTOCOL_VERSION,
        "core_supported_protocol_version": encoding.PROTOCOL_VERSION,
    }
    return hal(orjson.dumps(document))


@routes.get("/accounts/{id}")
async def account(request: web.Request) -> web.Response:
    view, address = request[VIEW], requested_address(request)
    ledger, state = view.account(address)
    if state is None:
        reply = Problem("not_found").reply()
    else:
        url = f"{origin(request)}/accounts/{address}"
        feeds = ("transactions", "operations", "payments", "effects")
        links = {"self": {"href": url}, "data": template(f"{url}/data/{{key}}")}
        links |= {feed: template(f"{url}/{feed}{_PAGING}") for feed in feeds}
        history = view.network.history
        close_time = 0 if ledger == GENESIS_LEDGER else history.ledger(ledger).close_time
        fields = resources.account_fields(address, state, ledger, close_time)
        entries = view.network.market.data.get(address, {})
        fields["data"] = {name: resources.text(value) for name, value in entries.items()}
        reply = hal(orjson.dumps({"_links": links, **fields}))
    # Only state routes send this, and they send it with a 404 too.
    reply.headers["Latest-Ledger"] = str(view.latest.sequence)
    return reply


@routes.get("/fee_stats")
async def fee_stats(request: web.Request) -> web.Response:
    fee = str(encoding.BASE_FEE_STROOPS)
    percentiles = (*range(10, 100, 10), 95, 99)
    fees = dict.fromkeys(("max", "min", "mode", *(f"p{n}" for n in percentiles)), fee)
    latest = request[VIEW].latest
    document = {
        "last_ledger": str(latest.sequence),
        "last_ledger_base_fee": fee,
        "ledger_capacity_usage": f"{min(len(latest.transactions) / 1000, 1):.2f}",
        "fee_charged": fees,
        "max_fee": fees,
    }
    return hal(orjson.dumps(document))


@routes.get("/ledgers")
async def ledgers(request: web.Request) -> web.Response:
    page, history = Page.of(request), request[VIEW].network.history
    sequences = range((page.after_token >> 32) + 1, ((page.before_token - 1) >> 32) + 1)
    found = map(history.ledger, reversed(sequences) if page.descending else sequences)
    return page.reply((ledger.token, _ledger_json(request, ledger)) for ledger in found)


@routes.get("/ledgers/{sequence}")
async def ledger(request: web.Request) -> web.Response:
    return hal(_ledger_json(request, _ledger(request, pruned="before_history")))


@routes.get("/ledgers/{sequence}/transactions")
async def ledger_transactions(request: web.Request) -> web.Response:
    return transaction_page(request, _ledger(request, pruned="not_found").transactions)


@routes.get("/transactions")
async def all_transactions(request: web.Request) -> web.Response:
    return transaction_page(request, request[VIEW].network.history.transactions)


@routes.get("/transactions/{hash}")
async def transaction(request: web.Request) -> web.Response:
    return transaction_reply(request, requested_transaction(request), request.match_info["hash"])


@routes.post("/transactions")
async def submit(request: web.Request) -> web.Response:
    tx = await _submitted(request)
    view = request[VIEW]
    node, network = view.node, view.network
    if (landed := view.transaction(tx.hash)) is None:
        # A duplicate and a "try again later" both wait, as a pending transaction does.
        status, refusal = view.submit(tx)
        if status == "FILTERED":
            raise Problem("server_error")
        if refusal:
            raise _failed(tx, refusal)
        if node.submit_timeouts:
            node.submit_timeouts -= 1
        else:
            if network.ledger_seconds is None:
                network.close()
            landed = await _ingested(view, tx.hash)
    if landed is None:
        raise Problem("transaction_submission_timeout", hash=tx.hash, envelope_xdr=tx.envelope_xdr)
    if not landed.successful:
        raise _failed(tx, landed.outcome)
    return transaction_reply(request, landed, tx.hash)


@routes.post("/transactions_async")
async def submit_async(request: web.Request) -> web.Response:
    tx = await _submitted(request)
    status, refusal = request[VIEW].submit(tx)
    if status == "FILTERED":
        raise Problem(
            "transaction_submission_invalid_status", envelope_xdr=tx.envelope_xdr, error=""
        )
    answer = {"error_result_xdr": resources.text(refusal.xdr)} if refusal else {}
    answer |= {"tx_status": status, "hash": tx.hash}
    reply = hal(orjson.dumps(answer))
    reply.set_status(_ASYNC_STATUSES[status])
    return reply


def transaction_reply(request: web.Request, landed: Landed, asked_hash: str) -> web.Response:
    body = transaction_json(origin(request), landed, asked_hash, request[VIEW].node)
    if asked_hash != landed.hash:
        record = orjson.loads(body)
        body = orjson.dumps(record | {"signatures": record["inner_transaction"]["signatures"]})
    return hal(body)


def transaction_json(base: str, landed: Landed, asked_hash: str, node: Node) -> bytes:
    url = f"{base}/transactions/{asked_hash}"
    head = (
        f'{{"_links":{{"self":{{"href":"{url}"}},'
        f'"account":{{"href":"{base}/accounts/{landed.source}"}},'
        f'"ledger":{{"href":"{base}/ledgers/{landed.ledger}"}},'
        f'"operations":{{"href":"{url}/operations{_PAGING}","templated":true}},'
        f'"effects":{{"href":"{url}/effects{_PAGING}","templated":true}},'
        f'"precedes":{{"href":"{base}/transactions?order=asc&cursor={landed.token}"}},'
        f'"succeeds":{{"href":"{base}/transactions?order=desc&cursor={landed.token}"}},'
        f'"transaction":{{"href":"{url}"}}}},"id":"{asked_hash}","hash":"{asked_hash}"'
    ).encode()
    tail = b"}"
    if node.meta:
        tail = b',"result_meta_xdr":"%b"}' % (
            _EMPTIED_META if node.emptied_meta else landed.meta_xdr
        )
    return b'%b,%b,"envelope_xdr":"%b"%b' % (head, landed.horizon_fields, landed.envelope_xdr, tail)


def transaction_page(request: web.Request, feed: Sequence[Landed]) -> web.Response:
    view, page, base = request[VIEW], Page.of(request), origin(request)
    include_failed = flag(request, "include_failed")
    found = between(
        view.feed(feed), page.after_token, page.before_token, descending=page.descending
    )
    return page.reply(
        (landed.token, transaction_json(base, landed, landed.hash, view.node))
        for landed in found
        if include_failed or landed.successful
    )


def _ledger_json(request: web.Request, ledger: Ledger) -> bytes:
    url = f"{origin(request)}/ledgers/{ledger.sequence}"
    successful = [landed for landed in ledger.transactions if landed.successful]
    document = {
        "_links": {
            "self": {"href": url},
            "transactions": template(f"{url}/transactions{_PAGING}"),
        },
        "id": ledger.hash.hex(),
        "paging_token": str(ledger.token),
        "hash": ledger.hash.hex(),
        "prev_hash": ledger.previous_hash.hex(),
        "sequence": ledger.sequence,
        "successful_transaction_count": len(successful),
        "failed_transaction_count": len(ledger.transactions) - len(successful),
        "operation_count": sum(len(landed.outcome.results) for landed in successful),
        "tx_set_operation_count": sum(len(t.outcome.results) for t in ledger.transactions),
        "closed_at": resources.timestamp(ledger.close_time),
        "total_coins": resources.amount(10**18),
        "fee_pool": resources.amount(0),
        "base_fee_in_stroops": encoding.BASE_FEE_STROOPS,
        "base_reserve_in_stroops": encoding.BASE_RESERVE_STROOPS,
        "max_tx_set_size": 1000,
        "protocol_version": encoding.PROTOCOL_VERSION,
        "header_xdr": resources.text(ledger.header),
    }
    return orjson.dumps(document)


async def _submitted(request: web.Request) -> Transaction:
    if request.content_type not in _FORMS:
        raise Problem("unsupported_media_type")
    envelope_xdr = str((await request.post()).get("tx", ""))
    try:
        return request[VIEW].network.read(envelope_xdr)
    except MalformedEnvelope:
        raise Problem("transaction_malformed", envelope_xdr=envelope_xdr) from None


async def _ingested(view: View, tx_hash: str) -> Landed | None:
    # A filter hides a transaction from history, but not from the submitter waiting for it.
    node = view.node.model_copy(update={"filtered": False})
    with suppress(TimeoutError):
        async with asyncio.timeout(node.submit_wait_seconds):
            while (landed := View(view.network, node).transaction(tx_hash)) is None:
                await view.network.next_close()
            return landed
    return None


def _failed(tx: Transaction, outcome: Outcome) -> Problem:
    return Problem(
        "transaction_failed",
        envelope_xdr=tx.envelope_xdr,
        result_codes=resources.result_codes(outcome),
        result_xdr=resources.text(outcome.xdr),
    )


def requested_transaction(request: web.Request) -> Landed:
    if not _HASH.fullmatch(tx_hash := request.match_info["hash"]):
        raise bad_request("tx_id", "Transaction hash must be a hex-encoded, lowercase SHA-256 hash")
    if (landed := request[VIEW].transaction(tx_hash)) is None:
        raise Problem("not_found")
    return landed


def _ledger(request: web.Request, *, pruned: str) -> Ledger:
    view, sequence = request[VIEW], number("ledger_id", request.match_info["sequence"])
    if not view.holds(sequence):
        raise Problem(pruned if sequence < view.oldest.sequence else "not_found")
    return view.network.history.ledger(sequence)


def requested_address(request: web.Request) -> str:
    if not StrKey.is_valid_ed25519_public_key(address := request.match_info["id"]):
        raise bad_request("account_id", "Account ID must start with `G` and have 56 characters")
    return address
