"""Forms that the real network's history holds and the simulator does not make."""

from base64 import b64encode

import pytest
from stellar_sdk import Keypair, scval, xdr

from counterfoil_contracts.submission import StellarPayment
from counterfoil_sandbox.simulators.stellar import TESTNET_PASSPHRASE as PASSPHRASE
from counterfoil_sandbox.simulators.stellar import USDC, keypair
from payment_verifier.rails.stellar.rules import addresses
from payment_verifier.rails.stellar.rules.account_history import _trades
from payment_verifier.rails.stellar.rules.asset_events import AssetEvent, read_asset_events
from payment_verifier.rails.stellar.rules.envelope import Bounds, Transaction
from payment_verifier.rails.stellar.rules.matching import memo_differences
from payment_verifier.rails.stellar.rules.results import Result

BUYER, SHOP = (keypair(name).public_key for name in ("buyer", "shop"))
PARTIES = [scval.to_address(BUYER), scval.to_address(SHOP)]
TRANSFER, NAMED_ASSET = scval.to_symbol("transfer"), scval.to_string(USDC)


def event(*topics):
    contract = xdr.ContractID(xdr.Hash(addresses.asset_contract_id(USDC, PASSPHRASE)))
    body = xdr.ContractEventBody(0, xdr.ContractEventV0(list(topics), scval.to_int128(70)))
    return xdr.ContractEvent(xdr.ExtensionPoint(0), contract, xdr.ContractEventType.CONTRACT, body)


def read_version_3_meta(*events):
    call = xdr.SorobanTransactionMeta(
        xdr.SorobanTransactionMetaExt(0), list(events), scval.to_void(), []
    )
    no_changes = xdr.LedgerEntryChanges([])
    meta = xdr.TransactionMetaV3(xdr.ExtensionPoint(0), no_changes, [], no_changes, call)
    text = b64encode(xdr.TransactionMeta(3, v3=meta).to_xdr_bytes()).decode()
    return read_asset_events(text, Result("tx_success", None, 100, ()), PASSPHRASE)


def test_a_transfer_is_read_from_the_meta_of_before_protocol_23():
    found = read_version_3_meta(event(TRANSFER, *PARTIES, NAMED_ASSET))
    assert found == [AssetEvent("transfer", USDC, 70, BUYER, SHOP)]


@pytest.mark.parametrize(
    "topics",
    [
        pytest.param([TRANSFER, NAMED_ASSET], id="too few topics"),
        pytest.param([TRANSFER, *PARTIES], id="no asset named"),
        pytest.param([scval.to_symbol("approve"), *PARTIES, NAMED_ASSET], id="an allowance"),
    ],
)
def test_other_events_of_an_assets_contract_move_nothing(topics):
    assert read_version_3_meta(event(*topics)) == []


def test_an_operation_that_never_ran_has_horizons_code():
    codes = xdr.OperationResultCode.opNO_ACCOUNT, xdr.OperationResultCode.opBAD_AUTH
    result = Result("tx_failed", None, 200, [xdr.OperationResult(code) for code in codes])
    assert result.operation_codes == ("op_no_source_account", "op_bad_auth")


def test_a_hash_memo_that_differs_is_shown_in_hex():
    leg = {"destination": SHOP, "asset": USDC, "amount": "1"}
    memo = {"type": "hash", "value": "ab" * 32}
    terms = StellarPayment(network="testnet", tx_hash="0" * 64, expected=[leg], memo=memo)
    [found] = memo_differences(terms, Transaction(BUYER, 1, Bounds(), ("return", bytes(32)), ()))
    assert (found.expected, found.observed) == (f"hash {'ab' * 32}", f"return {'00' * 32}")


def test_an_offer_names_the_seller_that_it_crossed_in_the_form_of_before_protocol_18():
    lumens, one = xdr.Asset(xdr.AssetType.ASSET_TYPE_NATIVE), xdr.Int64(1)
    seller = xdr.Uint256(Keypair.from_public_key(SHOP).raw_public_key())
    trade = xdr.ClaimOfferAtomV0(seller, one, lumens, one, lumens, one)
    success = xdr.ManageOfferSuccessResult(
        [xdr.ClaimAtom(xdr.ClaimAtomType.CLAIM_ATOM_TYPE_V0, v0=trade)],
        xdr.ManageOfferSuccessResultOffer(xdr.ManageOfferEffect.MANAGE_OFFER_DELETED),
    )
    sold = xdr.ManageSellOfferResult(xdr.ManageSellOfferResultCode(0), success)
    offer = xdr.OperationResultTr(
        xdr.OperationType.MANAGE_SELL_OFFER, manage_sell_offer_result=sold
    )
    result = xdr.OperationResult(xdr.OperationResultCode.opINNER, offer)
    assert list(_trades(result)) == [(SHOP, trade)]
