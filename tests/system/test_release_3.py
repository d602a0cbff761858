"""What the third release stored: standing jobs of every learner. docs/development.md describes tests/releases/3."""

import json
import shutil
from collections import Counter
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from edge_service.client import SiteClient
from ops_cli.edge_status import site_document
from ops_cli.main import app
from protofed.model.exported import ExportedModel
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import ROOT, protofed, sets, start, wait_for
from tests.harness.plants import drop
from tests.harness.recordings import write_recordings
from tests.harness.releases import holds, readmit
from tests.harness.texts import write_orders

RELEASE = ROOT / "tests/releases/3"
RECORDED = json.loads((RELEASE / "recorded.json").read_text(encoding="utf-8"))
JOBS = RECORDED["jobs"]
EDGES = ("berlin", "suzhou")
STATISTICS = ("pumps", "vision", "frozen")
LEARNING = (*STATISTICS, "trained", "orders")
RUNNING = (*LEARNING, "gated")


def run(*arguments):
    """A command's JSON. It runs in this process, as a process each would spend most of its time on imports."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def operate(cloud, *arguments):
    return run(*arguments, "--profile", cloud.profile)


def answers(job, *source):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(RELEASE)  # the answers name their inputs
        return run("predict", *source, JOBS[job]["asked"])


def recorded_samples(job, edges=EDGES):
    """By class, all that these edges had taught or had waiting."""
    samples = Counter()
    for edge in edges:
        (status,) = (status for status in RECORDED["status"][edge] if status["name"] == job)
        samples.update({entry["name"]: entry["taught"] + entry["waiting"] for entry in status["classes"]})
    return samples


class Federation:
    """A cloud and real edges, each on a state folder of the release."""

    def __init__(self, cloud, edges):
        self.cloud = cloud
        self.edges = {name: cloud.state.parent / name for name in edges}
        self.first_answers = {}
        """By edge and job, from before the edges reached the cloud."""

    def inbox(self, edge, job):
        return self.edges[edge] / "data" / job

    def statuses(self, job):
        every = (status for state in self.edges.values() for status in site_document(state)["jobs"])
        return [status for status in every if status["name"] == job]

    def counted(self, job, *roles):
        """By class, over all edges."""
        samples = Counter()
        for status in self.statuses(job):
            samples.update({entry["name"]: sum(entry[role] for role in roles) for entry in status["classes"]})
        return +samples

    def served(self, job):
        """The newest version, once nothing waits and every edge serves it."""

        def newest():
            if self.counted(job, "waiting"):
                return None
            found = self.cloud.job(job)
            versions = {found.promoted_version, *(status["version"] for status in self.statuses(job))}
            return found.waiting_for == "new data" and versions == {found.round} and found.round

        version = wait_for(newest)
        folder = self.cloud.state.parent / "exported" / job
        shutil.rmtree(folder, ignore_errors=True)
        self.cloud.client.export(job, folder, version)
        return ExportedModel.read(folder).version

    def served_samples(self, job):
        return {name: prototype.samples for name, prototype in self.served(job).classifier.items()}


@contextmanager
def serving(cloud, edges):
    for name in edges:
        readmit(cloud, cloud.state.parent / name)
        cloud.restart()
    cloud.kill()
    federation, processes = Federation(cloud, edges), {}
    try:
        for state in federation.edges.values():
            log = state.with_suffix(".log")
            options = ("--models", RELEASE / "models", "--device", "cpu", "--threads", 1)
            processes[log] = start("edge", "serve", "--state", state, *options, log=log)
        wait_for(lambda: all("still trying" in log.read_text() or edge.poll() for log, edge in processes.items()))
        for name, state in federation.edges.items():
            federation.first_answers[name] = {job: answers(job, "--state", state, "--job", job) for job in JOBS}
        cloud.restart()
        yield federation
    finally:
        for edge in processes.values():
            edge.kill()
            edge.wait()


@pytest.fixture(scope="module", params=["state", "backup"])
def stored_cloud(request, tmp_path_factory):
    """Without its edges, so it stays as it was."""
    state = tmp_path_factory.mktemp("stored") / "cloud"
    if request.param == "state":
        shutil.copytree(RELEASE / "state/cloud", state)
    else:
        protofed("cloud", "restore", RELEASE / "backups/cloud.zip", "--state", state)
    with LiveCloud(state) as cloud:
        yield cloud


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """The tests that share it may run in any order: each teaches a job of its own, or undoes what it did."""
    state = shutil.copytree(RELEASE / "state", tmp_path_factory.mktemp("federation") / "state")
    with LiveCloud(state / "cloud") as cloud, serving(cloud, EDGES) as started:
        yield started


@pytest.mark.parametrize("job", JOBS)
def test_a_job_opens_with_its_rounds_and_versions_and_what_it_promoted_or_held_back(stored_cloud, job, tmp_path):
    assert holds(operate(stored_cloud, "job", "show", job), JOBS[job]["shown"])
    assert holds(operate(stored_cloud, "model", "list", job), JOBS[job]["versions"])
    for listed in JOBS[job]["versions"]:
        stored_cloud.client.export(job, folder := tmp_path / str(listed["version"]), listed["version"])
        assert ExportedModel.read(folder).version.model_sha256 == listed["model_sha256"]


def test_the_cloud_keeps_its_edges_and_jobs(stored_cloud):
    assert tuple(edge["name"] for edge in operate(stored_cloud, "edge", "list")) == EDGES
    assert sorted(job["name"] for job in operate(stored_cloud, "job", "list")) == sorted(JOBS)


@pytest.mark.parametrize("job", RUNNING)
def test_a_job_keeps_its_promotion_and_retention_even_when_its_file_is_given_again(stored_cloud, job):
    before = operate(stored_cloud, "job", "show", job)["job"]
    assert before["promotion"]["mode"] == ("gated" if job == "gated" else "automatic")

    file = RELEASE / f"jobs/{job}.yaml"
    operate(stored_cloud, "job", "submit", file)
    assert not operate(stored_cloud, "job", "update", file)["changed"]
    # The release shows no retention where it is the default. To name the one that the job has is no change.
    assert not operate(stored_cloud, "job", "update", file, *sets("retention.versions=all"))["changed"]
    after = operate(stored_cloud, "job", "show", job)
    assert after["job"] == before
    assert holds(after, JOBS[job]["shown"])


@pytest.mark.parametrize("job", JOBS)
def test_an_exported_model_keeps_its_hash_and_its_answers(job):
    folder = RELEASE / "exported" / job
    assert ExportedModel.read(folder).version.model_sha256 == JOBS[job]["versions"][-1]["model_sha256"]
    assert holds(answers(job, "--model", folder, "--models", RELEASE / "models"), JOBS[job]["exported_answers"])


@pytest.mark.parametrize("edge", EDGES)
def test_an_edges_status_is_as_recorded(edge, tmp_path):
    state = shutil.copytree(RELEASE / "state" / edge, tmp_path / edge)
    assert holds(run("edge", "status", "--state", state)["jobs"], RECORDED["status"][edge])


def test_a_restored_edge_answers_as_recorded_and_teaches_a_restored_cloud_what_was_waiting(tmp_path):
    berlin = tmp_path / "berlin"
    protofed("cloud", "restore", RELEASE / "backups/cloud.zip", "--state", tmp_path / "cloud")
    protofed("edge", "restore", RELEASE / "backups/berlin.zip", "--state", berlin)
    shutil.copytree(RELEASE / "state/berlin/data", berlin / "data")  # a backup leaves out the plant's own files
    assert holds(run("edge", "status", "--state", berlin)["jobs"], RECORDED["status"]["berlin"])

    with LiveCloud(tmp_path / "cloud") as cloud:
        # The jobs then do not wait for suzhou, whose totals only the cloud's backup holds.
        cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name="suzhou"))
        with serving(cloud, ["berlin"]) as restored:
            for job, recorded in JOBS.items():
                assert holds(restored.first_answers["berlin"][job], recorded["served_answers"]), job
            for job in LEARNING:
                assert restored.served(job).model_sha256 != JOBS[job]["shown"]["model_sha256"], job
                assert restored.counted(job, "taught") == recorded_samples(job, ["berlin"]), job
            for job in STATISTICS:
                assert restored.served_samples(job) == recorded_samples(job), job


@pytest.mark.parametrize("job", JOBS)
def test_both_edges_answer_as_recorded_before_they_reach_the_cloud(federation, job):
    for edge in EDGES:
        assert holds(federation.first_answers[edge][job], JOBS[job]["served_answers"])


@pytest.mark.parametrize("job", [*STATISTICS, "trained"])
def test_a_job_learns_what_was_waiting_and_a_new_class_with_its_old_samples_counted_once(federation, job, tmp_path):
    inbox = federation.inbox("suzhou", job)
    if job == "pumps":
        new = "rattle"
        write_recordings(inbox, [new], count=1, rows=64)
        asked = write_recordings(tmp_path, [new], count=1, rows=64, seed=1) / new / "0.csv"
    else:
        new = "noise"
        drop(inbox / new, new, 8)
        asked = min((inbox / new).iterdir())
    expected = recorded_samples(job) + Counter({new: 8})

    wait_for(lambda: federation.counted(job, "taught")[new] >= 8)
    samples = federation.served_samples(job)
    assert federation.counted(job, "taught") == expected
    assert samples.keys() == expected.keys()
    if job in STATISTICS:  # the prototypes of the other learner count only its memory
        assert samples == expected
    old = [answer["label"] for answer in JOBS[job]["served_answers"]]
    for state in federation.edges.values():
        assert [answer["label"] for answer in answers(job, "--state", state, "--job", job)] == old
        with SiteClient.local(state) as client:
            assert client.classify(asked, job).label == new
    assert holds(operate(federation.cloud, "job", "show", job)["rounds"][:2], JOBS[job]["shown"]["rounds"])


def test_the_text_job_learns_what_was_waiting_and_new_texts_with_its_old_ones_counted_once(federation):
    def entities(results):
        return [[(entity["type"], entity["text"]) for entity in result["entities"]] for result in results]

    def texts():
        return federation.counted("orders", "taught", "held_out").total()

    before = federation.served("orders").model_sha256
    assert before != JOBS["orders"]["shown"]["model_sha256"]
    assert federation.counted("orders", "taught") == recorded_samples("orders")
    known = texts()

    write_orders(federation.inbox("suzhou", "orders") / "week-4.jsonl", 10, seed=3)
    wait_for(lambda: texts() >= known + 10)
    assert federation.served("orders").model_sha256 != before
    assert texts() == known + 10
    trained_on = sum(part.samples for part in federation.cloud.rounds("orders")[-1].edges)
    assert trained_on == federation.counted("orders", "taught").total()
    for state in federation.edges.values():
        found = answers("orders", "--state", state, "--job", "orders")
        assert entities(found) == entities(JOBS["orders"]["served_answers"])


def test_the_held_back_job_stays_so_until_its_mislabelled_folder_is_corrected(federation):
    job = federation.cloud.job("gated")
    assert (job.promoted_version, bool(job.held_back)) == (1, True)
    assert [status["version"] for status in federation.statuses("gated")] == [1, 1]

    inbox = federation.inbox("suzhou", "gated")
    (inbox / "rattle").rename(inbox / "steady")
    wait_for(lambda: "rattle" not in federation.counted("gated", "taught"))
    old = JOBS["gated"]["samples"]
    assert federation.served_samples("gated") == {"leak": old["leak"], "steady": old["steady"] + old["rattle"]}
    assert not federation.cloud.job("gated").held_back


@pytest.mark.parametrize(
    ("job", "source", "target", "samples"),
    [("pumps", "leak", "steady", 6), ("vision", "columns", "rows", 5), ("frozen", "columns", "rows", 5)],
)
def test_files_that_the_release_taught_take_their_counts_to_another_class_and_back(
    federation, job, source, target, samples
):
    inbox = federation.inbox("suzhou", job)
    names = [path.name for path in (inbox / source).iterdir()]
    before = federation.served_samples(job)

    def move(origin, destination, expected):
        (inbox / destination).mkdir(exist_ok=True)
        for name in names:
            (inbox / origin / name).rename(inbox / destination / name)
        wait_for(lambda: federation.counted(job, "taught") == expected)
        assert federation.served_samples(job) == expected

    move(source, target, before | {source: before[source] - samples, target: before[target] + samples})
    move(target, source, before)
