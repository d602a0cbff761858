"""Faults in the middle of one five-share job with a quorum of 2. It is paused between tests, and ends in the last."""

import re
from itertools import groupby

import pytest

from ops_cli.client import connect
from tests.containers.watching import WatchedJob
from tests.harness.command import wait_for

pytestmark = pytest.mark.timeout(1200)

# Most are spare, so that a fault which Docker is slow to make still lands before the end.
ROUNDS = 40


@pytest.fixture(scope="module")
def paused_job(built, tmp_path_factory):
    profile = tmp_path_factory.mktemp("operator") / "admin.profile"
    try:
        built.compose("up", "--detach")
        (cloud,) = built.running("cloud")
        profile.write_bytes(cloud.exec_run("cat /admin/admin.profile").output)
        with connect(profile, f"localhost:{built.variables['PROTOFED_PORT']}") as client:
            WatchedJob(client.rpc, "digits").cancel()
            job = WatchedJob(client.rpc, "faults")
            job.submit(ROUNDS)
            job.pause()
            yield job
    finally:
        built.compose("--profile", "ops", "down", "--volumes", "--timeout", 0)


@pytest.fixture
def job(built, paused_job):
    """Under way, with three edges taking part."""
    paused_job.resume_with(edges_by_name(built))
    yield paused_job
    paused_job.pause()


def scale(project, count):
    project.compose("up", "--detach", "--no-deps", "--scale", f"edge={count}", "edge")
    return edges_by_name(project)


def edges_by_name(project):
    def name(container):
        return wait_for(lambda: re.findall(r"connected to \S+ as ([\w-]+)", container.logs().decode()))[-1]

    return {name(container): container for container in project.running("edge")}


def names(entries):
    return {entry["name"] for entry in entries}


def assert_shown(project, job, number, present, offline):
    shown = project.ops("round", "show", job.name, number)
    assert names(shown["edges"]) == set(present)
    assert sum(edge["weight"] for edge in shown["edges"]) == pytest.approx(1)
    missed = {absence["name"]: absence["kind"] for absence in shown["absent"] if absence["phase"] == "training"}
    assert missed == dict.fromkeys(offline, "offline")


def kill(project, container):
    container.kill()
    return container.start


def freeze(project, container):
    container.pause()
    return container.unpause


def cut(project, container):
    network = project.engine.networks.get(f"{project.name}_default")
    network.disconnect(container)
    return lambda: network.connect(container)


@pytest.mark.parametrize("fault", [kill, freeze, cut])
def test_rounds_go_on_without_a_lost_edge_and_include_it_when_it_is_back(built, job, fault):
    edges = edges_by_name(built)
    victim, *others = edges
    mend = fault(built, edges[victim])
    try:
        missed = job.await_round_of(others)
        job.pause()
    finally:
        mend()
    assert_shown(built, job, missed, others, [victim])
    assert job.resume_with(edges) > missed


def test_a_restarted_cloud_keeps_its_rounds_and_carries_on_with_the_same_edges(built, job):
    (cloud,) = built.running("cloud")
    edges, before = edges_by_name(built), job.rounds()
    cloud.restart()
    job.await_round_of(edges)
    job.pause()
    assert job.rounds()[: len(before)] == before


def test_scaling_from_three_to_five_to_two_changes_who_takes_part_and_the_job_finishes(built, job):
    job.pause()
    three, five = edges_by_name(built), scale(built, 5)
    job.resume_with(five)
    two = scale(built, 2)
    assert (len(three), len(five), len(two)) == (3, 5, 2)

    job.await_end()
    summary = built.ops("job", "show", job.name)
    assert summary["state"] == "finished", summary["error"]
    assert [completed["round"] for completed in summary["rounds"]] == list(range(1, ROUNDS + 1))
    line_ups = iter(edges for edges, _ in groupby(names(completed["edges"]) for completed in summary["rounds"]))
    assert all(set(edges) in line_ups for edges in (three, five, two))  # in this order, with others between
    assert_shown(built, job, ROUNDS, two, five.keys() - two)
