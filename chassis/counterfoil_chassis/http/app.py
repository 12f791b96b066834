"""Builds a service's HTTP application."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.telemetry import TelemetryConfig
from starlette.exceptions import HTTPException

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.middleware import RequestGuard
from counterfoil_chassis.http.problems import problem_for
from counterfoil_chassis.http.query import refuse_unknown_parameters
from counterfoil_chassis.runtime.settings import ServiceSettings, callers_by_secret
from counterfoil_contracts.review_views import Problem

_PROBLEM = {
    "description": "An RFC 9457 problem.",
    "content": {"application/problem+json": {"schema": Problem.model_json_schema()}},
}
_PROBLEMS: dict[int | str, dict[str, Any]] = {"4XX": _PROBLEM, "503": _PROBLEM}
# FastAPI would give URLs, which may hold an email address, to any tracer that a platform injects.
NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}


class DirectRoute(APIRoute):
    """A busy POST to a fixed path, whose endpoint takes only the request.

    OpenAPI describes it like any other, but `RequestGuard` calls it without FastAPI's routing.
    """


def create_app(
    db: Database,
    settings: ServiceSettings,
    routers: Sequence[APIRouter],
    open_paths: Mapping[str, int],
) -> FastAPI:
    async def as_problem(_: Request, error: Exception) -> Response:
        return problem_for(error)

    app = FastAPI(
        title=f"Counterfoil {db.schema}",
        version=version("counterfoil"),
        # The documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry=NO_TELEMETRY,
        responses=_PROBLEMS,
        dependencies=[Depends(refuse_unknown_parameters)],
        exception_handlers={HTTPException: as_problem, RequestValidationError: as_problem},
    )
    app.state.db = db
    for router in routers:
        app.include_router(router)
    app.add_middleware(
        RequestGuard,
        callers=callers_by_secret(settings.tokens),
        open_paths={**open_paths, "/healthz": 0, "/readyz": 0},
        direct_posts={
            route.path: route.endpoint
            for router in routers
            for route in router.routes
            if isinstance(route, DirectRoute)
        },
    )
    return app
