"""Puts the pages together, with the headers and error pages that they share."""

from http import HTTPStatus
from urllib.parse import urlencode

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil_chassis.http.app import NO_TELEMETRY
from counterfoil_chassis.http.guess_limit import GuessLimit
from counterfoil_chassis.http.middleware import RequestGuard
from counterfoil_console.settings import Settings
from counterfoil_console.web import action_form, bulk_form, pages, sign_in
from counterfoil_console.web.rendering import own_url, render, status_of
from counterfoil_console.web.revocations import Revocations
from counterfoil_console.web.session import SessionCookies
from counterfoil_operator.client import ApiError

# By path. A bulk action's form lists its records.
_MAX_FORM_BYTES = {"/bulk/": 256 * 1024, "/": 16 * 1024}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_app(settings: Settings, http: httpx.AsyncClient) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        telemetry=NO_TELEMETRY,
        exception_handlers=dict.fromkeys(
            (ApiError, HTTPException, RequestValidationError), _failed
        ),
    )
    app.state.cookies = SessionCookies(settings, http)
    app.state.guesses = GuessLimit()
    app.state.revocations = Revocations(app.state.cookies.life_s)

    @app.get("/healthz")
    @app.get("/readyz")
    async def healthy() -> dict[str, str]:
        """It does not depend on the services: the console is most needed when one is down."""
        return {"status": "ok"}

    for router in (sign_in.router, *pages.ROUTERS, action_form.router, bulk_form.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("counterfoil_console.web", "static")]))
    app.add_middleware(RequestGuard, callers={}, open_paths=_MAX_FORM_BYTES, direct_posts={})
    app.add_middleware(_with_headers)
    return app


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        if error.cause in ("unauthenticated", "signed_out"):
            here = own_url(request)
            query = f"?{urlencode({'back': here})}" if here != "/" else ""
            return RedirectResponse(f"/sign-in{query}", 303)
        status, text = status_of(error), str(error)
    elif isinstance(error, HTTPException):
        status, text = error.status_code, "There is no such page."
    else:
        status, text = 422, "This link is incomplete or mistyped."
    return render(request, "error", status, title=HTTPStatus(status).phrase, text=text)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Pages show email addresses and record versions, so they must not be cached.
                keep = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": keep})
            await send(message)

        await app(scope, receive, stamped)

    return guarded
