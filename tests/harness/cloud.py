"""A cloud in a process of its own, on loopback."""

import json
import socket
from contextlib import ExitStack, closing

from edge_service.agent.cloud_client import CloudClient
from ops_cli.client import connect
from protofed.wire.credentials import Profile, new_token
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import protofed, protofed_json, start, wait_for


def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LiveCloud:
    def __init__(self, state, **variables):
        self.state = state
        self.profile = state / "admin.profile"
        self.log = state.with_suffix(".log")
        self.address = f"127.0.0.1:{closed_port()}"
        self.job_name = "job"
        self._variables = variables
        self._stack = ExitStack()

    def __enter__(self):
        self.start()
        self.client = self._stack.enter_context(connect(self.profile))
        self.rpc = self.client.rpc
        return self

    def __exit__(self, *_):
        self._stack.close()
        self.kill()

    def start(self):
        self.log.write_text("")
        arguments = ("cloud", "serve", "--state", self.state, "--listen", self.address)
        self.process = start(*arguments, log=self.log, **self._variables)
        wait_for(lambda: "listening on" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()
        self.rpc.ListJobs(pb.ListJobsRequest(), wait_for_ready=True, timeout=60)

    def command(self, *arguments, **options):
        return protofed(*arguments, PROTOFED_PROFILE=self.profile, **options)

    def json(self, *arguments, **options):
        return protofed_json(*arguments, PROTOFED_PROFILE=self.profile, **options)

    def invite(self, name, **terms):
        return self.rpc.CreateInvite(pb.CreateInviteRequest(name=name, **terms)).invite

    def enrol(self, name, **terms):
        """A new edge's credential."""
        invite = Profile.from_invite(self.invite(name, **terms))
        credential = Profile(invite.address, invite.ca_certificate, new_token())
        with closing(CloudClient(credential)) as link:
            link.enrol(invite.token, "")
        return credential

    def link(self, credential):
        """A new session."""
        link = self._stack.enter_context(closing(CloudClient(credential)))
        link.open_session("cpu")
        return link

    def submit(self, shares=1, **keys):
        job = {"name": self.job_name, "rounds": 2, "scenario": {"source": "digits", "shares": shares}} | keys
        return self.rpc.SubmitJob(pb.SubmitJobRequest(job_json=json.dumps(job)))

    def job(self, name=None):
        return self.client.job(name or self.job_name)[0]

    def rounds(self, name=None):
        return self.client.job(name or self.job_name)[1]
