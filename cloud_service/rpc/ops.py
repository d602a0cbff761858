"""Handlers for ops.proto, which operators call."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace

from cloud_service.capacity import Slots
from cloud_service.cloud import Cloud
from cloud_service.reports.classes import describe_classes
from cloud_service.reports.dashboard_access import TICKET_SECONDS, BrowserSessions
from cloud_service.rpc import access, views
from cloud_service.rpc.access import Context, bearer_token, caller
from cloud_service.rpc.federation import Upload
from cloud_service.store.jobs import JobState
from cloud_service.store.members import Role
from cloud_service.transfers import import_version
from protofed import limits
from protofed.errors import BadInput, WrongState
from protofed.job.spec import JobSpec
from protofed.wire.channel import POLL_SECONDS
from protofed.wire.codec import check_hex, decode_version
from protofed.wire.credentials import Profile
from protofed.wire.v1 import ops_pb2 as pb
from protofed.wire.v1.ops_pb2_grpc import OpsServiceServicer

_ROUNDS_IN_A_PAGE = 25
_ENTRIES_IN_A_PAGE = 500
_ROLES = {pb.OPERATOR_ROLE_VIEWER: Role.VIEWER, pb.OPERATOR_ROLE_ADMIN: Role.ADMIN}


class OpsHandlers(OpsServiceServicer):
    def __init__(self, cloud: Cloud, public: Profile, sessions: BrowserSessions | None) -> None:
        self._sessions = sessions
        self._public = public
        self._cloud = cloud
        self._store = cloud.store
        self._slots = Slots("exports and imports", each=limits.TRANSFERS_AT_ONCE)  # so that no round keeps them waiting

    async def CreateInvite(self, request: pb.CreateInviteRequest, context: Context) -> pb.CreateInviteResponse:
        secret = self._cloud.auth.invite(
            request.name, reusable=request.reusable, valid_seconds=request.valid_seconds, replaces=request.replaces
        )
        return pb.CreateInviteResponse(invite=replace(self._public, token=secret).as_invite())

    async def RevokeInvites(self, request: pb.RevokeInvitesRequest, context: Context) -> pb.RevokeInvitesResponse:
        return pb.RevokeInvitesResponse(count=self._cloud.auth.revoke_invites(request.name))

    async def ListEdges(self, request: pb.ListEdgesRequest, context: Context) -> pb.ListEdgesResponse:
        edges = self._store.members.with_role(Role.EDGE)
        return pb.ListEdgesResponse(edges=[views.edge_view(self._cloud, edge) for edge in edges])

    async def RevokeEdge(self, request: pb.RevokeEdgeRequest, context: Context) -> pb.RevokeEdgeResponse:
        with self._store.erasing():
            self._cloud.auth.revoke_edge(request.name)
            withdrawn, kept = self._cloud.control.withdraw(request.name) if request.withdraw else ([], [])
        return pb.RevokeEdgeResponse(withdrawn_from=[job.name for job in withdrawn], kept_in=[job.name for job in kept])

    async def AddOperator(self, request: pb.AddOperatorRequest, context: Context) -> pb.AddOperatorResponse:
        if request.operator.role not in _ROLES:
            raise BadInput("an operator is a viewer or an admin")
        token_sha256 = check_hex(request.token_sha256, 64, "a SHA-256")
        self._cloud.auth.add_operator(request.operator.name, _ROLES[request.operator.role], token_sha256)
        return pb.AddOperatorResponse()

    async def ListOperators(self, request: pb.ListOperatorsRequest, context: Context) -> pb.ListOperatorsResponse:
        codes = {role: code for code, role in _ROLES.items()}
        operators = [member for member in self._store.members.with_role(*codes) if not member.revoked]
        return pb.ListOperatorsResponse(operators=[pb.Operator(name=o.name, role=codes[o.role]) for o in operators])

    async def RevokeOperator(self, request: pb.RevokeOperatorRequest, context: Context) -> pb.RevokeOperatorResponse:
        self._cloud.auth.revoke_operator(request.name)
        return pb.RevokeOperatorResponse()

    async def ListAuditEntries(
        self, request: pb.ListAuditEntriesRequest, context: Context
    ) -> pb.ListAuditEntriesResponse:
        entries = self._store.audit.page(request.before, _ENTRIES_IN_A_PAGE)
        return pb.ListAuditEntriesResponse(entries=map(views.audit_view, entries))

    async def SubmitJob(self, request: pb.SubmitJobRequest, context: Context) -> pb.SubmitJobResponse:
        job, created = self._cloud.coordinator.submit(self._spec(request.job_json))
        return pb.SubmitJobResponse(job=views.job_view(self._cloud, job), created=created)

    async def UpdateJob(self, request: pb.UpdateJobRequest, context: Context) -> pb.UpdateJobResponse:
        job, changes = self._cloud.control.update(self._spec(request.job_json))
        listed = [pb.Change(key=key, before=json.dumps(old), after=json.dumps(new)) for key, old, new in changes]
        return pb.UpdateJobResponse(job=views.job_view(self._cloud, job), changed=bool(changes), changes=listed)

    async def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        return pb.ListJobsResponse(jobs=[views.job_view(self._cloud, job) for job in self._store.jobs.all()])

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.GetJobResponse:
        changes = self._cloud.signals.watchers
        if request.known_revision == changes.revision:
            await changes.wait(POLL_SECONDS)
            self._cloud.auth.authenticate(bearer_token(context))
        job = self._store.jobs.named(request.name)
        rounds = self._store.history.rounds(job.id, after=request.after_round, most=_ROUNDS_IN_A_PAGE + 1)
        return pb.GetJobResponse(
            job=views.job_view(self._cloud, job),
            rounds=[views.round_view(self._cloud, job, completed) for completed in rounds[:_ROUNDS_IN_A_PAGE]],
            more_rounds=len(rounds) > _ROUNDS_IN_A_PAGE,
            revision=changes.revision,
        )

    async def PauseJob(self, request: pb.PauseJobRequest, context: Context) -> pb.PauseJobResponse:
        return pb.PauseJobResponse(job=self._set_state(request.name, JobState.PAUSED))

    async def ResumeJob(self, request: pb.ResumeJobRequest, context: Context) -> pb.ResumeJobResponse:
        return pb.ResumeJobResponse(job=self._set_state(request.name, JobState.RUNNING))

    async def CancelJob(self, request: pb.CancelJobRequest, context: Context) -> pb.CancelJobResponse:
        return pb.CancelJobResponse(job=self._set_state(request.name, JobState.CANCELLED))

    async def DeleteJob(self, request: pb.DeleteJobRequest, context: Context) -> pb.DeleteJobResponse:
        await self._cloud.coordinator.delete(self._store.jobs.named(request.name))
        return pb.DeleteJobResponse()

    def _set_state(self, name: str, state: JobState) -> pb.Job:
        return views.job_view(self._cloud, self._cloud.control.set_state(self._store.jobs.named(name), state))

    async def GetRound(self, request: pb.GetRoundRequest, context: Context) -> pb.GetRoundResponse:
        job = self._store.jobs.named(request.job)
        vectors = views.shows_vectors(job, caller.get())
        return views.round_in_detail(self._cloud, job, request.number, request.after_share, vectors=vectors)

    async def GetClasses(self, request: pb.GetClassesRequest, context: Context) -> pb.GetClassesResponse:
        job = self._store.jobs.named(request.job)
        return await describe_classes(self._store, job, vectors=views.shows_vectors(job, caller.get()))

    async def CreateDashboardLink(
        self, request: pb.CreateDashboardLinkRequest, context: Context
    ) -> pb.CreateDashboardLinkResponse:
        if self._sessions is None:
            raise WrongState("this cloud serves no dashboard: start it with --dashboard 127.0.0.1:7480")
        return pb.CreateDashboardLinkResponse(url=self._sessions.link(caller.get()), valid_seconds=TICKET_SECONDS)

    async def ListVersions(self, request: pb.ListVersionsRequest, context: Context) -> pb.ListVersionsResponse:
        job = self._store.jobs.named(request.job)
        versions = self._store.history.sealed_versions(job.id)
        return pb.ListVersionsResponse(versions=[views.version_view(job, version) for version in versions])

    async def PromoteVersion(self, request: pb.PromoteVersionRequest, context: Context) -> pb.PromoteVersionResponse:
        version = request.version if request.HasField("version") else None
        job = self._cloud.control.promote(self._store.jobs.named(request.job), version)
        return pb.PromoteVersionResponse(job=views.job_view(self._cloud, job))

    async def ExportVersion(
        self, request: pb.ExportVersionRequest, context: Context
    ) -> AsyncIterator[pb.ExportVersionResponse]:
        job = self._store.jobs.named(request.job)
        start = views.export_view(self._cloud, job, request.version if request.HasField("version") else None)
        with self._slots.take(caller.get()):
            path = await self._cloud.downloads.intact_path(job, decode_version(start.version), recheck=True)
            yield pb.ExportVersionResponse(start=start)
            async for chunk in self._cloud.downloads.chunks(path):
                yield pb.ExportVersionResponse(chunk=chunk)

    async def ImportVersion(
        self, request_iterator: AsyncIterator[pb.ImportVersionRequest], context: Context
    ) -> pb.ImportVersionResponse:
        with self._slots.take(caller.get()):
            upload = Upload(request_iterator, lambda: self._cloud.auth.authenticate(bearer_token(context)))
            start = await upload.start()
            access.audit_subject.set(access.describe(start))
            spec, version = JobSpec.from_json(start.job_json), decode_version(start.version)
            job = await import_version(self._store, self._cloud.uploads.reservations, spec, version, upload.chunks())
        return pb.ImportVersionResponse(job=views.job_view(self._cloud, job))

    def _spec(self, job_json: str) -> JobSpec:
        """The job that an operator means, given the one of that name that may be here already."""
        spec = JobSpec.from_json(job_json)
        begun = self._store.jobs.find_named(spec.name)
        return JobSpec.from_json(job_json, begun.spec) if begun else spec
