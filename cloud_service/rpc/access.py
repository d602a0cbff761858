"""The gate that every call passes: who is calling, may they, and what becomes of an error."""

import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import grpc

from cloud_service.security.roster import Roster
from cloud_service.store.members import Member, Role
from shared import limits
from shared.errors import Busy, Forbidden, ProtofedError
from shared.wire.status import status_code

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

caller: ContextVar[Member] = ContextVar("caller")

_HEALTH = "grpc.health.v1.Health"
# These take an invite too, so they check the secret themselves.
_SELF_CHECKING = {"/protofed.v1.FederationService/Enrol", "/protofed.v1.AccessService/CheckAccess"}
_VIEWS = {"ListEdges", "ListJobs", "GetJob", "GetRound", "ListVersions"}


def allowed_roles(method: str) -> set[Role]:
    """A method that nobody thought about here is for admins only."""
    _, service, name = method.split("/")
    if service == "protofed.v1.FederationService":
        return {Role.EDGE}
    if service.startswith("grpc.reflection.") or name in _VIEWS:
        return {Role.ADMIN, Role.VIEWER}
    return {Role.ADMIN}


def bearer_token(context: Context) -> str:
    value = next((value for key, value in context.invocation_metadata() or () if key == "authorization"), "")
    scheme, _, token = str(value).partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        handler = await continuation(handler_call_details)
        if handler is None or method.startswith(f"/{_HEALTH}/"):  # an orchestrator's probe has no credential
            return handler
        shape = "_".join(
            "stream" if streams else "unary" for streams in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, shape)

        async def answer(request: Any, context: Context) -> Any:
            async with self._guard(method, context):
                return await behaviour(request, context)

        async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
            async with self._guard(method, context):
                async for response in behaviour(request, context):
                    yield response

        return handler._replace(**{shape: stream if handler.response_streaming else answer})

    @asynccontextmanager
    async def _guard(self, method: str, context: Context) -> AsyncIterator[None]:
        try:
            if method not in _SELF_CHECKING:
                self._admit(method, context)
            yield
        except ProtofedError as error:
            await context.abort(status_code(error), str(error)[: limits.REASON_LENGTH])
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("cannot use the state folder: %s", error)
            await context.abort(status_code(Busy()), "the cloud cannot use its disk: see its log")

    def _admit(self, method: str, context: Context) -> None:
        member = self._roster.authenticate(bearer_token(context))
        if member.role not in allowed_roles(method):
            raise Forbidden(f"{member.name} has the role {member.role}, which may not call {method.split('/')[-1]}")
        caller.set(member)
