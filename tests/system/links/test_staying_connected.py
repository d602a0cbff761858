"""With the real settings in their real proportions, on a faster clock."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from protofed.wire import channel
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.links import hastened, in_session
from tests.harness.proxy import LoopbackProxy, own_settings
from tests.harness.scripted import begin, filled, prototypes
from tests.harness.startup import at_startup


def test_an_idle_link_a_waiting_poll_and_a_silent_step_outlive_five_pings(tmp_path, monkeypatch):
    server, client = (
        hastened(options, 25, "keepalive_time_ms", "ping_interval")
        for options in (channel.SERVER_OPTIONS, channel._CLIENT_OPTIONS)
    )
    monkeypatch.setattr(channel, "_CLIENT_OPTIONS", client)
    faster = at_startup(tmp_path, f"from protofed.wire import channel\nchannel.SERVER_OPTIONS[:] = {server}")
    with ThreadPoolExecutor() as pool, LiveCloud(tmp_path / "cloud", **faster) as cloud, ExitStack() as stack:
        (training,) = begin(cloud, "a")
        credentials, links = [training.credential, cloud.enrol("idle"), cloud.enrol("polling")], []
        proxies = [stack.enter_context(LoopbackProxy()) for _ in credentials]
        for credential, proxy in zip(credentials, proxies, strict=True):
            with own_settings(PROTOFED_PROXY=proxy.url):
                links.append(cloud.link(credential))
        training.link, idle, polling = links
        training.next()
        poll = pool.submit(polling.next_assignment, [])

        for proxy in proxies:
            proxy.packets = 0
        wait_for(lambda: min(proxy.packets for proxy in proxies) > 5 * 4 + 4)  # each end may ping, and each answer

        training.upload(filled(1), samples=5, new_prototypes=prototypes(a=[0, 0], b=[1, 0]))
        assert in_session(idle)
        polling.open_session("cpu")  # ends the poll
        poll.exception()
        assert [len(proxy.targets) for proxy in proxies] == [1, 1, 1]


def test_after_a_long_outage_an_edge_is_back_within_15_seconds(cloud, monkeypatch):
    longest_backoff = dict(channel._CLIENT_OPTIONS)["grpc.max_reconnect_backoff_ms"] / 1000 * 1.2  # with jitter
    monkeypatch.setattr(channel, "_CLIENT_OPTIONS", hastened(channel._CLIENT_OPTIONS, 20, "backoff"))
    pauses, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (pauses.append(seconds), sleep(min(seconds, 0.05))))
    credential = cloud.enrol("plant")
    with ThreadPoolExecutor() as pool, LoopbackProxy() as proxy, own_settings(PROTOFED_PROXY=proxy.url):
        link = cloud.link(credential)
        cloud.kill()
        session = pool.submit(link.open_session, "cpu")
        try:
            wait_for(lambda: len(proxy.targets) > 20)  # without a cap, the 20th attempt comes after half an hour
        finally:
            cloud.start()
        assert session.result(15) == "plant"
    assert longest_backoff + max(pauses) < 15
