"""Limits how many tokens can be tried, without letting a guesser lock out those who have one."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.types import Scope

from counterfoil_contracts.message import Refusal

GUESSES_A_MINUTE = 10
DELAY_S = 0.2
MAX_WAITING_FOR_A_CLIENT = 100
MAX_WAITING_FOR_AN_ADDRESS = 500
_MAX_CHECKED = 10_000


class Attempt(NamedTuple):
    address: str
    """Where the connection comes from, which a caller cannot choose."""
    client: bytes
    """Whom a proxy at that address says it is serving. A direct caller can make it up."""
    digest: bytes

    @classmethod
    def of(cls, scope: Scope, digest: bytes) -> "Attempt":
        address = str(scope["client"][0]) if scope.get("client") else ""
        forwarded = dict(scope["headers"]).get(b"x-forwarded-for", b"")
        return cls(address, forwarded.rpartition(b",")[2].strip()[:64], digest)


@dataclass
class _Queue:
    """The new tokens from one address. Its clients take turns, so none can crowd out another."""

    waiting: dict[Attempt, asyncio.Task[None]] = field(default_factory=dict)
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    clients: dict[bytes, asyncio.Lock] = field(default_factory=dict)

    def count_for(self, client: bytes) -> int:
        return sum(each.client == client for each in self.waiting)

    def is_full_for(self, client: bytes) -> bool:
        """A few clients that fill the queue cannot take the first place of another."""
        if own := self.count_for(client):
            crowded = len(self.waiting) >= MAX_WAITING_FOR_AN_ADDRESS
            return crowded or own >= MAX_WAITING_FOR_A_CLIENT
        return len({each.client for each in self.waiting}) >= MAX_WAITING_FOR_AN_ADDRESS


class GuessLimit:
    """While wrong tokens come too fast, each address has its new tokens checked one at a time.

    A valid token must wait like a wrong one, or a guesser would not need to wait for the reply. It
    waits only once for each client that sends it.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # A new token counts as a guess until it proves valid, since many may be checked at once.
        self._guessed_at: dict[Attempt, float] = {}
        # The wrong ones are kept apart, so that a flood of them cannot push out the valid ones.
        self._valid: set[Attempt] = set()
        self._wrong: set[Attempt] = set()
        self._queues: dict[str, _Queue] = {}

    async def wait_turn(self, attempt: Attempt) -> bool:
        """Call this before checking a token. It says whether the token was past the limit.

        The same wrong token again is not a guess, but a client with a bad setting.
        """
        if attempt in self._valid or attempt in self._wrong or attempt in self._guessed_at:
            return False
        if exceeded := self._exceeded():
            # A turn is used up even if its request is abandoned.
            await asyncio.shield(self._turn(attempt))
        if len(self._guessed_at) > GUESSES_A_MINUTE:
            del self._guessed_at[next(iter(self._guessed_at))]
        self._guessed_at[attempt] = self._clock()
        return exceeded

    def record(self, attempt: Attempt, *, valid: bool) -> None:
        checked = self._valid if valid else self._wrong
        if attempt not in checked and len(checked) == _MAX_CHECKED:
            checked.clear()
        checked.add(attempt)
        if valid:
            self._guessed_at.pop(attempt, None)

    def _exceeded(self) -> bool:
        since = self._clock() - 60
        return sum(at > since for at in self._guessed_at.values()) >= GUESSES_A_MINUTE

    def _turn(self, attempt: Attempt) -> asyncio.Task[None]:
        """Requests with the same token share one turn."""
        queue = self._queues.setdefault(attempt.address, _Queue())
        if attempt not in queue.waiting:
            if queue.is_full_for(attempt.client):
                problem = "this token was not checked, because too many are coming from its address"
                raise Refusal("token_not_checked", problem)
            queue.waiting[attempt] = asyncio.create_task(self._wait_in(queue, attempt))
        return queue.waiting[attempt]

    async def _wait_in(self, queue: _Queue, attempt: Attempt) -> None:
        async with queue.clients.setdefault(attempt.client, asyncio.Lock()), queue.checking:
            await asyncio.sleep(DELAY_S)
        del queue.waiting[attempt]
        if not queue.count_for(attempt.client):
            del queue.clients[attempt.client]
        if not queue.waiting:
            del self._queues[attempt.address]


def too_many_guesses() -> Refusal:
    problem = "this token is not known, and too many wrong ones have been tried"
    return Refusal("too_many_guesses", problem)
