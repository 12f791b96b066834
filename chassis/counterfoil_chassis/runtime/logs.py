"""JSON logs on standard error. Every line is scrubbed, whichever library wrote it (G10)."""

import logging
import re
import sys
from collections.abc import Iterator
from urllib.parse import unquote

import orjson
import structlog
from prometheus_client import Counter
from pydantic import BaseModel, SecretStr
from structlog.typing import EventDict, Processor

from counterfoil_chassis.runtime.settings import ServerSettings
from counterfoil_contracts.redaction import SECRET_MARK, scrub

_SHORTEST_SECRET = 8

UNEXPECTED_ERRORS = Counter(
    "counterfoil_unexpected_errors",
    "Errors of our own code, each of which is logged. Outages and bad input are not counted.",
)


def _count_errors(_: object, __: str, event: EventDict) -> EventDict:
    """An error that delays only one payment fails no health check, so an alert must report it."""
    if event["level"] == "error":
        UNEXPECTED_ERRORS.inc()
    return event


def _secrets_in(value: object) -> Iterator[str]:
    match value:
        case SecretStr():
            secret = value.get_secret_value()
            yield secret
            # Lists of secrets, the last part of NAME:ROLE:SECRET, and the password in a URL.
            yield from re.split(r"[,\s]+", secret)
            yield from re.findall(r":\s*([^:,\s/]+)\s*(?:,|$)", secret, re.MULTILINE)
            yield from map(unquote, re.findall(r"://[^:/]*:([^@]+)@", secret))
        case BaseModel():
            yield from _secrets_in(vars(value))
        case dict():
            yield from _secrets_in(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _secrets_in(item)


def configure_logs(service: str, settings: ServerSettings) -> None:
    known = {secret for secret in _secrets_in(settings) if len(secret) >= _SHORTEST_SECRET}
    secrets = sorted(known, key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, SECRET_MARK)
        return scrub(text.encode(errors="replace").decode())

    def render(_: object, __: str, event: EventDict) -> str:
        fields = {
            name: value if isinstance(value, int | float | None) else clean(str(value))
            for name, value in event.items()
        }
        return orjson.dumps({"service": service, **fields}).decode()

    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, _count_errors, render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, render],
        )
    )
    # Below WARNING, libraries log the contents of messages.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # aiokafka logs ten failed reconnections a second. Our loops report the outage instead.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
