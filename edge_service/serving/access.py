"""The one credential of an edge's TCP port."""

import hmac
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health

from shared.errors import BadInput
from shared.wire.credentials import Profile, new_token


def site_token(profile_path: Path) -> str:
    """The token that the plant's applications already have, or a new one if the profile is gone."""
    try:
        return (Profile.read(profile_path).token if profile_path.exists() else "") or new_token()
    except BadInput as error:
        raise BadInput(f"{error}; delete it, and the edge makes a new credential") from None


class Gate(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        is_probe = handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/")  # an orchestrator has no token
        scheme, _, token = str(dict(handler_call_details.invocation_metadata).get("authorization", "")).partition(" ")
        if is_probe or (scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self._token)):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)  # in this shape it answers before reading a request


def _refuse(requests: object, context: grpc.ServicerContext) -> NoReturn:
    context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "the edge does not know this credential: use a copy of the site.profile in its state folder",
    )
