"""Frames an edge's transfers, and reads an upload for as long as it keeps coming and the caller may still send it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from shared.errors import BadInput, Busy
from shared.wire import transfer
from shared.wire.framing import DOWNLOAD, UPLOAD, Chunk

_RECHECK_SECONDS = 0.5
_FRAMED: dict[str, dict[str, Any]] = {
    DOWNLOAD.method: {"response_serializer": DOWNLOAD.encode},
    UPLOAD.method: {"request_deserializer": UPLOAD.decode},
}


class Framer(grpc.aio.ServerInterceptor):
    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler, framed = await continuation(handler_call_details), _FRAMED.get(handler_call_details.method)
        return handler._replace(**framed) if framed else handler


class Upload:
    def __init__(self, requests: AsyncIterator[Any], check: Callable[[], object]) -> None:
        """`check` is called often, and raises once the caller has been revoked or replaced."""
        self._requests = aiter(requests)
        self._check = check
        self._moved_at = time.monotonic()

    async def start(self) -> Any:
        first = await self._next()
        if first is None or isinstance(first, Chunk) or not first.HasField("start"):
            raise BadInput("an upload begins with a start message")
        return first.start

    async def chunks(self) -> AsyncIterator[transfer.Bytes]:
        while (part := await self._next()) is not None:
            if not (isinstance(part, Chunk) or part.HasField("chunk")):
                raise BadInput("after its start message, an upload holds only chunks")
            if chunk := part.chunk:
                yield chunk
                self._moved_at = time.monotonic()

    async def _next(self) -> Any:
        pending = asyncio.ensure_future(anext(self._requests, None))
        try:
            while not pending.done():
                await asyncio.wait([pending], timeout=_RECHECK_SECONDS)
                self._check()
                if time.monotonic() - self._moved_at > transfer.STALL_SECONDS:
                    raise Busy(f"nothing has arrived for {transfer.STALL_SECONDS:.0f} s: resume the upload")
            return pending.result()
        except DecodeError:
            raise BadInput("the upload holds a message that is not one of this call's") from None
        finally:
            pending.cancel()
