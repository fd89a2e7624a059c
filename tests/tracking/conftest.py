"""A project folder, and a real MLflow server behind a line that can be cut."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from lightning_rl.tracking import RunLogger, TrackingConfig, uploader
from tests.support.processes import free_port


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(uploader, "INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(uploader, "START_SECONDS", 60)  # a busy machine is not an outage
    return folder


@pytest.fixture
def start():
    """Start a logger, as `fit` does on rank 0."""
    loggers = []

    def start(config=None, resumed=None, **tracking):
        loggers.append(RunLogger(TrackingConfig(**tracking), "a run"))
        loggers[-1].start(config or {"seed": 0}, resumed)
        return loggers[-1]

    yield start
    for logger in loggers:
        logger.finish("FAILED")


@pytest.fixture
def warnings(caplog):
    return lambda: [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]


@pytest.fixture(scope="session")
def eventually():
    def eventually(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    return eventually


@pytest.fixture(scope="session")
def server_port(tmp_path_factory, eventually):
    folder = tmp_path_factory.mktemp("server")
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=environment)

    def listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listening, 300)
        yield port
    finally:
        server.terminate()
        server.wait(60)


class Line:
    """A TCP relay. Its `state` is "up", "down" (hangs up), "silent" or "deaf" (loses answers)."""

    def __init__(self, port):
        self.state = "up"
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.uri = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [near, far]
                for end in (near, far):  # or each request waits 40 ms for an acknowledgement
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((near, far, ("down",)), (far, near, ("down", "deaf"))):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, broken):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.state not in broken:
                while self.state == "silent":
                    time.sleep(0.05)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.state = "down"
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


@pytest.fixture
def line(server_port):
    line = Line(server_port)
    yield line
    line.close()
