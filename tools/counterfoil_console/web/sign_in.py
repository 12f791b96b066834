"""Signing in with a named token, and out again."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from counterfoil_chassis.http.guess_limit import Attempt, GuessLimit, too_many_guesses
from counterfoil_chassis.http.middleware import token_digest
from counterfoil_console.web.rendering import render, status_of
from counterfoil_console.web.session import Posted, Session, cookies_of, local_path, revocations_of
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.review_views import Caller, Role
from counterfoil_operator.client import ApiError, Service

router = APIRouter()

_NOT_RECORDED = (
    "You are signed out in this browser, but no service could record it. The console keeps trying."
    " If someone may have copied your session, replace your token."
)


@router.get("/sign-in")
async def ask(request: Request, back: str = "/") -> Response:
    return _form(request, back)


@router.post("/sign-in")
async def sign_in(request: Request, form: Posted) -> Response:
    back, session = form.get("back", "/"), Session(token=form.get("token", "").strip())
    try:
        session.caller = await _caller(request, session)
    except ApiError as error:
        unknown = error.cause == "unauthenticated"
        problem = "That token is not known. Paste only its secret part." if unknown else str(error)
        return _form(request, back, status_of(error), problem)
    if (role := session.caller.role) not in (Role.OPERATOR, Role.SUPPORT):
        return _form(
            request, back, 403, f"That is a {role} token. The console needs support or operator."
        )
    response = RedirectResponse(local_path(back), 303)
    cookies_of(request).set_session(request, response, session)
    return response


async def _caller(request: Request, session: Session) -> Caller:
    """The services see every sign-in come from the console's address, so it limits guesses too."""
    guesses: GuessLimit = request.app.state.guesses
    attempt = Attempt.of(request.scope, token_digest(session.token))
    try:
        past_limit = await guesses.wait_turn(attempt)
    except Refusal as refusal:
        raise _as_error(refusal) from None
    client = quote(attempt.client or attempt.address)
    try:
        caller = await cookies_of(request).api(session, client).whoami()
    except ApiError as error:
        if error.cause == "unauthenticated":
            guesses.record(attempt, valid=False)
            if past_limit:
                raise _as_error(too_many_guesses()) from None
        raise
    guesses.record(attempt, valid=True)
    return caller


def _as_error(refusal: Refusal) -> ApiError:
    return ApiError(refusal.cause, f"{refusal.detail.capitalize()}.")


@router.post("/sign-out")
async def sign_out(request: Request, _: Posted) -> Response:
    cookies, response = cookies_of(request), RedirectResponse("/sign-in", 303)
    if (session := cookies.session(request)).caller:
        untold = await revocations_of(request).revoke(cookies.api(session), session.id)
        if len(untold) == len(Service):
            cookies.set_notice(request, response, _NOT_RECORDED)
    cookies.set_session(request, response, Session())
    return response


def _form(request: Request, back: str, status: int = 200, problem: str | None = None) -> Response:
    cookies = cookies_of(request)
    session = cookies.session(request)
    response = render(
        request, "sign_in", status, session=session, back=local_path(back), problem=problem
    )
    # Setting a signed-in session's cookie again would extend its lifetime.
    if session.caller is None:
        cookies.set_session(request, response, session)
    return response
