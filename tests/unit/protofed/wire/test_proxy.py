import pytest

from protofed.errors import BadInput
from protofed.wire.proxy import Proxy, choose_proxy, cloud_route
from tests.harness.proxy import own_settings


@pytest.mark.parametrize(
    ("variables", "address", "chosen"),
    [
        ({}, "cloud.example.com:1", None),
        ({"HTTPS_PROXY": "http://a:1", "http_proxy": "http://b:2"}, "cloud.example.com:1", "a:1"),
        ({"https_proxy": "http://a:1", "PROTOFED_PROXY": "b"}, "cloud.example.com:1", "b:80"),
        ({"https_proxy": "http://a:1", "PROTOFED_PROXY": "none"}, "cloud.example.com:1", None),
        ({"https_proxy": "socks5://a:1"}, "cloud.example.com:1", None),
        ({"https_proxy": "http://a:1"}, "[::1]:1", None),
        ({"PROTOFED_PROXY": "http://a:1"}, "localhost:1", "a:1"),
        ({"https_proxy": "http://a:1", "NO_PROXY": "other, .example.com"}, "cloud.Example.com:1", None),
        ({"https_proxy": "http://a:1", "no_proxy": "10.0.0.0/8"}, "10.1.2.3:1", None),
        ({"https_proxy": "http://a:1", "no_proxy": "10.0.0.0/8,"}, "11.1.2.3:1", "a:1"),
        ({"PROTOFED_PROXY": "http://a:1", "no_proxy": "*"}, "cloud.example.com:1", None),
        ({"grpc_proxy": "http://a:1", "no_proxy": "other", "PROTOFED_NO_PROXY": "edge, Cloud"}, "cloud:1", None),
        ({"grpc_proxy": "http://a:1", "no_proxy": "other", "PROTOFED_NO_PROXY": "cloud"}, "other:1", None),
        ({"https_proxy": "http://a:1", "PROTOFED_NO_PROXY": "cloud"}, "example.cloud:1", "a:1"),
        ({"PROTOFED_PROXY": "http://a:1", "PROTOFED_NO_PROXY": ".svc"}, "fed-cloud.works.svc:1", None),
    ],
)
def test_the_variables_choose_the_proxy(variables, address, chosen):
    with own_settings(**variables):
        proxy = cloud_route(address).proxy
    assert (proxy and str(proxy.address)) == chosen


@pytest.mark.parametrize("password", ["se/cr@et", "se%2Fcr%40et"])
def test_a_password_may_be_encoded_or_not_and_is_never_shown(password):
    proxy = Proxy.parse(f"http://user:{password}@proxy:3128/", "https_proxy")
    assert proxy.login == b"user:se/cr@et"
    assert "user" not in f"{proxy} {proxy!r}"


@pytest.mark.parametrize("url", ["https://u:secret@proxy:1", "http://u:secret@proxy:99999", "http://u:secret"])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with own_settings(), pytest.raises(BadInput, match="expected http://HOST:PORT") as refusal:
        choose_proxy(url)
    assert "secret" not in str(refusal.value)
