"""Loops that keep running through outages, and the heartbeat that shows when one has stalled."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import structlog

from counterfoil_chassis.db.database import Database, is_outage, wait_for
from counterfoil_chassis.kafka.clients import is_kafka_outage
from counterfoil_chassis.runtime.backoff import backoff_s
from counterfoil_chassis.runtime.pacer import Pacer

T = TypeVar("T")

# Fallback poll, in case a NOTIFY is missed.
IDLE_S = 60.0
STALL_S = 120.0
# A loop whose own code has kept failing for this long has stalled.
CRASHING_S = 30.0

log = structlog.get_logger()
_jitter = random.Random()


@dataclass(frozen=True)
class Worker:
    """`step` does one bounded batch. It returns the seconds until more is due, or None.

    `Transaction.wake(name)` runs it sooner. `copies` of it run side by side. Steps begin at
    least `interval_s` apart.
    """

    name: str
    step: Callable[[], Awaitable[float | None]]
    copies: int = 1
    longest_step_s: float = STALL_S
    interval_s: float = 0.02

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer(self.interval_s)


class Heartbeat:
    """A loop has stalled if it keeps crashing, or gives no sign of life for `allowance_s`."""

    def __init__(
        self, name: str, allowance_s: float = STALL_S, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.name = name
        self._allowance_s = allowance_s
        self._clock = clock
        self.beat()

    def beat(self, resting_s: float = 0.0) -> None:
        """The loop has done its work, or found none."""
        self._moved_at = self._alive_at = self._clock() + resting_s
        self._crashing_since: float | None = None

    def waiting(self) -> None:
        """The loop is held up by something that a restart would not mend."""
        self._alive_at = self._clock()

    def crashed(self) -> None:
        if self._crashing_since is None:
            self._crashing_since = self._clock()
        self._crashed_at = self._clock()

    @property
    def stalled(self) -> bool:
        since = self._crashing_since
        crashing = since is not None and self._crashed_at - since >= CRASHING_S
        return crashing or self._clock() > self._alive_at + self._allowance_s

    @property
    def blocked_s(self) -> float:
        """How long it has gone without finishing a step, for whatever reason."""
        failing = self._crashing_since is not None or self._alive_at != self._moved_at
        long_step_s = 0.0 if failing else max(0.0, self._allowance_s - STALL_S)
        return max(0.0, self._clock() - self._moved_at - long_step_s)


async def retry_forever(
    name: str, attempt: Callable[[], Awaitable[T]], heartbeat: Heartbeat | None = None
) -> T:
    """Calls `attempt` until it succeeds, with backoff.

    An outage of PostgreSQL or Kafka does not fail the health check, since a restart would not mend
    it. Any other error does, if it keeps coming.
    """
    heartbeat = heartbeat or Heartbeat(name)
    failures = 0
    while True:
        try:
            return await attempt()
        except Exception as error:
            if is_outage(error) or is_kafka_outage(error):
                log.warning("waiting_out_outage", loop=name, error=repr(error))
                heartbeat.waiting()
            else:
                log.exception("loop_failed", loop=name)
                heartbeat.crashed()
        await asyncio.sleep(backoff_s(failures, _jitter, first_s=0.1, max_s=3.0))
        failures += 1


async def run_worker(
    db: Database, worker: Worker, heartbeat: Heartbeat, stopping: asyncio.Event
) -> None:
    """Runs the worker's steps until `stopping` is set. A step in progress is finished first."""
    with db.woken_by(worker.name) as woken:
        while True:
            await worker.pacer.wait_turn()
            if stopping.is_set():
                return
            woken.clear()
            heartbeat.beat()
            due_s = await retry_forever(worker.name, worker.step, heartbeat)
            rest_s = IDLE_S if due_s is None else min(max(due_s, 0.0), IDLE_S)
            heartbeat.beat(rest_s)
            if rest_s and not stopping.is_set():
                await wait_for(woken, rest_s)


async def stop_tasks(tasks: Sequence[asyncio.Task[None]], grace_s: float) -> None:
    """Gives the tasks `grace_s` to finish, then cancels them and waits until they have ended."""
    # A task can swallow a cancellation while it closes a connection, so we cancel repeatedly.
    while tasks and (pending := (await asyncio.wait(tasks, timeout=grace_s))[1]):
        for task in pending:
            task.cancel()
        grace_s = 3.0
