"""What is left of a message once its order is erased. No state, version or event id changes."""

from typing import TypeVar

from pydantic import BaseModel

from counterfoil_contracts.erasure import without_text
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain.payment import Payment, request_json_of
from payment_verifier.domain.submissions import digest_of

M = TypeVar("M", bound=BaseModel)


def erased(message: M) -> M:
    return message.model_validate(without_text(message.model_dump(mode="json")))


def repeats_after_erasure(request_json: str, repeats: str) -> str:
    """Labels are part of a message's digest, so the digest is noted before they go.

    A repeat of the original message is then still known for one, and changes nothing.
    """
    if repeats or '"label"' not in request_json:
        return repeats
    return digest_of(PaymentSubmitted.model_validate_json(request_json))


def erase_new(payment: Payment) -> None:
    """For a payment of an erased order, before it is first stored."""
    payment.repeats = repeats_after_erasure(payment.request_json, payment.repeats)
    payment.parsed_message = erased(payment.message)
    payment.request_json = request_json_of(payment.message)
    payment.new_search_terms = ()
