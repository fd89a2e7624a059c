"""Train on two hosts that share only a network, and cut each one's link in mid-run.

Usage: two_hosts.py [--timeout SECONDS]   (as root, on Linux, with iproute2)

Each host is a network namespace with its own address, and starts every command in a new folder,
where it cannot see the other's. A third namespace holds the switch and an MLflow server. None has
a route to any other network, and all are removed at the end. It exits with 0 if every check holds.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from lightning_rl.data.checkpoint import SECTION, read_checkpoint

SERVER, HOSTS = "10.0.0.3", ("10.0.0.1", "10.0.0.2")
URI = f"http://{SERVER}:5000"
STEPS = 40_960
CONFIG = [
    *("algorithm=ppo", "env.id=CartPole-v1", "env.num_envs=8", f"total_steps={STEPS}"),
    *("algorithm.rollout_steps=32", "eval.every_steps=4096", "eval.episodes=2"),
    *("trainer.accelerator=cpu", "trainer.num_nodes=2", "trainer.enable_progress_bar=false"),
]
PATIENCE_SECONDS = 600
SECONDS_TO_END = 10  # for a rank to close its run and exit, once the timeout has passed


class Network:
    """Two hosts and a server on one switch. `cleanup` ends its processes and removes it."""

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self._names = {x: f"lightning-rl-{os.getpid()}-{x}" for x in (*HOSTS, SERVER)}
        for address, name in self._names.items():
            subprocess.run(["ip", "netns", "add", name], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name])
            self._ip(address, "link set lo up")
        self._ip(SERVER, "link add switch up type bridge")
        self._ip(SERVER, f"address add {SERVER}/24 dev switch")
        for number, host in enumerate(HOSTS):
            peer = f"peer name eth0 netns {self._names[host]}"
            self._ip(SERVER, f"link add port{number} up master switch type veth {peer}")
            self._ip(host, f"address add {host}/24 dev eth0")
            self._ip(host, "link set eth0 up")

    def _ip(self, address: str, command: str) -> None:
        subprocess.run(["ip", "-netns", self._names[address], *command.split()], check=True)

    @contextlib.contextmanager
    def cut(self, number: int) -> Iterator[None]:
        """Drop a host's packets at the switch, so that neither end is told."""
        self._ip(SERVER, f"link set port{number} nomaster")
        yield
        self._ip(SERVER, f"link set port{number} master switch")

    def new_folder(self, address: str) -> Path:
        (self._folder / address).mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._folder / address))

    def start(self, address: str, folder: Path, *words: str, **variables: str) -> psutil.Popen:
        """Run `python -m WORDS` on a host, with its output in the files `out` and `err`."""
        others = [self._folder / x for x in self._names if x != address]
        hide = "".join(f"mkdir -p '{x}' && mount -t tmpfs none '{x}' && " for x in others)
        inside = ["ip", "netns", "exec", self._names[address], "sh", "-c", f'{hide}exec "$@"', "sh"]
        own = {"XDG_STATE_HOME": str(folder), "XDG_CACHE_HOME": str(folder), "NO_PROXY": "*"}
        own |= {"MLFLOW_TRACKING_URI": URI, "MLFLOW_DISABLE_TELEMETRY": "true"}
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            process = psutil.Popen(
                [*inside, sys.executable, "-m", *words],
                cwd=folder,
                env=os.environ | own | variables,
                stdout=out,
                stderr=err,
            )
        self._cleanup.callback(kill, process)
        return process


def kill(process: psutil.Popen) -> None:
    if process.poll() is None:
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: nothing happened for {PATIENCE_SECONDS} seconds")
        time.sleep(0.1)


def check(holds: object, claim: str) -> None:
    print("ok:" if holds else "FAILED:", claim, flush=True)
    if not holds:
        sys.exit(1)


class Fit:
    """One `fit` command on both hosts."""

    def __init__(self, network: Network, *words: str) -> None:
        self.folders = [network.new_folder(host) for host in HOSTS]
        meeting = {"MASTER_ADDR": HOSTS[0], "MASTER_PORT": "29500"}
        command = ["lightning_rl", "fit", *words, "--json"]
        self.ranks = [
            network.start(host, self.folders[rank], *command, **meeting, NODE_RANK=str(rank))
            for rank, host in enumerate(HOSTS)
        ]

    def saved(self) -> dict | None:
        """The last checkpoint on rank 0's own disk."""
        paths = list(self.folders[0].glob("mlruns/local/*/checkpoints/last.ckpt"))
        return read_checkpoint(paths[0]) if paths else None

    def has_ended(self) -> bool:
        return all(rank.poll() is not None for rank in self.ranks)

    def finish(self) -> list[int]:
        """Wait for both ranks, show their messages, and return their exit statuses."""
        wait_until(self.has_ended)
        for rank, folder in enumerate(self.folders):
            for line in (folder / "err").read_text().splitlines():
                print(f"  rank {rank}: {line}")
        return [rank.returncode for rank in self.ranks]


def start_server(network: Network) -> Path:
    """Start MLflow, and return its folder."""
    folder = network.new_folder(SERVER)
    words = ["mlflow", "server", "--host", SERVER, "--workers", "1"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    network.start(SERVER, folder, *words, "--backend-store-uri", "sqlite:///mlflow.db", **quiet)
    wait_until(lambda: "startup complete" in (folder / "err").read_text())
    return folder


def fit_and_cut(network: Network, server: Path, host: int, timeout: int, *words: str) -> str:
    """Cut one host's link once the run has saved, check how it ends, and return the run's id."""
    fit = Fit(network, *words, f"trainer.timeout_seconds={timeout}")
    wait_until(lambda: fit.saved() or fit.has_ended())
    with network.cut(host):
        cut_at = time.monotonic()
        statuses = fit.finish()
        seconds = time.monotonic() - cut_at
    check(
        statuses == [1, 1] and seconds < timeout + SECONDS_TO_END,
        f"with host {host} cut off and a timeout of {timeout} s, the ranks had ended after "
        f"{seconds:.1f} s, with the statuses {statuses}",
    )
    if list(fit.folders[0].glob("mlruns/pending/*")):
        sync = network.start(HOSTS[0], fit.folders[0], "lightning_rl", "sync")
        check(sync.wait() == 0, "sync delivered what rank 0 could not")
    own = fit.saved()[SECTION]
    run_id, steps = own["run"]["run_id"], own["env_steps"]
    check(
        on_server(server, run_id)[SECTION]["env_steps"] == steps < STEPS,
        f"the server has the last checkpoint that was written, at step {steps:,}",
    )
    return run_id


def fit_to_the_end(network: Network, *words: str) -> str:
    fit = Fit(network, *words)
    check(fit.finish() == [0, 0], "both ranks trained to the end")
    return json.loads((fit.folders[0] / "out").read_text())["run_id"]


def on_server(server: Path, run_id: str) -> dict:
    (path,) = server.glob(f"mlartifacts/*/{run_id}/artifacts/checkpoints/last.ckpt")
    return read_checkpoint(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=int, default=20, help="trainer.timeout_seconds")
    timeout = parser.parse_args().timeout
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("error: network namespaces need Linux and root")
    with contextlib.ExitStack() as cleanup:
        network = Network(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        server = start_server(network)
        whole = fit_to_the_end(network, *CONFIG)
        first = fit_and_cut(network, server, 1, timeout, *CONFIG)
        second = fit_and_cut(network, server, 0, timeout, "--resume", first)
        last = fit_to_the_end(network, "--resume", first)
        runs = {path.name for path in server.glob("mlartifacts/*/*")}
        check(first == second == last and runs == {whole, first}, "all attempts are one MLflow run")
        expected, resumed = (on_server(server, x)["state_dict"] for x in (whole, first))
        is_equal = all(resumed[name].equal(tensor) for name, tensor in expected.items())
        check(is_equal, "its weights equal those of the run that was never cut")


if __name__ == "__main__":
    main()
