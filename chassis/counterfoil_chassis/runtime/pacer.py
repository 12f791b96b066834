"""Spaces out a loop's turns, so that a steady trickle of work is done in batches.

A transaction costs nearly as much for one item as for fifty. A loop that ran the moment any work
arrived would spend most of its CPU on transactions of one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf


@dataclass
class Pacer:
    interval_s: float
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep
    _last_turn_at: float = -inf

    async def wait_turn(self) -> None:
        """Waits until `interval_s` after the last turn began, so an idle loop starts at once.

        Callers that are waiting together take their turns together.
        """
        await self.sleep(max(0.0, self._last_turn_at + self.interval_s - self.clock()))
        self._last_turn_at = self.clock()
