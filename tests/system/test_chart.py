"""The Helm chart, against a real kube-apiserver on loopback. No kubelet runs its pods."""

import json
import subprocess
import time
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness.chart import CHART, container_of, pod_of, rendered, variables_of
from tests.harness.cloud import closed_port
from tests.harness.command import environment, need_program

EVERYTHING = [
    "cloud.service.type=LoadBalancer,cloud.advertise=cloud.example.com:443,cloud.service.port=443",
    "cloud.storage.className=fast,cloud.env.PROTOFED_LOG_FORMAT=json,imagePullSecrets[0].name=registry",
    "edges.gpus=1,edges.tolerations[0].key=nvidia.com/gpu,edges.tolerations[0].operator=Exists",
    "edges.data.persistentVolumeClaim.claimName=quality,edges.dataPerEdge=true,edges.env.PROTOFED_THREADS=4",
    "edges.models.persistentVolumeClaim.claimName=models,edges.nodeSelector.site=berlin",
]
PLANT = ["cloud.enabled=false,edges.replicas=1,edges.inviteSecret=berlin"]


def serve(stack, folder, program, flags):
    log = stack.enter_context((folder / f"{program}.log").open("w"))
    command = [need_program(program), *(f"--{flag}={value}" for flag, value in flags.items())]
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
    stack.callback(process.kill)
    return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs kubectl or helm against it."""
    folder, port = tmp_path_factory.mktemp("cluster"), closed_port()
    clients, peers = (f"http://127.0.0.1:{closed_port()}" for _ in range(2))
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (folder / "key.pem").write_bytes(key)
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": "secret"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))

    def run(program, *arguments, given=None, check=True):
        variables = environment(KUBECONFIG=folder / "config", HOME=folder)
        command = [need_program(program), *arguments]
        result = subprocess.run(command, input=given, env=variables, capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result.stdout

    etcd = {"listen-client-urls": clients, "advertise-client-urls": clients, "listen-peer-urls": peers}
    etcd |= {"initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    api = {"etcd-servers": clients, "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "secure-port": port}
    api |= {"cert-dir": ".", "token-auth-file": "tokens.csv", "endpoint-reconciler-type": "none"}
    api |= {"service-account-key-file": "key.pem", "service-account-signing-key-file": "key.pem"}
    api |= {"service-account-issuer": "test", "disable-admission-plugins": "ServiceAccount"}
    with ExitStack() as stack:
        serve(stack, folder, "etcd", etcd | {"unsafe-no-fsync": "true"})  # other tests keep the disk busy
        process = serve(stack, folder, "kube-apiserver", api)
        while run("kubectl", "get", "--raw=/readyz", check=False) != "ok":
            assert process.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
            time.sleep(1)
        yield run


@pytest.mark.parametrize(
    ("space", "settings", "names"),
    [("usual", [], ["cloud", "edge"]), ("all", EVERYTHING, ["cloud", "edge"]), ("plant", PLANT, ["edge"])],
)
def test_the_api_server_takes_the_chart_and_admits_its_pods_as_restricted(cluster, space, settings, names):
    cluster("kubectl", "create", "namespace", space)
    cluster("kubectl", "label", "namespace", space, "pod-security.kubernetes.io/enforce=restricted")
    notes = cluster("helm", "install", "fed", CHART, "-n", space, *(f"--set={setting}" for setting in settings))
    sets = json.loads(cluster("kubectl", "-n", space, "get", "statefulsets", "-o", "json"))["items"]
    assert [found["metadata"]["name"] for found in sets] == [f"fed-{name}" for name in names]

    for found in sets:  # a StatefulSet's volumes are checked only once its controller makes a pod
        spec = found["spec"]["template"]["spec"]
        spec["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": "state"}})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": found["metadata"]["name"]}, "spec": spec}
        cluster("kubectl", "-n", space, "create", "-f", "-", given=json.dumps(pod))
    (secret,) = (volume["secret"] for volume in spec["volumes"] if "secret" in volume)
    assert f"create secret generic {secret['secretName']} --from-file=invite=" in notes

    cluster("helm", "upgrade", "fed", CHART, "-n", space, "--reuse-values", "--set=edges.replicas=5")
    assert cluster("kubectl", "-n", space, "get", "statefulset/fed-edge", "-o=jsonpath={.spec.replicas}") == "5"


def test_settings_reach_the_pods():
    objects = rendered(*EVERYTHING)
    cloud, edge = container_of(objects, "fed-cloud"), container_of(objects, "fed-edge")
    assert edge["resources"]["limits"] == {"cpu": 2, "nvidia.com/gpu": 1}
    assert variables_of(cloud)["PROTOFED_ADVERTISE"] == "cloud.example.com:443"
    assert variables_of(edge)["PROTOFED_CLOUD"] == f"{variables_of(cloud)['PROTOFED_HOST']}:443"
    assert variables_of(edge)["PROTOFED_THREADS"] == "4"
    claims = [volume.get("persistentVolumeClaim") for volume in pod_of(objects, "fed-edge")["volumes"]]
    assert [claim["readOnly"] for claim in claims if claim] == [True, True]
    named = container_of(rendered("cloud.env.PROTOFED_HOST=other.example.com"), "fed-cloud")
    assert variables_of(named)["PROTOFED_HOST"].split() == ["fed-cloud.works.svc", "other.example.com"]
    assert "PROTOFED_CLOUD" not in variables_of(container_of(rendered(*PLANT), "fed-edge"))


def test_a_mistyped_setting_is_named():
    command = [need_program("helm"), "template", CHART, "--set=edges.gpu=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "gpu" in result.stderr) == (1, True)
