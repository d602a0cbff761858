"""The handler for access.proto."""

from importlib.metadata import version

from cloud_service.rpc.access import Context, bearer_token
from cloud_service.security.roster import Roster
from shared.wire.v1 import access_pb2 as pb
from shared.wire.v1.access_pb2_grpc import AccessServiceServicer


class AccessHandlers(AccessServiceServicer):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    async def CheckAccess(self, request: pb.CheckAccessRequest, context: Context) -> pb.CheckAccessResponse:
        name, role = self._roster.identify(bearer_token(context))
        response = pb.CheckAccessResponse(name=name, role=role, software_version=version("protofed"))
        response.now.GetCurrentTime()
        return response
