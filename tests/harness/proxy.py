"""An HTTP CONNECT proxy on loopback. Every tunnel leads to loopback, whatever host is asked for."""

import base64
import math
import os
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

FAR_HOST = "cloud.localhost"
"""Not exempt from https_proxy as localhost is, and still loopback if a test goes wrong."""


@contextmanager
def own_settings(**variables):
    """This process has only these proxy and protofed variables, and forgets any that it sets."""
    kept = {key: value for key, value in os.environ.items() if "proxy" not in key.lower() and "PROTOFED_" not in key}
    with mock.patch.dict(os.environ, kept | variables, clear=True):
        yield


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy = self.server
        if not (words := self.rfile.readline().decode().split()):
            return None
        headers = dict(line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
        proxy.targets.append(words[1])
        if proxy.login and headers.get("Proxy-Authorization") != f"Basic {proxy.login}":
            return self._answer("407 Proxy Authentication Required")
        if proxy.refusal:
            return self._answer(proxy.refusal)
        try:
            upstream = socket.create_connection(("127.0.0.1", int(words[1].rpartition(":")[2])))
        except OSError:
            return self._answer("502 Bad Gateway")
        with upstream, suppress(OSError):
            self._answer("200 Connection established")
            return self._relay({self.connection: upstream, upstream: self.connection})

    def _answer(self, status):
        self.wfile.write(f"HTTP/1.1 {status}\r\n\r\n".encode())

    def _relay(self, peers):
        while True:
            for source in select.select(peers, [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                self.server.carry(len(data))
                peers[source].sendall(data)


class LoopbackProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, login="", refusal=""):
        """`login` is the USER:PASSWORD that it demands, and `refusal` a status with which it answers everyone."""
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.login = base64.b64encode(login.encode()).decode()
        self.refusal = refusal
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{login}@{self.address}" if login else f"http://{self.address}"
        self.targets = []
        self.packets = self.bytes = 0
        self.bytes_a_second = self.falls_silent_at = math.inf
        self.mended = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def carry(self, count):
        """The tunnel that takes `bytes` past `falls_silent_at` stays open, and carries nothing until it is `mended`."""
        self.packets += 1
        self.bytes += count
        time.sleep(count / self.bytes_a_second)
        if self.bytes > self.falls_silent_at:
            self.falls_silent_at = math.inf
            self.mended.wait()

    def __exit__(self, *_):
        self.mended.set()
        self.shutdown()
        self.server_close()
