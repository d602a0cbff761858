"""The gate that every call passes: who is calling, may they, and what becomes of an error."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from cloud_service.rounds.clocks import DISK_TROUBLE
from cloud_service.rpc.auditing import audited
from cloud_service.security.roster import Roster
from cloud_service.store.members import Member, Role
from shared import disk, logs
from shared.errors import BadInput, Busy, Forbidden, ProtofedError, Unauthenticated
from shared.wire import transfer
from shared.wire.status import status_code, status_details

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

caller: ContextVar[Member] = ContextVar("caller")

_HEALTH = "grpc.health.v1.Health"
# These take an invite too, so they check the secret themselves.
_SELF_CHECKING = {"/protofed.v1.FederationService/Enrol", "/protofed.v1.AccessService/CheckAccess"}
_VIEWS = {"ListEdges", "ListJobs", "GetJob", "GetRound", "GetClasses", "ListVersions", "CreateDashboardLink"}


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


def peer_address(context: Context) -> str:
    """Without the port. gRPC gives it as, say, ipv6:%5B::1%5D:50412."""
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._last_fault = ""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        decode = handler.request_deserializer
        if method.startswith(f"/{_HEALTH}/"):  # an orchestrator's probe has no credential
            return handler._replace(request_deserializer=partial(_decoded, decode, decode(b"")))
        if not handler.request_streaming:
            handler = handler._replace(request_deserializer=partial(_decoded, decode, None))
        shape = "_".join(
            "stream" if streams else "unary" for streams in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, shape)

        async def answer(request: Any, context: Context) -> Any:
            async with self._guard(method, request, context):
                return await behaviour(request, context)

        async def stream(request: Any, context: Context) -> None:
            # Written here, and not yielded: gRPC would not close the generator, which holds a slot, if the call ended.
            async with self._guard(method, request, context), aclosing(behaviour(request, context)) as responses:
                async for response in responses:
                    self._roster.authenticate(bearer_token(context))
                    await _write(context, response)

        return handler._replace(**{shape: stream if handler.response_streaming else answer})

    @asynccontextmanager
    async def _guard(self, method: str, request: Any, context: Context) -> AsyncIterator[None]:
        try:
            with self._signing_in(method, context), self._admitted(method, request, context):
                if request is None:
                    raise DecodeError
                yield
            return
        except DecodeError:
            code, details = status_code(BadInput()), "the request is not a message of this call's"
        except ProtofedError as error:
            code, details = status_code(error), status_details(str(error))
        except (OSError, sqlite3.Error) as error:
            code, details = self._explain(method, error)
        await context.abort(code, details)

    def _explain(self, method: str, error: Exception) -> tuple[grpc.StatusCode, str]:
        news, self._last_fault = str(error) != self._last_fault, str(error)
        if isinstance(error, OSError) or disk.is_storage_fault(error):
            if news:
                log.warning("cannot use the state folder: %s", error)
            return status_code(Busy()), DISK_TROUBLE
        if news:
            log.error("%s went wrong", method, exc_info=error)
        return grpc.StatusCode.UNKNOWN, f"the cloud has met a bug ({type(error).__name__}): see its log"

    @contextmanager
    def _signing_in(self, method: str, context: Context) -> Iterator[None]:
        """A good credential works whatever the count, or one machine could lock out all behind its address."""
        if self._roster.knows(bearer_token(context)):
            yield
            return
        sign_ins, address = self._roster.sign_ins, peer_address(context)
        if objection := sign_ins.objection(address):
            raise (Busy if method in _SELF_CHECKING else Unauthenticated)(objection)
        try:
            yield
        except (Unauthenticated, Forbidden) as error:
            sign_ins.fail(address, str(error))
            raise

    @contextmanager
    def _admitted(self, method: str, request: Any, context: Context) -> Iterator[None]:
        if method in _SELF_CHECKING:
            yield
            return
        member, roles, name = (
            self._roster.authenticate(bearer_token(context)),
            allowed_roles(method),
            method.split("/")[-1],
        )
        with ExitStack() as stack:
            stack.enter_context(logs.about(**{"edge" if member.role is Role.EDGE else "operator": member.name}))
            # An edge's attempts are left out, or one plant could fill the disk.
            if roles == {Role.ADMIN} and member.role is not Role.EDGE and name != "ListAuditEntries":
                stack.enter_context(audited(self._roster.audit, member.name, peer_address(context), name, request))
            if member.role not in roles:
                raise Forbidden(f"{member.name} has the role {member.role}, which may not call {name}")
            caller.set(member)
            yield


def _decoded(decode: Callable[[bytes], Any], otherwise: Any, content: bytes) -> Any:
    """Left to gRPC, a request that cannot be decoded would let anyone write a traceback to the log."""
    try:
        return decode(content)
    except DecodeError:
        return otherwise


async def _write(context: Context, response: Any) -> None:
    try:
        async with asyncio.timeout(transfer.STALL_SECONDS):
            await context.write(response)
    except TimeoutError:
        raise Busy(f"nothing has been read for {transfer.STALL_SECONDS:.0f} s: resume the download") from None
    except grpc.aio.InternalError:  # the caller has gone, and the write has learnt it first
        raise asyncio.CancelledError from None
