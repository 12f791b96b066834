"""A verdict as the JSON that is stored, in which a transfer names its hash and its payer once.

Written out in full, an ordinary confirmation can have each of them three times.
"""

from typing import Any

import orjson
from pydantic import TypeAdapter

from payment_verifier.domain.verdict import Verdict

_VERDICT = TypeAdapter(Verdict)
# The fee account, if it is the payer. It is not a string, so no account can be mistaken for it.
_THE_PAYER = True
# A credit with the transfer's own hash and payer keeps only what its id adds to that hash.
_ID_ENDING = "id_ending"


def to_json(verdict: Verdict) -> str:
    stored = _VERDICT.dump_python(verdict, mode="json", exclude_defaults=True)
    if transfer := stored.get("transfer"):
        tx_hash, payer = transfer["tx_hash"], transfer.get("payer")
        if payer and transfer.get("fee_account") == payer:
            transfer["fee_account"] = _THE_PAYER
        for credit in _credits(transfer):
            repeats = (credit.get("tx_hash"), credit.get("payer")) == (tx_hash, payer)
            if repeats and credit.get("credit_id", "").startswith(tx_hash):
                credit.pop("payer", None)
                credit[_ID_ENDING] = credit.pop("credit_id").removeprefix(credit.pop("tx_hash"))
    return orjson.dumps(stored).decode()


def from_json(text: str) -> Verdict:
    """It also reads a verdict that is written out in full, as version 0.1 stored them."""
    stored = orjson.loads(text)
    if transfer := stored.get("transfer"):
        if transfer.get("fee_account") is _THE_PAYER:
            transfer["fee_account"] = transfer["payer"]
        for credit in _credits(transfer):
            if _ID_ENDING in credit:
                credit["tx_hash"], credit["payer"] = transfer["tx_hash"], transfer.get("payer")
                credit["credit_id"] = transfer["tx_hash"] + credit.pop(_ID_ENDING)
    return _VERDICT.validate_python(stored)


def _credits(transfer: dict[str, Any]) -> list[dict[str, Any]]:
    return [*transfer["received"], *transfer.get("surplus", ())]
