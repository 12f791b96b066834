"""Makes a command of an action: show what it will do, get a reason, and act on what was shown."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from counterfoil_cli.output.order_report import comparison
from counterfoil_cli.output.terminal import facts
from counterfoil_cli.session import AsJson, Session, StackPath, open_session
from counterfoil_operator.actions import ACTIONS, Action, Field
from counterfoil_operator.client import Api, ApiError
from counterfoil_operator.previews import Fields
from counterfoil_operator.proposals import Proposal, perform, propose
from counterfoil_operator.targets import Target

Locate = Callable[[Api, Action, str], Awaitable[Target]]
FollowUp = Callable[[Session, Target], None]

Reason = Annotated[
    str | None, typer.Option(help="Why you are doing this. It is kept under your name.")
]
IfVersion = Annotated[
    int | None,
    typer.Option(min=0, help="Act only if the record is still at this version."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
_AcceptRisk = Annotated[
    bool, typer.Option("--accept-risk", help="Go ahead, although money could be paid twice.")
]


async def by_id(api: Api, action: Action, subject: str) -> Target:
    return await action.read(api, subject)


def add_action(
    app: typer.Typer,
    name: str,
    metavar: str,
    locate: Locate = by_id,
    follow_up: FollowUp | None = None,
) -> None:
    """`follow_up` prints what the operator may want to do next."""
    action = ACTIONS[name]

    def command(
        subject: Annotated[str, typer.Argument(metavar=metavar)],
        reason: Reason = None,
        if_version: IfVersion = None,
        as_json: AsJson = False,
        stack: StackPath = None,
        **options: Any,
    ) -> None:
        with open_session(stack, as_json) as session:
            target = act(session, action, subject, reason, if_version, options, locate)
            if follow_up and not as_json:
                follow_up(session, target)

    register(app, action, command)


def register(app: typer.Typer, action: Action, command: Callable[..., None], **extra: Any) -> None:
    """Adds the command, with an option for each of the action's fields in place of `**options`.

    `extra` gives the annotations of further options, which default to None.
    """

    def option(name: str, annotation: Any, default: object = None) -> inspect.Parameter:
        keyword = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, keyword, default=default, annotation=annotation)

    parameters = list(inspect.signature(command).parameters.values())[:-1]
    parameters += (option(field.name, _option_for(field)) for field in action.fields)
    parameters += (option(name, annotation) for name, annotation in extra.items())
    if action.may_have_risk:
        parameters.append(option("accept_risk", _AcceptRisk, False))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    app.command(action.name, help=action.effect)(command)


def _option_for(field: Field) -> Any:
    """A text option may be repeated, and its values are joined with spaces."""
    names = {value: value for value in field.choices}
    kind: Any = StrEnum(field.name, names) if names else list[str]
    return Annotated[kind | None, typer.Option(case_sensitive=False, help=field.help)]


def fields_in(action: Action, options: Mapping[str, Any]) -> Fields:
    given = {field.name: options.get(field.name) or "" for field in action.fields}
    return {name: " ".join(it) if isinstance(it, list) else str(it) for name, it in given.items()}


def require_fields(missing: list[Field]) -> None:
    for field in missing:
        flag = f"--{field.name.replace('_', '-')}"
        wanted = " or ".join(f"{flag} {value}" for value in field.choices) or flag
        raise ApiError("usage", f"Nothing was done. Add {wanted}: {field.label.lower()}.")


def act(
    session: Session,
    action: Action,
    subject: str,
    reason: str | None,
    version: int | None,
    options: Mapping[str, Any],
    locate: Locate = by_id,
) -> Target:
    if not subject.strip():
        raise ApiError("usage", "The id is empty.")

    async def propose_at(api: Api, shown_version: int | None) -> Proposal:
        target = await locate(api, action, subject.strip())
        return await propose(api, action, target, fields_in(action, options), version=shown_version)

    proposal = shown = session.read(lambda api: propose_at(api, version))
    target, accept_risk = shown.target, bool(options.get("accept_risk"))
    require_fields(shown.missing)
    if session.can_ask or not session.as_json:
        _describe(session, shown)
    assert shown.preview
    if shown.preview.risk and not accept_risk:
        advice = f"{shown.preview.risk} To go on, add --accept-risk."
        agree(session, "Do you accept that risk?", advice)
        accept_risk = True
    why = reason_given(session, reason)
    if version is None or (session.can_ask and shown.preview.warnings):
        agree(
            session, "Go ahead?", f"To act on it as it stands, add --if-version {target.version}."
        )
    if session.can_ask:
        # The person may have taken minutes to answer.
        proposal = session.read(lambda api: propose_at(api, target.version))
        proposal.require_as_shown(shown.digest)
    result = session.change(lambda api: perform(api, proposal, why, accept_risk=accept_risk))
    if not result.worked:
        raise ApiError("refused_again", result.text)
    if session.as_json:
        done = {"action": action.name, "target": target.id, "order_id": target.order_id}
        risk = {"accept_risk": accept_risk} if action.may_have_risk else {}
        more = {"warnings": shown.preview.warnings, "result": result.text}
        session.out.json({**done, **shown.fields, **risk, **more})
    else:
        session.out.line(result.text, "green")
    return target


def reason_given(session: Session, reason: str | None) -> str:
    if reason is None and session.can_ask:
        reason = typer.prompt("Reason", err=True)
    if not reason or not reason.strip():
        raise ApiError("usage", "Nothing was done. Give a --reason.")
    return reason.strip()


def agree(session: Session, question: str, otherwise: str) -> None:
    """Asks the person, if there is one. `otherwise` tells a script how to say yes."""
    if not session.can_ask:
        raise ApiError("usage", f"Nothing was done. {otherwise}")
    if not typer.confirm(question, err=True):
        raise ApiError("declined", "Nothing was done.")


def _describe(session: Session, proposal: Proposal) -> None:
    action, target, preview = proposal.action, proposal.target, proposal.preview
    assert preview
    rows = {
        "Service": session.address_of(target.service),
        "Order": target.order_id,
        "Record": f"{target.id}, version {target.version}",
        "Now": target.status,
        "Earlier": proposal.decisions[-1] if proposal.decisions else None,
        "Effect": action.effect + (" This cannot be undone." if action.final else ""),
        **{field.label: proposal.fields[field.name] for field in action.fields if field.choices},
        **preview.facts,
    }
    session.notices.section(action.label, facts(rows))
    if preview.payment and preview.payment.differences:
        session.notices.block(comparison(preview.payment))
    for warning in filter(None, [*preview.warnings, preview.risk]):
        session.notices.line(warning, "bold yellow")
