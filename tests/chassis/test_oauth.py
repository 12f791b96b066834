import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.db.migrate import migrate
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.http.oauth import OAuthClient, TokenError, TokenRefused
from counterfoil_chassis.http.refresh_tokens import access_tokens
from counterfoil_sandbox.simulators.faults import Fault, Faults
from counterfoil_sandbox.simulators.mail.oauth import CLIENT_ID, CLIENT_SECRET, TokenIssuer
from counterfoil_sandbox.simulators.server import serve
from tests.chassis.notes import SERVICE
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
async def shared_db(module_database_url):
    await asyncio.to_thread(migrate, module_database_url, SERVICE.name, SERVICE.migrations)
    async with open_database(module_database_url, SERVICE.name) as db:
        yield db


@pytest.fixture
async def rig(shared_db):
    issuer, faults = TokenIssuer("shop@shop.example"), Faults()
    faults.install(issuer.app)
    async with serve(issuer.app) as url, open_client() as http:
        oauth = OAuthClient(f"{url}/token", CLIENT_ID, CLIENT_SECRET, None, None)
        rig = SimpleNamespace(issuer=issuer, faults=faults, now=1000.0)
        rig.tokens = lambda **changes: access_tokens(
            http, replace(oauth, **changes), shared_db, lambda: rig.now
        )
        yield rig


async def test_one_token_serves_everyone_until_shortly_before_it_expires(rig):
    tokens = rig.tokens()
    (first,) = set(await asyncio.gather(*(tokens.get() for _ in range(5))))
    rig.now += 45 * 60
    assert await tokens.get() == first
    rig.now += 5 * 60
    assert await tokens.get() != first
    assert rig.issuer.issued == 2


async def test_a_discarded_token_is_replaced_once_with_the_newest_refresh_token(rig):
    tokens = rig.tokens(refresh_token=rig.issuer.refresh_token)
    first = await tokens.get()
    for _ in range(2):
        tokens.discard(first)
        assert await tokens.get() in rig.issuer.valid - {first}
    assert rig.issuer.issued == 2


async def test_replicas_and_restarts_all_use_the_newest_refresh_token(rig):
    configured = rig.issuer.refresh_token
    for _ in range(2):
        replicas = [rig.tokens(refresh_token=configured) for _ in range(3)]
        assert set(await asyncio.gather(*(each.get() for each in replicas))) <= rig.issuer.valid
    assert rig.issuer.issued == 6


async def test_the_database_holds_no_readable_token(rig, shared_db):
    configured = rig.issuer.refresh_token
    access_token = await rig.tokens(refresh_token=configured).get()
    stored = str([tuple(row) for row in await shared_db.fetch("SELECT * FROM refresh_tokens")])
    assert stored != "[]"
    assert not any(each in stored for each in (configured, rig.issuer.refresh_token, access_token))


async def test_a_newly_configured_token_is_used_in_place_of_the_stored_one(rig):
    await rig.tokens(refresh_token=rig.issuer.refresh_token).get()
    rig.issuer.refresh_token = "granted-again"
    assert await rig.tokens(refresh_token="granted-again").get() in rig.issuer.valid


async def test_a_token_that_could_not_be_stored_is_used_and_stored_next_time(rig, shared_db):
    configured = rig.issuer.refresh_token
    tokens = rig.tokens(refresh_token=configured)
    await shared_db.execute(
        "ALTER TABLE refresh_tokens ADD CONSTRAINT broken CHECK (encrypted IS NULL) NOT VALID"
    )
    with pytest.raises(TokenError, match="oauth_database_failed"):
        await tokens.get()
    await shared_db.execute("ALTER TABLE refresh_tokens DROP CONSTRAINT broken")
    await tokens.get()
    assert await rig.tokens(refresh_token=configured).get() in rig.issuer.valid


async def test_a_caller_that_gives_up_does_not_lose_the_new_token(rig):
    configured = rig.issuer.refresh_token
    rig.faults.add(Fault(kind="delay", delay_seconds=0.2, handled=True))
    caller = asyncio.create_task(rig.tokens(refresh_token=configured).get())
    await eventually(lambda: rig.issuer.issued)
    caller.cancel()
    assert await rig.tokens(refresh_token=configured).get() in rig.issuer.valid


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"client_secret": "no"}, "oauth_invalid_client"),
        ({"refresh_token": "no"}, "oauth_invalid_grant"),
    ],
)
async def test_wrong_credentials_are_refused_by_name(rig, mistake, cause):
    with pytest.raises(TokenRefused, match=f"^{cause}$"):
        await rig.tokens(**mistake).get()


@pytest.mark.parametrize(
    "fault",
    [
        Fault(status=503),
        Fault(status=429),
        Fault(kind="reset"),
        Fault(status=200, body={"access_token": "a\r\nb"}),
    ],
)
async def test_trouble_at_the_endpoint_is_not_taken_for_a_refusal(rig, fault):
    tokens = rig.tokens()
    rig.faults.add(fault)
    with pytest.raises(TokenError) as raised:
        await tokens.get()
    assert not isinstance(raised.value, TokenRefused)
    assert await tokens.get() in rig.issuer.valid
