"""Real servers on loopback, and a proxy that injects faults."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def exchange(port, method, path, body, headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as link:
        link.request(method, path, body, headers)
        response = link.getresponse()
        return response.status, response.read(), response.headers


def request(port, method, path):
    return exchange(port, method, path, None, {})[:2]


class Server:
    """A Python module that takes --host and --port."""

    def __init__(self, *command):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [sys.executable, "-m", *command, "--host=127.0.0.1", f"--port={self.port}"]

    def start(self):
        self._process = subprocess.Popen(
            self._command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that `kill` reaches its workers, and nothing else
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        )
        wait_until(self._is_up, 180)
        return self

    def kill(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _is_up(self):
        assert self._process.poll() is None, "the server exited"
        try:
            return request(self.port, "GET", "/")[0] == 200
        except OSError:
            return False

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


def mlflow_server(database):
    return Server("mlflow", "server", f"--backend-store-uri=sqlite:///{database}", "--workers=1")


class Proxy(ThreadingHTTPServer):
    """Forwards to `port`. `fault` is a status to answer with, or one of the words below.

    With an `ssl.SSLContext` as `tls`, it serves HTTPS. `forwarded` lists the requests that it
    has passed on, each as its headers and its body.
    """

    daemon_threads = True
    text = b"injected"
    most_metrics = 1000

    def __init__(self, port, tls=None):
        super().__init__(("127.0.0.1", 0), _Forward)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.forwarded = []
        self.upstream, self.fault, self.requests, self.bytes_sent = port, None, 0, 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # which answers a client's "Expect: 100-continue"

    def forward(self):
        proxy, fault, self.close_connection = self.server, self.server.fault, True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests += 1
        proxy.bytes_sent += len(body)
        if body.count(b'"timestamp"') > proxy.most_metrics:
            fault = 400
        if fault == "silent":
            wait_until(lambda: proxy.fault != "silent", 300)
        if fault in ("down", "silent"):
            return
        if fault == "slow":
            time.sleep(0.2)
        if isinstance(fault, int):
            status, answer, headers = fault, proxy.text, {}
        else:
            own = {name: it for name, it in self.headers.items() if name != "Expect"}
            proxy.forwarded.append((own, body))
            status, answer, headers = exchange(proxy.upstream, self.command, self.path, body, own)
        if fault == "answer lost":
            return
        self.send_response(status)
        for name, value in {
            "Content-Length": len(answer),
            **headers,
            "Connection": "close",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_HEAD = do_POST = do_PUT = forward

    def log_message(self, *arguments):
        pass
