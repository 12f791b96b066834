"""Requests generated from each service's own OpenAPI document, valid and invalid.

COUNTERFOIL_FUZZ_EXAMPLES asks for more of them.
"""

import asyncio

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from counterfoil_chassis.http.server import serving
from tests.system.bad_input.values import EXAMPLES

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def try_operation(operation, mode, session, url, headers):
    sent = []

    @settings(
        max_examples=EXAMPLES,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode))
    def send(case):
        if isinstance(case.query, dict):
            case.query.pop("wait", None)
        case.call_and_validate(url, session, headers=headers, checks=CHECKS)
        sent.append(case)

    try:
        send()
    except Unsatisfiable:
        # A route that takes nothing cannot be given anything wrong.
        assert mode is schemathesis.GenerationMode.NEGATIVE, operation.label
    return len(sent)


def try_all(document, url, headers):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.generation.update(with_security_parameters=False)
    operations = [result.ok() for result in schema.get_all_operations()]
    with requests.Session() as session:
        session.trust_env = False
        for operation in operations:
            modes = schemathesis.GenerationMode
            assert sum(try_operation(operation, mode, session, url, headers) for mode in modes)
    return len(operations)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["verifier", "receipts", "ingest"])
async def test_every_reply_is_as_documented_and_none_is_a_server_error(services, name):
    service = services[name]
    async with serving(service.app, service.settings) as url:
        arguments = service.app.openapi(), url, service.headers("operator")
        assert await asyncio.to_thread(try_all, *arguments) > 10
