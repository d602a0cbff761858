from tests.harness.command import protofed, start, wait_for
from tests.harness.proxy import LoopbackProxy

PASSWORD = "pa/ss@w0rd"


def test_an_edge_waits_out_a_refusing_proxy_and_logs_no_password(far_cloud, tmp_path):
    log = tmp_path / "edge.log"
    with LoopbackProxy(f"plant:{PASSWORD}", refusal="403 Forbidden") as proxy:
        flags = ("--state", tmp_path / "edge", "--cloud", far_cloud.far_address, "--proxy", proxy.url)
        edge = start("edge", "serve", *flags, log=log, PROTOFED_INVITE=far_cloud.invite("far"), GRPC_VERBOSITY="DEBUG")
        try:
            wait_for(lambda: "have it allow CONNECT" in log.read_text())
            proxy.refusal = ""
            wait_for(lambda: f"connected to {far_cloud.far_address} as far" in log.read_text())
        finally:
            edge.kill()
            edge.wait()
    assert set(proxy.targets) == {far_cloud.far_address}
    assert "w0rd" not in log.read_text()
    assert proxy.login not in log.read_text()


def test_an_operators_command_heeds_the_standard_variable(far_cloud):
    with LoopbackProxy(f"ops:{PASSWORD}") as proxy:
        assert far_cloud.json("job", "list", "--cloud", far_cloud.far_address, HTTPS_PROXY=proxy.url) == []
    assert proxy.targets == [far_cloud.far_address]


def test_a_wrong_password_is_explained_and_not_shown(far_cloud):
    with LoopbackProxy("ops:right") as proxy:
        url = f"http://ops:{PASSWORD}@{proxy.address}"
        message = protofed("--proxy", url, "job", "list", "--profile", far_cloud.profile, status=1).stderr
    assert "the proxy wants a user and password" in message
    assert "w0rd" not in message
