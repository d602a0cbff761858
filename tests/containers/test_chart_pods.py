"""The Helm chart's containers, run by Docker as a kubelet would run them: their variables, mounts and probes."""

import json
from contextlib import ExitStack

import pytest

from tests.harness.chart import container_of, rendered, variables_of
from tests.harness.command import wait_for

pytestmark = pytest.mark.timeout(1200)


def start(stack, project, spec, network, alias):
    """Its volumes are empty. It waits for a file at /tmp/go, as a pod does for its Secret."""
    container = project.engine.containers.create(
        f"{project.name}-{spec['name']}",
        spec["args"],
        entrypoint=["sh", "-c", 'until test -e /tmp/go; do sleep 0.1; done; exec protofed "$@"', "sh"],
        environment={name: value.replace("$(POD_NAME)", alias) for name, value in variables_of(spec).items()},
        tmpfs={mount["mountPath"]: "uid=10001" for mount in spec["volumeMounts"]},
        read_only=spec["securityContext"]["readOnlyRootFilesystem"],
        cap_drop=spec["securityContext"]["capabilities"]["drop"],
        healthcheck={"test": ["NONE"]},
        network=network.name,
        networking_config={network.name: project.engine.api.create_endpoint_config(aliases=[alias])},
    )
    stack.callback(container.remove, force=True)
    container.start()
    return container


def passes(container, probe):
    container.reload()
    assert container.status == "running", container.logs().decode()
    return container.exec_run(probe["exec"]["command"]).exit_code == 0


def output(container, *command):
    status, (printed, complaint) = container.exec_run(command, demux=True)
    assert status == 0, complaint
    return printed and printed.decode()


def test_the_charts_cloud_and_edge_pass_their_probes_and_finish_a_job(built):
    objects = rendered()
    cloud_spec, edge_spec = container_of(objects, "fed-cloud"), container_of(objects, "fed-edge")
    with ExitStack() as stack:
        network = built.engine.networks.create(f"{built.name}-chart", internal=True)
        stack.callback(network.remove)
        cloud = start(stack, built, cloud_spec, network, "fed-cloud.works.svc")
        edge = start(stack, built, edge_spec, network, "fed-edge-0")
        assert not passes(cloud, cloud_spec["livenessProbe"])
        assert not passes(edge, edge_spec["readinessProbe"])

        output(cloud, "touch", "/tmp/go")
        wait_for(lambda: passes(cloud, cloud_spec["startupProbe"]))
        invite = output(cloud, "protofed", "invite", "fed-edge", "--reusable")
        output(edge, "sh", "-c", 'echo "$0" > /invite/invite && touch /tmp/go', invite)
        wait_for(lambda: passes(edge, edge_spec["readinessProbe"]))

        output(cloud, "protofed", "job", "submit", "digits", "--set=rounds=1", "--set=scenario.shares=1")
        assert json.loads(output(cloud, "protofed", "job", "watch", "digits", "--json"))["state"] == "finished"
        assert json.loads(output(cloud, "protofed", "edge", "list", "--json"))[0]["name"] == "fed-edge-0"
        assert output(cloud, "protofed", "dashboard").startswith("http://127.0.0.1:7480/")
        for container in (edge, cloud):  # as process 1, which gets no signal that it does not handle
            container.stop(timeout=60)
            assert container.wait()["StatusCode"] == 0
