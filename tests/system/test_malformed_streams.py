"""Whatever is streamed to one long-lived cloud, it refuses cleanly or takes it, stays small, and goes on."""

import json
import math
import re
import threading
from contextlib import contextmanager, suppress
from itertools import chain, count, repeat
from pathlib import Path

import grpc
import numpy as np
import pytest
from hypothesis import Phase as Stage
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

from protofed import limits
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel
from protofed.model.tensors import Scatter
from protofed.rounds import Phase
from protofed.wire import codec
from protofed.wire.channel import open_channel
from protofed.wire.credentials import Profile
from protofed.wire.transfer import CHUNK_BYTES
from protofed.wire.v1 import federation_pb2, model_pb2, ops_pb2
from tests.harness.bounds import MIB
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.mutations import damaged, restructured, spoilt_json
from tests.harness.scripted import ScriptedEdge, filled, finish_round, prototypes
from tests.harness.streams import Code, broken_streams, digest, send, spoilt_message

Part, ImportPart = federation_pb2.UploadUpdateRequest, ops_pb2.ImportVersionRequest

REFUSALS = {Code.INVALID_ARGUMENT, Code.DATA_LOSS, Code.FAILED_PRECONDITION, Code.ABORTED, Code.RESOURCE_EXHAUSTED}
REFUSALS |= {Code.ALREADY_EXISTS}
CLASSES = prototypes(a=[0, 1], b=[1, 0])
WEIGHTS = save({"w": np.ones((2, 2), np.float32), "running_var": np.ones(2), "n": np.array(3)})
TOTALS = Scatter(np.eye(2), 10).tensors()
TENSORS = {"totals": save(TOTALS), "margin": WEIGHTS, "samples": WEIGHTS, "median": WEIGHTS}
JOB = {"name": "imported", "rounds": 1, "scenario": {"source": "digits"}}

# Each example takes a job of its own, so there is no time to shrink one.
live = settings(phases=[Stage.generate], max_examples=settings.default.max_examples * 2 // 3)
aggregators = st.sampled_from(list(TENSORS))


class Bench:
    """A cloud with one edge, whose answer to a step is final: so it is given a new job each time."""

    def __init__(self, cloud, edge, as_edge, as_admin):
        self.cloud, self.edge = cloud, edge
        self._as_edge, self._as_admin = as_edge, as_admin
        self._serial = count()
        self._logged = 0
        self._peak = self._peak_bytes()

    def name(self):
        return f"job-{next(self._serial)}"

    @contextmanager
    def job(self, aggregator="margin", phase=Phase.TRAINING):
        self._job = self.name()
        self.edge.link.open_session("cpu")  # a spoilt start may have named a later one, which fences this one off
        self.cloud.submit(
            name=self._job, aggregator=aggregator, **{"learner": "statistics"} if aggregator == "totals" else {}
        )
        try:
            self.edge.next(Phase.INITIALISING)
            if phase is Phase.TRAINING:
                assert self.upload_whole(TENSORS[aggregator]) is Code.OK
                self.edge.next(Phase.TRAINING)
            yield
        finally:
            with suppress(grpc.RpcError):  # it has failed, for want of any update
                self.cloud.rpc.CancelJob(ops_pb2.CancelJobRequest(name=self._job))
        self.assert_unharmed()

    def start(self, content, **fields):
        classes = codec.encode_prototypes(CLASSES)
        header = {"samples": 10, "old_prototypes": classes, "new_prototypes": classes, "metrics": {"loss": 1}}
        header |= {"tensors": digest(content), **fields}
        return Part(start={"session": self.edge.session, "step": codec.encode_step(self.edge.step), "header": header})

    def import_start(self, content, **fields):
        version = {"number": 1, "classifier": codec.encode_prototypes(CLASSES), "model_sha256": "0" * 64}
        version |= {"tensors": digest(content), **fields}
        return ImportPart(start={"job_json": json.dumps(JOB | {"name": self.name()}), "version": version})

    def upload(self, parts):
        return self._clean(*send(self._as_edge, "/protofed.v1.FederationService/UploadUpdate", parts))

    def upload_whole(self, content):
        return self.upload([self.start(content), Part(chunk=content)])

    def import_(self, parts):
        return self._clean(*send(self._as_admin, "/protofed.v1.OpsService/ImportVersion", parts))

    def _clean(self, code, details):
        self.details = details
        assert code is Code.OK or (code in REFUSALS and 10 < len(details) <= limits.REASON_LENGTH), details
        self.assert_unharmed()
        return code

    def closes_step(self):
        """Whether the job goes on. It may also end with a reason, if what was taken is of no use."""

        def moved():
            job = self.cloud.job(self._job)
            return (job.error or job.phase != codec.PHASE_CODES[self.edge.step.phase]) and job

        return not wait_for(moved, 30).error

    def assert_unharmed(self):
        log = self.cloud.log.read_bytes()
        news, self._logged = log[self._logged :].decode(), len(log)
        assert not re.search("Traceback|Warning|[\0\x1b]", news), news
        assert self._peak_bytes() - self._peak < 64 * MIB
        assert not list(self.cloud.state.glob("jobs/arriving-*"))

    def _peak_bytes(self):
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.cloud.process.pid}/status").read_text())[1])


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with LiveCloud(tmp_path_factory.mktemp("streams") / "cloud") as cloud:
        edge = ScriptedEdge(cloud, "plant")
        with open_channel(edge.credential) as as_edge, open_channel(Profile.read(cloud.profile)) as as_admin:
            yield Bench(cloud, edge, as_edge, as_admin)


@st.composite
def spoilt_tensors(draw, sample):
    """The hash will match, so these reach the parser and the checks."""
    end = 8 + int.from_bytes(sample[:8], "little")
    kind = draw(st.sampled_from(["header", "values", "bytes"]))
    if kind == "header":
        header = draw(spoilt_json(json.loads(sample[8:end]), ['"I64"', '"F16"', '"BOOL"', '"U8"']))
        return len(header).to_bytes(8, "little") + header + sample[end:]
    if kind == "values":
        place = end + 8 * draw(st.integers(0, (len(sample) - end) // 8 - 1))
        value = np.array(draw(st.sampled_from([math.nan, -math.inf, 1.7e308, -1.7e308, 1e149, -1.0, 5e-324])))
        return sample[:place] + value.tobytes() + sample[place + 8 :]
    return draw(damaged(sample))


@live
@given(data=st.data(), phase=st.sampled_from([Phase.INITIALISING, Phase.TRAINING]))
def test_a_broken_upload_is_refused_and_one_that_was_only_cut_off_can_be_sent_again(bench, data, phase):
    content = WEIGHTS
    with bench.job(phase=phase):
        code = bench.upload(data.draw(broken_streams(bench.start(content), content)))
        assert code in (Code.INVALID_ARGUMENT, Code.DATA_LOSS)
        if code is Code.DATA_LOSS:
            assert bench.upload_whole(content) is Code.OK
            assert bench.closes_step()


@pytest.mark.parametrize("offset", [1, 9, 11, 2**63, 2**64 - 1])
def test_an_upload_that_resumes_in_the_wrong_place_is_not_recorded(bench, offset):
    content = WEIGHTS
    with bench.job():
        start = bench.start(content)
        assert bench.upload([start, Part(chunk=content[:10])]) is Code.DATA_LOSS
        start.start.offset = offset
        assert bench.upload([start, Part(chunk=content[10:])]) is Code.DATA_LOSS
        assert bench.upload_whole(content) is Code.OK


@live
@given(data=st.data(), aggregator=aggregators)
def test_an_update_with_spoilt_tensors_is_refused_or_aggregated(bench, data, aggregator):
    with bench.job(aggregator):
        code = bench.upload_whole(data.draw(spoilt_tensors(TENSORS[aggregator])))
        assert code is Code.INVALID_ARGUMENT or (code is Code.OK and bench.closes_step())


@live
@given(data=st.data(), aggregator=aggregators)
def test_a_spoilt_version_0_is_refused_or_can_be_built_on(bench, data, aggregator):
    content = data.draw(spoilt_tensors(TENSORS[aggregator]))
    with bench.job(aggregator, Phase.INITIALISING):
        if bench.upload_whole(content) is Code.OK:
            bench.edge.next(Phase.TRAINING)
            assert bench.upload_whole(content) is Code.OK
            assert bench.closes_step()


@settings(live, max_examples=2 * live.max_examples)
@given(data=st.data(), aggregator=aggregators)
def test_an_update_with_a_spoilt_start_is_refused_or_aggregated(bench, data, aggregator):
    content = TENSORS[aggregator]
    with bench.job(aggregator):
        start = data.draw(spoilt_message(bench.start(content), lambda message: message.start.header))
        if bench.upload([start, Part(chunk=content)]) is Code.OK:
            assert bench.closes_step()


@live
@given(data=st.data())
def test_a_broken_import_is_refused_and_makes_no_job(bench, data):
    content = WEIGHTS
    start = bench.import_start(content)
    assert bench.import_(data.draw(broken_streams(start, content))) in (Code.INVALID_ARGUMENT, Code.DATA_LOSS)
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        bench.cloud.job(json.loads(start.start.job_json)["name"])


@settings(live, max_examples=2 * live.max_examples)
@given(data=st.data(), fault=st.sampled_from(["tensors", "start", "job"]))
def test_a_spoilt_import_is_refused_or_can_be_exported(bench, tmp_path_factory, data, fault):
    content = data.draw(spoilt_tensors(WEIGHTS)) if fault == "tensors" else WEIGHTS
    start = bench.import_start(content)
    if fault == "job":
        start.start.job_json = data.draw(restructured(json.loads(start.start.job_json)))
    elif fault == "start":
        start = data.draw(spoilt_message(start, lambda message: message.start.version))
    if bench.import_([start, ImportPart(chunk=content)]) is Code.OK:
        taken = ImportPart.FromString(start) if isinstance(start, bytes) else start
        folder = tmp_path_factory.mktemp("exported")
        bench.cloud.client.export(JobSpec.from_json(taken.start.job_json).name, folder)
        assert ExportedModel.read(folder).tensors_path.read_bytes() == content


def many_classes(number, width=1, name="c"):
    entries = [{"class_name": f"{name}{n or ''}", "samples": 1, "vector": [0] * width} for n in range(number)]
    return model_pb2.PrototypeSet(prototypes=entries)


@pytest.mark.parametrize(
    ("classes", "size", "limit"),
    [
        (many_classes(1), limits.UPDATE_BYTES + 1, "8 GiB"),
        (many_classes(limits.CLASSES + 1), 0, "1000 classes"),
        (many_classes(1, width=limits.PROTOTYPE_VALUES + 1), 0, "384000 values"),
        (many_classes(1, name="c" * (limits.CLASS_NAME_LENGTH + 1)), 0, "128 printable"),
    ],
    ids=["size", "classes", "width", "class name"],
)
def test_a_start_past_a_limit_is_refused_by_its_number_before_any_tensors(bench, classes, size, limit):
    tensors = {"size": size, "sha256": "0" * 64}
    with bench.job():
        assert bench.upload([bench.start(b"", tensors=tensors, new_prototypes=classes)]) is Code.INVALID_ARGUMENT
        assert limit in bench.details
    assert bench.import_([bench.import_start(b"", tensors=tensors, classifier=classes)]) is Code.INVALID_ARGUMENT
    assert limit in bench.details


def test_an_update_far_larger_than_its_model_is_refused_before_any_tensors(bench):
    with bench.job():
        assert bench.upload([bench.start(b"", tensors={"size": 2**30, "sha256": "0" * 64})]) is Code.INVALID_ARGUMENT


def test_totals_with_a_tensor_that_could_pass_for_another_edges_are_refused(bench):
    with bench.job("totals", Phase.INITIALISING):
        assert bench.upload_whole(save(TOTALS | {"other/scatter": np.ones(3)})) is Code.INVALID_ARGUMENT


def test_a_value_that_would_overflow_in_a_sum_is_refused(bench):
    with bench.job("median", Phase.INITIALISING):
        assert bench.upload_whole(save({"w": np.array([1.7e308])})) is Code.INVALID_ARGUMENT


def test_a_stream_without_end_is_cut_off_and_never_held_in_memory(bench):
    tensors, chunk = {"size": 128 * MIB, "sha256": "0" * 64}, Part(chunk=bytes(CHUNK_BYTES)).SerializeToString()
    with bench.job(phase=Phase.INITIALISING):
        assert bench.upload(chain([bench.start(b"", tensors=tensors)], repeat(chunk))) is Code.INVALID_ARGUMENT
    assert bench.import_(chain([bench.import_start(b"", tensors=tensors)], repeat(chunk))) is Code.INVALID_ARGUMENT
    assert sum(path.stat().st_size for path in bench.cloud.state.rglob("*")) < 64 * MIB


def test_transfers_past_the_limit_are_told_to_come_back(bench):
    def whole():
        return bench.import_([bench.import_start(WEIGHTS), ImportPart(chunk=WEIGHTS)])

    def silent():
        ended.wait()
        yield from ()

    ended = threading.Event()
    try:
        calls = [bench.cloud.rpc.ImportVersion.future(silent()) for _ in range(limits.TRANSFERS_AT_ONCE + 1)]
        wait_for(lambda: any(call.done() for call in calls))
        assert whole() is Code.RESOURCE_EXHAUSTED
        assert "try again" in bench.details
    finally:
        ended.set()
    assert [call.code() for call in calls].count(Code.RESOURCE_EXHAUSTED) == 1
    assert whole() is Code.OK


def test_a_chunk_past_the_limit_of_a_message_is_refused(bench):
    with bench.job(phase=Phase.INITIALISING):
        assert bench.upload_whole(bytes(5 * MIB)) in (Code.RESOURCE_EXHAUSTED, Code.DATA_LOSS)


def test_after_all_that_the_cloud_completes_a_round(bench):
    bench.cloud.submit(rounds=1)
    bench.edge.next(Phase.INITIALISING).upload(filled(0))
    bench.edge.next(Phase.TRAINING).upload(filled(1), samples=10, new_prototypes=CLASSES)
    assert finish_round(bench.cloud, [bench.edge])["w"].tolist() == [1] * 4
    bench.assert_unharmed()
