"""The soak's watch for stalls can tell a queue that stands still from one that moves."""

import asyncio
from itertools import count

import pytest

from tests.system.audit.record import Stall
from tests.system.soak import stalls


async def test_only_a_queue_that_stands_still_for_a_minute_is_noted_and_only_once(monkeypatch):
    now, noted, rig = [0], [], object()
    moments = count(0, 25)

    async def heads(_):
        now[0] = next(moments)
        if now[0] > 200:
            raise asyncio.CancelledError
        return {
            ("ingest", "outbox"): 7,
            ("verifier", "outbox"): now[0],
            ("ingest", "empty"): None,
        }

    async def signals(_, service):
        return (f"{service} at {now[0]} s",)

    monkeypatch.setattr(stalls, "monotonic", lambda: now[0])
    monkeypatch.setattr(stalls, "LOOK_EVERY_S", 0)
    monkeypatch.setattr(stalls, "_heads", heads)
    monkeypatch.setattr(stalls, "_signals", signals)

    with pytest.raises(asyncio.CancelledError):
        await stalls.watch(rig, noted)

    assert noted == [Stall("ingest outbox", ("ingest at 75 s",))]


@pytest.mark.parametrize(("head_afterwards", "silent"), [(7, True), (8, False), (None, False)])
async def test_a_stall_is_silent_only_if_it_outlasts_the_question(
    monkeypatch, head_afterwards, silent
):
    now, noted = [0], []
    looks = [(0, 7), (61, 7), (62, head_afterwards)]

    async def heads(_):
        if not looks:
            raise asyncio.CancelledError
        now[0], head = looks.pop(0)
        return {("ingest", "outbox"): head}

    monkeypatch.setattr(stalls, "monotonic", lambda: now[0])
    monkeypatch.setattr(stalls, "LOOK_EVERY_S", 0)
    monkeypatch.setattr(stalls, "_heads", heads)
    monkeypatch.setattr(stalls, "_signals", lambda *_: asyncio.sleep(0, ()))

    with pytest.raises(asyncio.CancelledError):
        await stalls.watch(object(), noted)

    assert noted == [Stall("ingest outbox", ())] * silent
