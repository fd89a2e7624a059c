"""Open MLflow's UI on the store, on loopback."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_rl.errors import InputError, RunError

_HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--uri", help="the store (default: MLFLOW_TRACKING_URI, else ./mlflow.db)")
    parser.add_argument("--port", type=int, help="default: the first free one from 5000")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.tracking import open_client
    from lightning_rl.tracking.uri import is_server, tracking_uri, without_credentials

    uri = tracking_uri(args.uri)
    if is_server(uri):
        return {"url": without_credentials(uri), "served": False}
    port = _free_port(args.port)
    client = open_client(uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    newest = client.search_runs(experiments, max_results=1) if experiments else []
    page = f"experiments/{newest[0].info.experiment_id}/runs" if newest else "experiments"
    # A browser that has not been told otherwise opens MLflow's view for language-model traces.
    url = f"http://{_HOST}:{port}/#/{page}?workflowType=machine_learning"
    _serve(uri, port, f"MLflow's UI is at {url} (Ctrl-C stops it)")
    return {"url": url, "served": True}


def describe(result: Mapping[str, Any]) -> str:
    return "Stopped." if result["served"] else f"This store has its own UI, at {result['url']}"


def _free_port(wanted: int | None) -> int:
    if wanted is not None and not 0 < wanted < 65536:
        raise InputError(f"--port {wanted} is not between 1 and 65535")
    for port in range(5000, 5100) if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((_HOST, port)):
            return port
    raise InputError(f"port {wanted or 5000} is not free; choose another with --port")


def _serve(uri: str, port: int, ready_message: str) -> None:
    """Run MLflow's server until a signal, then end it and its children."""
    import psutil

    # The URI goes by the environment, where other users cannot read a password in it.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_LOGGING_LEVEL": "ERROR"}
    environment |= {**os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    received_signals: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received_signals.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    server = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    processes: set[psutil.Process] = {server}
    is_ready = False
    try:
        while not received_signals and server.poll() is None:
            with suppress(psutil.Error, OSError):
                processes.update(server.children(recursive=True))
                if not is_ready:
                    socket.create_connection((_HOST, port), timeout=1).close()
                    print(ready_message, file=sys.stderr, flush=True)
                    is_ready = True
            time.sleep(0.3)
        if not received_signals:
            raise RunError(f"MLflow's server ended with status {server.returncode}")
    finally:
        with suppress(psutil.Error):
            processes.update(server.children(recursive=True))
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        for survivor in psutil.wait_procs(processes, timeout=5)[1]:
            with suppress(psutil.Error):
                survivor.kill()
        for number, handler in handlers.items():
            signal.signal(number, handler)
