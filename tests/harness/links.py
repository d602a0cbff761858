"""What tests ask of an edge's link, and what they do to it."""

import re
from pathlib import Path

from protofed.wire import codec
from protofed.wire.v1 import federation_pb2 as pb
from tests.harness.proxy import own_settings


def in_session(link):
    """A poll that names no memberships is answered at once, unless the session has been fenced off."""
    return link.next_assignment([], known_memberships="").HasField("memberships")


def hastened(options, factor, *words):
    """Channel options, with those that have one of the words in their names divided by `factor`."""
    return [(key, value // factor if any(word in key for word in words) else value) for key, value in options]


def link_through(proxy, cloud, credential):
    with own_settings(PROTOFED_PROXY=proxy.url):
        return cloud.link(credential)


def megabytes(process, field="VmRSS"):
    """Its memory now, or with VmHWM its most."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


def begin_upload(edge, header, chunks, release):
    """A call that sends these chunks, and stays open until the event is set."""
    start = pb.UploadUpdateRequest.Start(
        session=edge.link._session, step=codec.encode_step(edge.step), header=codec.encode_header(header)
    )

    def parts():
        yield pb.UploadUpdateRequest(start=start)
        yield from (pb.UploadUpdateRequest(chunk=chunk) for chunk in chunks)
        release.wait()

    return edge.link._stub.UploadUpdate.future(parts(), timeout=180)


def begin_fetch(edge):
    """A call that nobody reads yet."""
    request = pb.FetchVersionRequest(session=edge.link._session, job_id=edge.step.job_id, version=edge.step.version)
    return edge.link._stub.FetchVersion(request, timeout=180)
