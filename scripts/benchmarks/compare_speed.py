"""Time `compare`, as a whole command, on 200 runs of 1,000 points each.

Usage: python scripts/benchmarks/compare_speed.py FOLDER [--uri URI]

The runs are made once, in a store in FOLDER (or at URI), and used again by later calls.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from lightning_rl.tracking import open_client, store

GROUPS, SEEDS, POINTS = 20, 10, 1000


def fill(uri):
    client = open_client(uri)
    if client.get_experiment_by_name("speed"):
        return
    from mlflow.entities import Metric, Param

    experiment = store.experiment_id(client, "speed")
    rng = np.random.default_rng(0)
    for group in range(GROUPS):
        for seed in range(SEEDS):
            run = client.create_run(experiment).info
            params = {f"algorithm.option_{index}": 1 for index in range(50)}
            params |= {"env.id": "CartPole-v1", "seed": seed, "algorithm.lr": group}
            values = rng.normal(0.2 + group / 100, 5, POINTS).cumsum()
            metrics = [
                Metric("eval/return_mean", value, run.start_time + 100 * index, 1000 * index)
                for index, value in enumerate(values)
            ]
            client.log_batch(run.run_id, metrics, [Param(k, str(v)) for k, v in params.items()])
            client.set_terminated(run.run_id)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--uri", default="sqlite:///mlflow.db")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    fill(args.uri)
    command = [sys.executable, "-m", "lightning_rl", "compare", "--experiment", "speed"]
    command += ["--uri", args.uri, "--threshold", "100", "--out", "report.html"]
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.perf_counter() - began:.1f} s wall, {usage.ru_utime + usage.ru_stime:.1f} s CPU")


if __name__ == "__main__":
    main()
