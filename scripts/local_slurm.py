"""Run a command beside a real SLURM cluster of two nodes, all on this machine's loopback.

Usage: local_slurm.py COMMAND...   (as root, with Debian's slurmctld, slurmd, slurm-client, munge)

The cluster's files are in one temporary folder, and its daemons end with the command. A job in the
partition `urgent` pre-empts those in the default one, which are requeued.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue")
NODES = ("127.0.0.1", "127.0.0.2")  # ranks meet at a node's name, so it must resolve
CONFIG = """
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
# A requeued job waits for its old credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdLogFile={folder}/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={nodes[0]} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4
NodeName={nodes[1]} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def obstacle():
    """Why the cluster cannot start here, if it cannot."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"{', '.join(missing)} not on PATH"
    if os.geteuid() != 0:
        return "slurmd needs root"
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        return "SLURM listens at the host name's address, which here is not loopback"
    return None


@contextlib.contextmanager
def cluster():
    """Gives the variables by which SLURM's commands find the cluster."""
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        host = socket.gethostname().partition(".")[0]
        config = CONFIG.format(host=host, folder=folder, ports=free_ports(3), nodes=NODES)
        (folder / "slurm.conf").write_text(config)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        log = stack.enter_context((folder / "daemons.log").open("w"))
        daemons = []

        def start(*command):
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            daemon = subprocess.Popen(command, env=os.environ | variables, **options)
            daemons.append(daemon)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        def ask(*command):
            done = subprocess.run(command, env=os.environ | variables, capture_output=True)
            return done.stdout.decode().split()

        def wait_until(condition):
            deadline = time.monotonic() + 90
            while not condition():
                if time.monotonic() > deadline or any(x.poll() is not None for x in daemons):
                    raise RuntimeError((folder / "daemons.log").read_text())
                time.sleep(0.2)

        subprocess.run(["mungekey", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: ask("sinfo", "-h", "-N", "-p", "main", "-o", "%T") == ["idle"] * 2)
        try:
            yield variables
        finally:
            ask("scancel", "--me")
            wait_until(lambda: not ask("squeue", "--noheader"))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def main():
    if len(sys.argv) < 2 or obstacle():
        sys.exit(f"error: {obstacle()}" if obstacle() else __doc__)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with cluster() as variables:
        return subprocess.run(sys.argv[1:], env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main())
