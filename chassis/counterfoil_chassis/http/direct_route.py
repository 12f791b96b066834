"""The few routes that are so busy that FastAPI's routing would be a large part of their cost."""

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.types import Scope


class DirectRoute(APIRoute):
    """A POST to a fixed path. OpenAPI describes it like any other, but `RequestGuard` calls it.

    Its endpoint and each of its `dependencies` need only the request. The endpoint may also have
    query parameters with defaults, and a request that gives any is left to FastAPI.
    """

    def takes_directly(self, scope: Scope) -> bool:
        has_parameters = scope["query_string"] and self.dependant.query_params
        return scope["method"] == "POST" and not has_parameters

    async def call(self, request: Request) -> Response:
        for each in self.dependencies:
            assert each.dependency
            await each.dependency(request)
        response: Response = await self.endpoint(request)
        return response
