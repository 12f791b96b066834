"""A request to API v1 with its parameters decoded, and the description of a route."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .errors import InvalidParameter
from .resources import Resources
from .resources.store import Json

_MAX_DEPTH = 8
_POSITIVE = {
    *("amount", "amount_to_capture", "amount_to_confirm"),
    *("limit", "quantity", "trial_period_days"),
}
_NOT_NEGATIVE = {"application_fee_amount", "unit_amount", "expires_at", "gt", "gte", "lt", "lte"}
_LISTS = {"expand", "items", "line_items", "types"}
# By parameter: the API version in which Stripe removed it.
_REMOVED_IN = {"payment_method_types": "2026-09-30"}


@dataclass(slots=True, frozen=True)
class Call:
    stripe: Resources
    account: str
    api_version: str
    object_id: str
    params: Json
    origin: str
    """The scheme, host and port at which the caller reached the simulator."""

    def find(self, kind: str, param: str | None = None) -> Json:
        """The object that the path names or, with `param`, the one that a parameter names."""
        object_id = str(self.required(param)) if param else self.object_id
        return self.stripe.store.find(kind, object_id, self.account)

    def required(self, name: str, within: Json | None = None) -> Any:
        params = self.params if within is None else within
        if name not in params:
            raise InvalidParameter("parameter_missing", name, f"Missing required param: {name}.")
        return params[name]

    def flag(self, name: str) -> bool:
        return str(self.params.get(name)).lower() in ("true", "one_off", "recurring")

    def other_than(self, *names: str) -> Json:
        return {key: value for key, value in self.params.items() if key not in ("expand", *names)}


@dataclass(slots=True, frozen=True)
class Route:
    method: str
    path: str
    run: Callable[[Call], Json]
    accepts: str = ""
    """The names of its parameters, with spaces between them."""

    def parse(self, pairs: list[tuple[str, str]], api_version: str) -> Json:
        """Decodes form fields, in which `metadata[a]=b` is a map and `expand[0]=c` a list."""
        params: Json = {}
        for field, value in pairs:
            path = [field.partition("[")[0], *re.findall(r"\[([^\]]*)\]", field)]
            removed = path[0] in _REMOVED_IN and api_version >= _REMOVED_IN[path[0]]
            if removed or path[0] not in ("expand", *self.accepts.split()):
                message = f"Unknown parameter: {path[0]}"
                raise InvalidParameter("parameter_unknown", path[0], message)
            level = params
            for name in path[:-1]:
                level = level.setdefault(name, {})
                if not isinstance(level, dict) or len(path) > _MAX_DEPTH:
                    raise InvalidParameter("parameter_invalid", field, "Invalid object")
            text_only = "metadata" in path
            level[path[-1] or str(len(level))] = value if text_only else _typed(path[-1], value)
        for name in params.keys() & _LISTS:
            if not isinstance(params[name], dict):
                raise InvalidParameter("parameter_invalid", name, "Invalid array")
            params[name] = list(params[name].values())
        return params


def _typed(name: str, text: str) -> int | str:
    if name not in _POSITIVE | _NOT_NEGATIVE | {"balance"}:
        return text
    pattern = "-?[0-9]{1,12}" if name == "balance" else "[0-9]{1,12}"
    if not re.fullmatch(pattern, text) or (name in _POSITIVE and not int(text)):
        raise InvalidParameter("parameter_invalid_integer", name, f"Invalid integer: {text}")
    return int(text)
