"""Real processes, with the variables that each kind of launcher would give them."""

from pathlib import Path

from tests.support.processes import Child, free_port


def torchrun(rank, size):
    shared = {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "TORCHELASTIC_RUN_ID": "test"}
    return shared | {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0}


def srun(rank, size):
    """As under `--ntasks`, which sets no count for each node."""
    job = {"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "train", "SLURM_NNODES": 1, "SLURM_STEP_ID": 0}
    task = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NODEID": 0}
    return job | task | {"SLURM_NTASKS": size}


def kubeflow(rank, size):
    return {"KUBERNETES_PORT": "tcp://127.0.0.1:1", "RANK": rank, "WORLD_SIZE": size}


def jsrun(rank, size):
    Path("hosts").write_text("launch\n" + "localhost\n" * size)
    job = {"LSB_JOBID": 7, "LSB_DJOB_RANKFILE": "hosts", "JSM_NAMESPACE_SIZE": size}
    return job | {"JSM_NAMESPACE_RANK": rank, "JSM_NAMESPACE_LOCAL_RANK": rank}


def by_hand(rank, size):
    """One process a node, which starts that node's other ranks."""
    return {"NODE_RANK": rank}


def variables(launcher, size, **more):
    """Those of each rank."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()} | more
    return [
        {name: str(value) for name, value in (launcher(rank, size) | shared).items()}
        for rank in range(size)
    ]


def launch(size, function, launcher=torchrun, **more):
    """Each rank's `function(rank)`."""
    ranks = [
        Child(lambda rank=rank: function(rank), own)
        for rank, own in enumerate(variables(launcher, size, **more))
    ]
    try:
        return [rank.result() for rank in ranks]
    finally:
        for rank in ranks:
            rank.stop()
