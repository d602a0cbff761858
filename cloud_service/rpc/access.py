"""What every call passes through: who is calling, whether they may, the audit log, and what becomes of an error."""

import asyncio
import json
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError, Message

from cloud_service.auth import Auth
from cloud_service.rounds.presence import DISK_TROUBLE
from cloud_service.store.members import BEGUN, DONE, Audit, Member, Role
from protofed import limits, logs, storage
from protofed.errors import BadInput, Busy, Forbidden, ProtofedError, Unauthenticated, cause_of
from protofed.wire import transfer
from protofed.wire.channel import status_code, status_details
from protofed.wire.v1 import access_pb2 as pb
from protofed.wire.v1.access_pb2_grpc import AccessServiceServicer

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

caller: ContextVar[Member] = ContextVar("caller")
"""Who has made the call that is being handled."""
audit_subject: ContextVar[str] = ContextVar("audit_subject")
"""What the call is about. A streaming call's handler sets this, as the interceptor does not see its messages."""

_HEALTH = "grpc.health.v1.Health"
# These take an invite too, so they check the secret themselves.
_SELF_CHECKING = {"/protofed.v1.FederationService/Enrol", "/protofed.v1.AccessService/CheckAccess"}
_FOR_VIEWERS = {"ListEdges", "ListJobs", "GetJob", "GetRound", "GetClasses", "ListVersions", "CreateDashboardLink"}
_AUDITED_FIELDS = ("name", "job", "operator", "role", "version", "withdraw", "reusable", "valid_seconds", "replaces")


def allowed_roles(method: str) -> set[Role]:
    """Who may call a method. One that is not named here is for admins only."""
    _, service, name = method.split("/")
    if service == "protofed.v1.FederationService":
        return {Role.EDGE}
    if service.startswith("grpc.reflection.") or name in _FOR_VIEWERS:
        return {Role.ADMIN, Role.VIEWER}
    return {Role.ADMIN}


def bearer_token(context: Context) -> str:
    value = next((value for key, value in context.invocation_metadata() or () if key == "authorization"), "")
    scheme, _, token = str(value).partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def peer_address(context: Context) -> str:
    """The caller's address, without the port. gRPC gives it as, say, ipv6:%5B::1%5D:50412."""
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")


class AccessInterceptor(grpc.aio.ServerInterceptor):
    """Lets a call through if its credential allows it, and turns its errors into status codes."""

    def __init__(self, auth: Auth) -> None:
        self._auth = auth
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
                    self._auth.authenticate(bearer_token(context))
                    await _write(context, response)

        return handler._replace(**{shape: stream if handler.response_streaming else answer})

    @asynccontextmanager
    async def _guard(self, method: str, request: Any, context: Context) -> AsyncIterator[None]:
        try:
            with self._limiting_failures(method, context), self._authorised(method, request, context):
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
        """The status for a fault of the disk or the database. One that repeats is logged once."""
        is_new, self._last_fault = str(error) != self._last_fault, str(error)
        if isinstance(error, OSError) or storage.is_storage_fault(error):
            if is_new:
                log.warning("cannot use the state folder: %s", error)
            return status_code(Busy()), DISK_TROUBLE
        if is_new:
            log.error("%s went wrong", method, exc_info=error)
        return grpc.StatusCode.UNKNOWN, f"the cloud has met a bug ({type(error).__name__}): see its log"

    @contextmanager
    def _limiting_failures(self, method: str, context: Context) -> Iterator[None]:
        """Count and limit failed sign-ins. A good credential always works, or one machine could lock out others."""
        if self._auth.knows(bearer_token(context)):
            yield
            return
        failures, address = self._auth.failed_sign_ins, peer_address(context)
        if refusal := failures.refusal(address):
            raise (Busy if method in _SELF_CHECKING else Unauthenticated)(refusal)
        try:
            yield
        except (Unauthenticated, Forbidden) as error:
            failures.add(address, str(error))
            raise

    @contextmanager
    def _authorised(self, method: str, request: Any, context: Context) -> Iterator[None]:
        """Check the caller's credential and role, and put an operator's changes in the audit log."""
        if method in _SELF_CHECKING:
            yield
            return
        member = self._auth.authenticate(bearer_token(context))
        roles, name = allowed_roles(method), method.split("/")[-1]
        with ExitStack() as stack:
            stack.enter_context(logs.about(**{"edge" if member.role is Role.EDGE else "operator": member.name}))
            # An edge's attempts are left out, or one plant could fill the disk.
            if roles == {Role.ADMIN} and member.role is not Role.EDGE and name != "ListAuditEntries":
                stack.enter_context(_audited(self._auth.audit, member.name, peer_address(context), name, request))
            if member.role not in roles:
                raise Forbidden(f"{member.name} has the role {member.role}, which may not call {name}")
            caller.set(member)
            yield


@contextmanager
def _audited(audit: Audit, actor: str, address: str, action: str, request: Any) -> Iterator[None]:
    """Put a call in the audit log before it acts, so that no crash can hide it, and add its outcome afterwards."""
    audit_subject.set(describe(request) if isinstance(request, Message) else "")
    entry, outcome = audit.add(action, audit_subject.get(), actor=actor, address=address, outcome=BEGUN), BEGUN
    try:
        yield
        outcome = DONE
    except Exception as error:
        outcome = f"refused: {cause_of(error)}"
        raise
    finally:
        with suppress(sqlite3.OperationalError):  # the caller must still learn how it went
            audit.conclude(entry, audit_subject.get(), outcome)


def describe(request: Message) -> str:
    """A request for the audit log: only fields that hold no secret, cut too short for a pasted invite to work."""
    parts = []
    for field, value in request.ListFields():
        if field.name == "job_json":
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                parts.append(f"job={json.loads(value[: limits.JOB_BYTES])['name']}")
        elif field.name in _AUDITED_FIELDS and isinstance(value, Message):
            parts.append(describe(value))
        elif field.name in _AUDITED_FIELDS:
            known = field.enum_type and field.enum_type.values_by_number.get(value)
            parts.append(f"{field.name}={known.name.rpartition('_')[2].lower() if known else str(value)[:80]}")
    return " ".join(parts)


def _decoded(decode: Callable[[bytes], Any], otherwise: Any, content: bytes) -> Any:
    """The request, or `otherwise`. Left to gRPC, one that is malformed would let anyone put tracebacks in the log."""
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


class AccessHandlers(AccessServiceServicer):
    """The handler for access.proto."""

    def __init__(self, auth: Auth) -> None:
        self._auth = auth

    async def CheckAccess(self, request: pb.CheckAccessRequest, context: Context) -> pb.CheckAccessResponse:
        name, role = self._auth.identify(bearer_token(context))
        response = pb.CheckAccessResponse(name=name, role=role, software_version=version("protofed"))
        response.now.GetCurrentTime()
        return response
