"""A signed contract authorisation is good in any transaction, not only in ours."""

import pytest
import stellar_sdk as sdk
from stellar_sdk import xdr

from counterfoil_contracts.submission import StellarPayment
from counterfoil_sandbox.simulators.stellar import NATIVE, USDC, Leg, Wallet, keypair
from counterfoil_sandbox.simulators.stellar import TESTNET_PASSPHRASE as PASSPHRASE
from payment_verifier.rails.stellar.rules.authorisations import usable_authorisation_expiry
from payment_verifier.rails.stellar.rules.envelope import read_envelope
from payment_verifier.rails.stellar.rules.planner import YOUNG_S
from tests.verifier.stellar.world import EXPIRED, FAILED, POSSIBLY_PAID

Kind = xdr.SorobanCredentialsType
LEG = Leg(keypair("shop").public_key, "5", USDC)


async def test_a_failed_call_may_have_paid_however_long_ago_its_authorisation_expired(world):
    too_much, ledger = Leg(world.shop, "99999999", USDC), world.network.latest.sequence + 1
    cases = {
        "bound": ({}, FAILED),
        "direct": ({"authorised_until": ledger + 100}, POSSIBLY_PAID),
        "forwarded": ({"authorised_until": ledger + 100, "forwarded": True}, POSSIBLY_PAID),
        "last-ledger": ({"authorised_until": ledger, "forwarded": True}, POSSIBLY_PAID),
        "expired": ({"authorised_until": ledger - 1}, POSSIBLY_PAID),
        "never-signed": ({"authorised_until": 0}, FAILED),
    }
    envelopes = {n: world.buyer.contract_transfer(too_much, **how) for n, (how, _) in cases.items()}
    world.network.land(*(envelope.xdr for envelope in envelopes.values()))

    await world.send(*(envelope.message(name) for name, envelope in envelopes.items()))
    await world.run(YOUNG_S + 1)  # The shop's feed lists none of them, so they are looked up.

    assert {n: await world.state(n) for n in cases} == {n: state for n, (_, state) in cases.items()}
    verdict = await world.verdict("forwarded")
    assert verdict["result_code"] == "tx_failed"
    assert f"up to ledger {ledger + 100}" in verdict["explanation"]


async def test_a_call_that_never_landed_may_have_paid_before_it_was_reported(world):
    leg, now = Leg(world.shop, "5", USDC), world.network.latest.sequence
    cases = {"bound": (None, EXPIRED), "live": (now + 99, POSSIBLY_PAID)}
    cases["expired-before"] = (now + 1, POSSIBLY_PAID)
    await world.run(30)
    for name, (until, _) in cases.items():
        envelope = world.buyer.contract_transfer(leg, authorised_until=until, valid_seconds=3)
        await world.send(envelope.message(name))

    await world.run(YOUNG_S + 8)

    assert {n: await world.state(n) for n in cases} == {n: state for n, (_, state) in cases.items()}


def expiry(change, asset=USDC):
    """Of a transfer of USDC that is authorised until ledger 70, after `change` to its XDR."""
    envelope = Wallet("buyer").contract_transfer(LEG, authorised_until=70)
    parsed = xdr.TransactionEnvelope.from_xdr(envelope.xdr)
    change(parsed.v1.tx, parsed.v1.tx.operations[0].body.invoke_host_function_op.auth[0])
    expected = {"expected": [LEG._replace(asset=asset)._asdict()]}
    terms = StellarPayment(**envelope.message("pay", stellar=expected)["stellar"])
    transaction = read_envelope(parsed.to_xdr(), PASSPHRASE).transaction
    return usable_authorisation_expiry(terms, transaction, PASSPHRASE)


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind.value])
def test_every_kind_of_signed_credentials_is_portable(kind):
    def change(_, authorisation):
        signed = authorisation.credentials.address
        delegated = xdr.SorobanAddressCredentialsWithDelegates(signed, [])
        authorisation.credentials = xdr.SorobanCredentials(kind, signed, signed, delegated)

    assert expiry(change) == 70


def test_an_authorisation_for_another_asset_cannot_pay():
    assert expiry(lambda *_: None, NATIVE) is None


def test_a_call_that_can_spend_an_allowance_names_the_asset_only_in_its_footprint():
    def touch_lumens(tx, _):
        contract = sdk.Address(sdk.Asset.native().contract_id(PASSPHRASE)).to_xdr_sc_address()
        instance = xdr.SCVal(xdr.SCValType.SCV_LEDGER_KEY_CONTRACT_INSTANCE)
        data = xdr.LedgerKeyContractData(contract, instance, xdr.ContractDataDurability.PERSISTENT)
        key = xdr.LedgerKey(xdr.LedgerEntryType.CONTRACT_DATA, contract_data=data)
        tx.ext.soroban_data.resources.footprint.read_only.append(key)

    assert expiry(touch_lumens, NATIVE) == 70
