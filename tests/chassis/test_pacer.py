import asyncio

import pytest

from counterfoil_chassis.runtime.pacer import Pacer


class Time:
    def __init__(self):
        self.now = 100.0

    async def sleep(self, seconds):
        until = self.now + seconds
        await asyncio.sleep(0)
        self.now = max(self.now, until)


@pytest.fixture
def time():
    return Time()


@pytest.fixture
def pacer(time):
    return Pacer(10, lambda: time.now, time.sleep)


@pytest.mark.parametrize(("worked_s", "next_turn_at"), [(0, 110), (4, 110), (10, 110), (25, 125)])
async def test_a_turn_waits_only_for_the_rest_of_the_interval(pacer, time, worked_s, next_turn_at):
    await pacer.wait_turn()
    assert time.now == 100
    time.now += worked_s
    await pacer.wait_turn()
    assert time.now == next_turn_at


async def test_callers_that_wait_together_take_their_turns_together(pacer, time):
    await pacer.wait_turn()
    await asyncio.gather(*(pacer.wait_turn() for _ in range(64)))
    assert time.now == 110
