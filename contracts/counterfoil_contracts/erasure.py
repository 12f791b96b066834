"""Erasing a customer: the request, the event, and which parts of a message are free text."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints
from pydantic_core import from_json, to_json

from counterfoil_contracts.fields import Id, Instant, Text
from counterfoil_contracts.message import Event
from counterfoil_contracts.topics import Topic

ERASED_TEXT = "[erased]"
MAX_NAMES = 500

_Address = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=320, pattern=r"^[^\x00]+@[^\x00]+$")
]
_Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class CustomerErased(Event):
    """The free text about these customers, orders and dead letters must be forgotten."""

    topic = Topic.CUSTOMERS_ERASED
    type: Literal["customer.erased"] = "customer.erased"
    customer_ids: tuple[Id, ...] = Field(
        default=(), description="Covers each one's orders from before `occurred_at`."
    )
    order_ids: tuple[Id, ...] = ()
    letter_digests: tuple[_Digest, ...] = Field(
        default=(), description="The SHA-256 of each refused Kafka record."
    )

    @property
    def key(self) -> str:
        return self.event_id


class Customer(BaseModel):
    """The names that one person goes by. They are sent as a body, since URLs end up in logs."""

    customer_ids: list[Id] = Field(default=[], max_length=MAX_NAMES)
    addresses: list[_Address] = Field(default=[], max_length=MAX_NAMES)
    order_ids: list[Id] = Field(
        default=[], max_length=MAX_NAMES, description="Orders that name no customer."
    )


class Erase(Customer):
    reason: Annotated[Text, StringConstraints(pattern=r"\S")]


class Erasure(BaseModel):
    at: Instant
    actor: str
    reason: str


class Holdings(Customer):
    """What one service holds about a customer, with every name that it knows them by."""

    orders: int = 0
    unfinished_orders: int = Field(default=0, description="Not yet settled, or not yet fulfilled.")
    dead_letters: int = 0
    erasures: list[Erasure] = Field(
        default=[], description="The earlier ones that named any of these ids, oldest first."
    )


class ErasureProgress(BaseModel):
    remaining: int = Field(description="Customers and orders that are still to be erased.")


def without_text(value: Any) -> Any:
    """Parsed JSON, less a checkout's or an operator's own words. Amounts, ids and taxes stay."""
    if isinstance(value, list):
        return [without_text(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept: dict[str, Any] = {}
    for name, member in value.items():
        match name, member:
            case "description" | "label", _:
                kept[name] = None
            case "metadata", _:
                kept[name] = {}
            case "items", list():
                kept[name] = [item | {"name": ERASED_TEXT} for item in member]
            case "reason", str() if "operator" in value:
                kept[name] = ERASED_TEXT
            case "field", str():
                kept[name] = top_field(member)
            case _:
                kept[name] = without_text(member)
    return kept


def json_without_text(document: str | bytes) -> str:
    return to_json(without_text(from_json(document))).decode()


def top_field(path: str) -> str:
    """The first part of a field's path is a name of ours. The rest may be the sender's own."""
    return path.partition(".")[0]
