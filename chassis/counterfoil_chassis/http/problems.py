"""Errors as RFC 9457 problems that name the cause and the field."""

from collections.abc import Mapping
from http import HTTPStatus

import asyncpg
import structlog
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from counterfoil_chassis.db.database import is_outage
from counterfoil_contracts.refusal import Refusal, refusal_for
from counterfoil_contracts.review_views import Action, Problem

log = structlog.get_logger()

_STATUS_OF_CAUSE = {
    "unauthenticated": 401,
    "signed_out": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "stale": 409,
    "repeated": 409,
    "too_large": 413,
    "too_many_guesses": 429,
    "token_not_checked": 429,
    "unavailable": 503,
}
_HEADERS_OF_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "1"},
}


def not_found(what: str) -> Refusal:
    return Refusal("not_found", f"there is no such {what}")


def require_version(action: Action, current: int) -> None:
    if action.version != current:
        raise Refusal("stale", "the record has changed since it was shown; look again", "version")


def problem(
    status: int,
    refusal: Refusal,
    headers: Mapping[str, str] | None = None,
    *,
    changed_nothing: bool = True,
) -> Response:
    body = Problem(
        type=f"urn:counterfoil:problem:{refusal.cause}",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=str(refusal),
        cause=refusal.cause,
        field=refusal.field,
        changed_nothing=changed_nothing,
    )
    headers = headers or _HEADERS_OF_STATUS.get(status)
    return Response(body.model_dump_json(), status, headers, "application/problem+json")


def problem_for(error: Exception) -> Response:
    match error:
        case Refusal():
            return problem(_STATUS_OF_CAUSE.get(error.cause, 422), error)
        case RequestValidationError():
            # The first part of a location says only "body" or "query".
            faults = [{**f, "loc": f["loc"][1:]} for f in error.errors()]
            return problem(422, refusal_for(faults))
        case HTTPException(__cause__=Refusal() as refusal):
            # FastAPI wraps whatever is raised while it reads a body.
            return problem_for(refusal)
        case HTTPException():
            cause = HTTPStatus(error.status_code).name.lower()
            return problem(error.status_code, Refusal(cause, error.detail), error.headers)
        case asyncpg.DataError():
            return problem(422, Refusal("invalid", "a value is out of range or cannot be stored"))
    # Either of these can happen during the commit, or after it.
    if is_outage(error):
        log.warning("request_failed", error=repr(error))
        away = Refusal("unavailable", "the database is away; send the same again")
        return problem(503, away, changed_nothing=False)
    log.error("request_failed", exc_info=error)
    fault = Refusal("internal", "a fault of ours; the service's log has the cause")
    return problem(500, fault, changed_nothing=False)
