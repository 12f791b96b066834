"""Turns a template and its values into a reply. Every value is escaped."""

from urllib.parse import urlencode

from fastapi import Request, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from counterfoil_console.web.session import cookies_of
from counterfoil_contracts.payment_views import RECENT_DAYS
from counterfoil_operator import balances, formats, headlines, overview, proposals, targets
from counterfoil_operator.actions import ACTIONS, DECLARE_RESTORE
from counterfoil_operator.case_kinds import KINDS, kind_of, kind_of_case
from counterfoil_operator.client import ApiError, segment
from counterfoil_operator.headlines import STATES

FORMS = {**ACTIONS, DECLARE_RESTORE.name: DECLARE_RESTORE}

_STATUSES = {
    "unauthenticated": 403,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "stale": 409,
    "not_as_shown": 409,
    "unfinished": 409,
    "too_many_guesses": 429,
    "token_not_checked": 429,
    "unavailable": 503,
    "no_route": 503,
}


def status_of(error: ApiError) -> int:
    return _STATUSES.get(error.cause, 422)


def order_url(order_id: str) -> str:
    return f"/orders/{segment(order_id)}"


def own_url(request: Request) -> str:
    """The path and query of this page."""
    path: str = request.scope["raw_path"].decode()
    return path + f"?{request.url.query}".rstrip("?")


def url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


_templates = Environment(
    loader=PackageLoader("counterfoil_console.web"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    ACTIONS=FORMS,
    KINDS=KINDS,
    RECENT_DAYS=RECENT_DAYS,
    STATES=STATES,
    SHOWN_BYTES=formats.SHOWN_BYTES,
    headlines=headlines,
    is_decision=proposals.is_decision,
    kind_of=kind_of,
    kind_of_case=kind_of_case,
    provider_health=overview.provider_health,
    source_health=overview.source_health,
    total_kept=balances.total_kept,
    order_url=order_url,
    targets=targets,
    url=url,
)
_templates.filters.update(
    age=formats.age,
    amounts=formats.amounts,
    evidence_value=formats.evidence_value,
    arrived=formats.arrived,
    brief=formats.brief,
    commas="{:,}".format,
    from_now=formats.from_now,
    memo=formats.memo,
    money=formats.money,
    outstanding=formats.outstanding,
    segment=segment,
    span=formats.span,
    total=formats.total,
    utc=formats.utc,
    visible=formats.visible,
    words=formats.words,
)


def render(request: Request, page: str, status: int = 200, /, **values: object) -> Response:
    cookies = cookies_of(request)
    notice = cookies.notice(request)
    shared = {
        "session": cookies.session(request),
        "here": request.scope["raw_path"].decode(),
        "here_url": own_url(request),
        "notice": notice,
        "errors": {},
        "query": "",
    }
    response = HTMLResponse(_templates.get_template(f"{page}.html").render(shared | values), status)
    if notice:
        cookies.set_notice(request, response, None)
    return response
