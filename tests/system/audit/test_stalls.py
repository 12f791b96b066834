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
