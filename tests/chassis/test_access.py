"""Idempotency keys, signed-out sessions and the limit on guessing at tokens."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.http import guess_limit
from counterfoil_chassis.http.guess_limit import (
    GUESSES_A_MINUTE,
    MAX_WAITING_FOR_A_CLIENT,
    MAX_WAITING_FOR_AN_ADDRESS,
    Attempt,
    GuessLimit,
)
from counterfoil_contracts.message import Refusal
from tests.chassis.notes import CHECKOUT, OPERATOR, note
from tests.chassis.test_review import action, offer, token

KEY = {"Idempotency-Key": "form-1"}
REPLAY = "/v1/dead-letters/1/replay"


async def test_an_action_is_carried_out_once_for_each_key(db, api):
    await offer(db, note("p", size=-1))
    for refused in (action(7), {"version": 1}):
        assert (await api.post(REPLAY, json=refused, headers=KEY)).json()["changed_nothing"]
        assert (await api.get("/v1/actions/form-1")).status_code == 404

    together = [api.post(REPLAY, json=action(1), headers=KEY) for _ in range(3)]
    causes = [reply.json()["cause"] for reply in await asyncio.gather(*together)]
    assert sorted(causes) == ["not_stored", "repeated", "repeated"]
    assert (await api.post(REPLAY, json=action(2), headers=KEY)).json()["cause"] == "repeated"
    assert await db.fetchval("SELECT count(*) FROM evidence WHERE kind = 'replayed'") == 1
    assert (await api.get("/v1/actions/form-1")).json()["done_at"]

    other = await api.post("/v1/dead-letters/1/discard", json=action(2), headers=KEY)
    assert "a different action" in other.json()["detail"]


async def test_an_action_that_may_have_committed_is_not_run_again(db, api, monkeypatch):
    async def lose_connection(_):
        raise ConnectionResetError

    await offer(db, note("p", size=-1))
    discard = "/v1/dead-letters/1/discard"
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "flush", lose_connection)
        lost = await api.post(discard, json=action(1), headers=KEY)
    assert (lost.status_code, lost.json()["changed_nothing"]) == (503, False)

    await db.execute("UPDATE action_keys SET started_at = started_at - interval '1 minute'")
    again = await api.post(discard, json=action(1), headers=KEY)
    assert "may have been carried out" in again.json()["detail"]


async def test_a_signed_out_session_is_refused_and_its_token_still_works(api):
    ended, other = ({"Counterfoil-Session": name} for name in ("one", "two"))
    await api.post("/v1/sign-outs", json={"remember_s": 60}, headers=ended)

    assert (await api.get("/v1/cases", headers=ended)).json()["cause"] == "signed_out"
    assert (await api.post(REPLAY, json=action(1), headers=ended)).status_code == 401
    assert (await api.get("/v1/cases", headers=other)).status_code == 200


@pytest.fixture
def waits(monkeypatch):
    """The delays that the limit imposes, without the waiting."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(guess_limit, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return asked


async def test_guesses_are_slowed_and_no_valid_token_is_refused(api, waits):
    async def status(secret):
        return (await api.get("/v1/whoami", headers=token(secret))).status_code

    assert await status(OPERATOR) == 200
    guesses = [await status(f"guess-{n}") for n in range(GUESSES_A_MINUTE + 2)]
    assert (guesses, len(waits)) == ([401] * GUESSES_A_MINUTE + [429] * 2, 2)

    assert (await status(OPERATOR), len(waits)) == (200, 2)
    assert (await status(CHECKOUT), await status(CHECKOUT), len(waits)) == (200, 200, 3)


async def check(limit, secret, address="10.0.0.1", client=""):
    """Like a sign-in, it learns only later whether the token is valid."""
    attempt = Attempt(address, client.encode(), secret.encode())
    try:
        await limit.wait_turn(attempt)
    except Refusal as refusal:
        return refusal.cause
    await asyncio.sleep(0)
    limit.record(attempt, valid=secret == "right")
    return "checked"


async def test_one_mistyped_token_is_not_guessing_and_the_limit_ends(waits):
    now = 0
    limit = GuessLimit(lambda: now)
    for n in range(100):
        await check(limit, "mistyped")
        await check(limit, "right", f"10.0.2.{n}")
    assert waits == []

    for n in range(GUESSES_A_MINUTE):
        await check(limit, "guess", f"10.0.1.{n}")
    now = 60
    await check(limit, "another guess")
    assert waits == [guess_limit.DELAY_S]


@pytest.mark.parametrize(
    ("client", "queued"),
    [("", MAX_WAITING_FOR_A_CLIENT), ("made up {}", MAX_WAITING_FOR_AN_ADDRESS)],
)
async def test_sending_guesses_all_at_once_gets_no_more_of_them_checked(waits, client, queued):
    limit = GuessLimit()
    flood = [check(limit, f"guess-{n}", client=client.format(n)) for n in range(600)]
    outcomes = Counter(await asyncio.gather(*flood))
    assert (outcomes["checked"], len(waits)) == (GUESSES_A_MINUTE + queued, queued)
    assert outcomes.keys() == {"checked", "token_not_checked"}
    assert await check(limit, "right") == "checked"


@pytest.mark.parametrize(
    "holder",
    [{"address": "10.0.0.2"}, {"client": "203.0.113.7"}, {"client": "known"}],
    ids=["elsewhere", "behind the same proxy", "seen before"],
)
async def test_a_flood_of_guesses_does_not_hold_up_a_right_token(waits, holder):
    limit = GuessLimit()
    await check(limit, "right", client="known")
    flood = [asyncio.create_task(check(limit, f"guess-{n}", client="known")) for n in range(200)]
    outcomes = await asyncio.gather(*(check(limit, "right", **holder) for _ in range(200)))
    assert set(outcomes) == {"checked"} and len(waits) < 10
    await asyncio.gather(*flood)


async def test_a_few_guessers_behind_a_proxy_cannot_shut_out_a_new_client(waits):
    limit = GuessLimit()
    flood = [check(limit, f"guess-{n}", client=f"guesser {n % 6}") for n in range(600)]
    *guesses, holder = await asyncio.gather(*flood, check(limit, "right", client="the checkout"))
    assert (guesses[-1], holder) == ("token_not_checked", "checked")


def test_a_client_is_the_last_that_the_proxy_names():
    headers = [(b"x-forwarded-for", b"made up"), (b"x-forwarded-for", b"made up, 203.0.113.7")]
    attempt = Attempt.of({"client": ("10.0.0.1", 50_000), "headers": headers}, b"digest")
    assert attempt == ("10.0.0.1", b"203.0.113.7", b"digest")
