import ast
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from protofed.errors import Unreachable
from protofed.wire import transfer
from protofed.wire.channel import open_local_channel
from protofed.wire.v1 import access_pb2, federation_pb2, ops_pb2, site_pb2
from tests.harness.command import ROOT

STALL_SECONDS = 0.2
LARGE = 1024**4


@pytest.fixture
def slow_checker(monkeypatch):
    """An upload and a download at a server whose checks take several times as long as a chunk may."""

    def take(parts, _):
        whole = b"".join(parts)
        time.sleep(5 * STALL_SECONDS)
        return whole

    def give(request, _):
        time.sleep(5 * STALL_SECONDS)
        yield request

    monkeypatch.setattr(transfer, "STALL_SECONDS", STALL_SECONDS)
    methods = {"Take": grpc.stream_unary_rpc_method_handler(take), "Give": grpc.unary_stream_rpc_method_handler(give)}
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Files", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with open_local_channel(f"127.0.0.1:{port}") as channel:
        yield channel.stream_unary("/Files/Take"), channel.unary_stream("/Files/Give")
    server.stop(0).wait()


def test_the_checks_after_an_upload_are_allowed_for_by_its_size(slow_checker):
    take, _ = slow_checker
    assert transfer.send(take, [], LARGE) == b""
    with pytest.raises(Unreachable, match="has not moved"):
        transfer.send(take, [b"small"], 5)


def test_the_checks_before_a_download_are_allowed_for_by_its_size(slow_checker):
    _, give = slow_checker
    with transfer.receiving(give, b"large", LARGE) as parts:
        assert next(parts) == b"large"
    with pytest.raises(Unreachable, match="has not moved"), transfer.receiving(give, b"small", 5) as parts:
        next(parts)


def test_every_call_has_a_deadline():
    files = (module.DESCRIPTOR for module in (access_pb2, federation_pb2, ops_pb2, site_pb2))
    methods = {
        method.name for file in files for service in file.services_by_name.values() for method in service.methods
    }
    calls = [
        node
        for package in ("edge_service", "ops_cli")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).removesuffix(".future").split(".")[-1] in methods
    ]
    assert len(calls) > len(methods) / 2
    assert [ast.unparse(call) for call in calls if "timeout" not in [key.arg for key in call.keywords]] == []
