"""Detect what started this run's processes: a launcher that Lightning knows, or `fit` itself."""

import contextlib
import os
from collections.abc import Iterator

from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    KubeflowEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lightning_rl.errors import SettingError
from lightning_rl.training import slurm

OWN_RANK = "LIGHTNING_RL_OWN_RANK"  # in the ranks that `fit` starts: the name of their store
_RENDEZVOUS_VARIABLES = {"MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"}


class ProcessLayoutError(SettingError):
    """The processes that were started are not those that the config asks for."""


class SelfLaunchedEnvironment(LightningEnvironment):
    """`fit` starts this machine's other ranks. Lightning is told that they exist already."""

    @property
    def creates_processes_externally(self) -> bool:
        return True


def external_launcher() -> ClusterEnvironment | None:
    """Detect the launcher that started this process as one of several. May set variables."""
    if OWN_RANK in os.environ:
        return None
    if TorchElasticEnvironment.detect():  # first, as it may run under any of the others
        return TorchElasticEnvironment()
    step = slurm.Step.current()
    if step and step.tasks > 1 and SLURMEnvironment.detect():
        # Lightning requires these, which `--ntasks` does not set, or sets for the whole job.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(step.tasks // step.nodes)
        os.environ["SLURM_NNODES"] = str(step.nodes)
        return SLURMEnvironment(auto_requeue=False)  # its handler saves from inside the signal
    for kind in (LSFEnvironment, MPIEnvironment):
        if kind.detect():
            return kind()
    if os.environ.keys() >= _RENDEZVOUS_VARIABLES and int(os.environ["WORLD_SIZE"]) > 1:
        if "LOCAL_RANK" in os.environ:
            return TorchElasticEnvironment()  # which needs no more than these variables
        if "NODE_RANK" not in os.environ:
            return KubeflowEnvironment()  # Lightning does not detect this one
    return None


def choose_environment(
    devices: int, nodes: int, given: ClusterEnvironment | None
) -> ClusterEnvironment:
    """Choose Lightning's cluster environment, and check that it matches the config.

    Args:
        devices: The number of ranks on each node.
        nodes: The number of nodes.
        given: The environment under `trainer.plugins`, if there is one.

    Raises:
        SettingError: If a launcher started another number of processes, or if nothing
            would start the missing ones.
    """
    if isinstance(given, SLURMEnvironment | LightningEnvironment):
        given = None  # `external_launcher` and `SelfLaunchedEnvironment` take their place
    launcher = given or external_launcher()
    if isinstance(launcher, KubeflowEnvironment) and devices > 1 and launcher.world_size() == nodes:
        os.environ["NODE_RANK"] = str(launcher.node_rank())  # one process a pod starts the others
        return SelfLaunchedEnvironment()
    if launcher is None:
        _check_can_launch(devices, nodes)
        return SelfLaunchedEnvironment()
    started, wanted = launcher.world_size(), devices * nodes
    step = slurm.Step.current() if isinstance(launcher, SLURMEnvironment) else None
    if step and (started != wanted or step.nodes != nodes or not step.is_even):
        each, rest = divmod(step.tasks, step.nodes)
        other = f", or set trainer.num_nodes={step.nodes} trainer.devices={each}"
        problem = f"srun started {step.tasks} tasks on {step.nodes} node(s)"
        raise _slurm_layout_error(
            problem, devices, nodes, other if step.is_even and not rest else ""
        )
    if started != wanted:
        is_torchrun = TorchElasticEnvironment.detect()
        name = "torchrun" if is_torchrun else type(launcher).__name__.removesuffix("Environment")
        advice = (
            "--nproc-per-node and --nnodes"
            if is_torchrun
            else "its numbers of processes per node and of nodes"
        )
        raise ProcessLayoutError(
            "trainer.devices",
            f"{name} started {started} processes, but trainer.devices x trainer.num_nodes is "
            f"{wanted}; set them to {advice}",
        )
    return launcher


def _check_can_launch(devices: int, nodes: int) -> None:
    """Raise if `fit` would wait for ranks that nothing starts, or start them more than once."""
    if OWN_RANK in os.environ or devices * nodes == 1:
        return
    if int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)) > 1:
        raise SettingError("trainer", "ranks that mpirun started need mpi4py: pip install mpi4py")
    if nodes == 1 or os.environ.keys() & {"NODE_RANK", "GROUP_RANK"}:
        return
    if "SLURM_JOB_ID" in os.environ:
        raise _slurm_layout_error("this is the job's only process", devices, nodes)
    if "MASTER_PORT" not in os.environ:
        raise SettingError(
            "trainer.num_nodes",
            f"trainer.num_nodes={nodes}, and nothing has started the other nodes; use torchrun or "
            "srun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK on each",
        )


def _slurm_layout_error(
    problem: str, devices: int, nodes: int, alternative: str = ""
) -> SettingError:
    return ProcessLayoutError(
        "trainer.devices",
        f"{problem}, but the config has trainer.num_nodes={nodes} and trainer.devices={devices}; "
        f"use sbatch --nodes={nodes} --ntasks-per-node={devices} and srun{alternative}",
    )


@contextlib.contextmanager
def restored_environment() -> Iterator[None]:
    """Restore `os.environ` after the block, since a stale `MASTER_PORT` breaks a later run."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
