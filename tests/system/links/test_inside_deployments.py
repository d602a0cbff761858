"""What Compose and the chart set in their containers, beside whatever Docker or a cluster adds. No container runs."""

import json
import subprocess

import pytest

from protofed.wire.proxy import cloud_route, usual_route
from tests.harness.chart import container_of, rendered, variables_of
from tests.harness.command import ROOT, need_program, protofed, unavailable
from tests.harness.proxy import FAR_HOST, LoopbackProxy, own_settings

PROXY_VARIABLES = ["https_proxy", "HTTPS_PROXY", "http_proxy", "grpc_proxy", "PROTOFED_PROXY"]


def compose_variables(*files):
    """By service."""
    compose = [need_program("docker"), "compose"]
    if subprocess.run([*compose, "version"], capture_output=True).returncode:
        unavailable("docker compose is not installed")
    flags = [f"--file={name}" for name in ("docker-compose.yml", *files)]
    config = subprocess.check_output([*compose, *flags, "--profile=ops", "config", "--format=json"], cwd=ROOT)
    return {name: service["environment"] for name, service in json.loads(config)["services"].items()}


def chart_variables(*settings):
    objects = rendered(*settings)
    return {name: variables_of(container_of(objects, name)) for kind, name in objects if kind == "StatefulSet"}


def assert_only_these_are_direct(containers, inside):
    for variables in containers.values():
        assert [name for name in variables if name.lower().endswith("_proxy") and "PROTOFED_" not in name] == []
        for added in PROXY_VARIABLES:
            with own_settings(**{added: "http://127.0.0.1:1", "no_proxy": ".plant.example"} | variables):
                for address in (*inside, "localhost:7443", "line.plant.example:7444"):
                    assert (cloud_route(address).proxy, usual_route(address).proxy) == (None, None)
                assert cloud_route("example.cloud:7443").proxy


def test_composes_containers_reach_each_other_directly_and_the_outside_through_the_proxy():
    containers = compose_variables()
    assert containers.keys() == {"cloud", "setup", "edge", "ops"}
    assert_only_these_are_direct(containers, [containers["cloud"]["PROTOFED_ADVERTISE"], "edge:7444"])


def test_the_charts_pods_reach_each_other_directly_and_the_outside_through_the_proxy():
    pods = chart_variables()
    inside = [pods["fed-edge"]["PROTOFED_CLOUD"], "fed-edge-0.fed-edge.works.svc.cluster.local:7444"]
    assert_only_these_are_direct(pods, inside)
    assert_only_these_are_direct(chart_variables("cloud.enabled=false"), inside)


def test_calls_and_health_checks_to_an_internal_host_pass_every_proxy_by(far_cloud):
    with LoopbackProxy(refusal="403 Forbidden") as proxy:
        variables = dict.fromkeys(PROXY_VARIABLES, proxy.url) | {"no_proxy": "other", "PROTOFED_NO_PROXY": FAR_HOST}
        flags = ("--profile", far_cloud.profile, "--cloud", far_cloud.far_address)
        protofed("job", "list", *flags, **variables)
        protofed("cloud", "health", *flags, **variables)
    assert proxy.targets == []


def test_the_gpu_override_tells_the_edges_that_they_have_one():
    assert "PROTOFED_EXPECT_GPU" not in compose_variables()["edge"]
    edge = compose_variables("docker-compose.gpu.yml")["edge"]
    assert (edge.get("PROTOFED_EXPECT_GPU"), edge["PROTOFED_REPLICA"]) == ("true", "true")


@pytest.mark.parametrize("given", ["edges.gpus=1", r"edges.resources.limits.nvidia\.com/gpu=1"])
def test_the_chart_tells_an_edge_that_it_has_a_gpu_and_where_gke_keeps_the_driver(given):
    for without in ("edges.gpus=0", "edges.resources=null"):
        assert chart_variables(without)["fed-edge"].keys().isdisjoint({"PROTOFED_EXPECT_GPU", "LD_LIBRARY_PATH"})
    edge = chart_variables(given)["fed-edge"]
    assert edge.get("PROTOFED_EXPECT_GPU") == "true"
    assert "/usr/local/nvidia/lib64" in edge["LD_LIBRARY_PATH"].split(":")
    assert chart_variables(given, "edges.env.LD_LIBRARY_PATH=/own")["fed-edge"]["LD_LIBRARY_PATH"] == "/own"
