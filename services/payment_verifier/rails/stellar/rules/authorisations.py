"""When a contract call that is dead could still have paid through another transaction."""

from counterfoil_contracts.submission import StellarPayment
from payment_verifier.rails.stellar.rules.addresses import asset_contract_id
from payment_verifier.rails.stellar.rules.envelope import Transaction


def usable_authorisation_expiry(
    terms: StellarPayment, transaction: Transaction, passphrase: str
) -> int | None:
    """The last ledger in which a portable authorisation could pay, or None if none ever could.

    One that has expired still counts, because a relayer may have used it in any earlier ledger.
    Nothing says when it was signed, and the ledger need not keep its nonce after it expires.

    An authorisation need not name the destination, since a forwarding contract can choose it. It
    need not even name the asset if the contract spends an allowance, but then the footprint does.
    The host accepts one up to and including its expiry ledger (soroban-env-host, auth.rs).
    """
    if (call := transaction.contract_call) is None:
        return None
    contract_ids = {asset_contract_id(leg.asset, passphrase) for leg in terms.expected}
    expiries = [
        authorisation.expiry_ledger
        for authorisation in call.portable_authorisations
        for contract_id in filter(None, contract_ids)
        if contract_id in authorisation.allowed_calls or contract_id in call.footprint
    ]
    # An entry that was prepared but never signed has an expiry of 0.
    return max(expiries, default=0) or None


def authorisation_warning(expiry_ledger: int) -> str:
    return (
        "Another transaction may have carried its contract authorisation, and so paid. "
        f"That is possible in any ledger up to ledger {expiry_ledger}."
    )
