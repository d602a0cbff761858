"""Asks a dashboard what its page would."""

import json
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest


def fetch(url, secret=None, method="GET", tls=None):
    request = Request(url, method=method, headers={"Authorization": f"Bearer {secret}"} if secret else {})
    return build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(request, timeout=60)


def ask(url, path, secret=None, **how):
    with fetch(url + path, secret, **how) as response:
        return json.load(response)


def sign_in(url, secret, **how):
    return ask(url, "api/pass", secret, method="POST", **how)["pass"]


def refusal(request, *arguments, **how):
    """The status and the text."""
    with pytest.raises(HTTPError) as refused:
        request(*arguments, **how)
    with refused.value as response:
        return response.status, response.read().decode()
