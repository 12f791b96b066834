"""Tells the services that a session was signed out, so that a copy of its cookie stops working."""

import asyncio
import time
from math import inf

from counterfoil_operator.client import Api, ApiError, Service

RETRY_S = 2.0
# A service that has hung must not hold up the pages that do not need it.
_ASK_TIMEOUT_S, _ASK_AGAIN_S = 1.0, 10.0


class Revocations:
    """A service that cannot be told is tried again, until the cookie expires or we stop."""

    def __init__(self, life_s: float) -> None:
        self._life_s = life_s
        self._retries: dict[str, asyncio.Task[None]] = {}
        self._hung_until = dict.fromkeys(Service, -inf)

    async def revoke(self, api: Api, session_id: str) -> list[Service]:
        """Returns the services that have not been told yet."""
        if untold := await self._tell(api, list(Service)):
            self._keep_telling(api, session_id, untold)
        return untold

    async def require_signed_in(self, api: Api, session_id: str) -> None:
        """Asks every service, since the ones that a page reads may have missed the sign-out."""
        if session_id not in self._retries:
            revoked = await asyncio.gather(*(self._has_revoked(api, each) for each in Service))
            if not any(revoked):
                return
            if unaware := [each for each, knows in zip(Service, revoked, strict=True) if not knows]:
                self._keep_telling(api, session_id, unaware)
        raise ApiError("signed_out", "This session was signed out.")

    def stop(self) -> None:
        for retry in self._retries.values():
            retry.cancel()

    async def _has_revoked(self, api: Api, service: Service) -> bool:
        if time.monotonic() < self._hung_until[service]:
            return False
        try:
            async with asyncio.timeout(_ASK_TIMEOUT_S):
                await api.whoami_at(service)
        except ApiError as error:
            return error.cause == "signed_out"
        except TimeoutError:
            self._hung_until[service] = time.monotonic() + _ASK_AGAIN_S
        return False

    def _keep_telling(self, api: Api, session_id: str, services: list[Service]) -> None:
        async def retry(untold: list[Service]) -> None:
            expires_at = time.monotonic() + self._life_s
            while time.monotonic() < expires_at and (untold := await self._tell(api, untold)):
                await asyncio.sleep(RETRY_S)
            del self._retries[session_id]

        if session_id not in self._retries:
            self._retries[session_id] = asyncio.create_task(retry(services))

    async def _tell(self, api: Api, services: list[Service]) -> list[Service]:
        """Returns those that could not be told."""

        async def tell(service: Service) -> bool:
            try:
                await api.sign_out(service, max(self._life_s, 1))
            except ApiError as error:
                # A service that already refuses the token or the session needs no telling.
                return error.cause in ("unauthenticated", "forbidden", "signed_out")
            return True

        told = await asyncio.gather(*map(tell, services))
        return [service for service, done in zip(services, told, strict=True) if not done]
