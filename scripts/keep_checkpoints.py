"""Write the checkpoints, the sweep and the MLflow store that every later release must open.

python scripts/keep_checkpoints.py

Run it at the commit that releases a checkpoint format. It adds what tests/released lacks for that
format, and never replaces a file. Each run is tiny and is stopped half-way. The actions of its
agent on fixed observations are kept beside it.
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from gymnasium.spaces import Box

import lightning_rl
from lightning_rl.algorithms import DQN
from lightning_rl.experiment.sweeping import Plan, sweep
from lightning_rl.mapf import solve
from lightning_rl.migrations import FORMAT_VERSION

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "released" / f"format_{FORMAT_VERSION}"
DATASET = "swings"  # of the offline runs, which name it by this relative path
STEPS = 256
ON_POLICY = {"rollout_steps": 8, "lr": 0.01, "lr_schedule": "linear"}
REPLAY = {"batch_size": 8, "learning_starts": 32, "buffer_size": 64, "lr": 0.01}
Q = {**REPLAY, "target_every_steps": 16}
CRITICS = {**REPLAY, "updates_per_rollout": 3}
FLEET = {"channels": 2, "width": 8, "message_size": 2, "rollout_steps": 4, "priming_steps": 40}
SHARING = {"clients": 2, "every_steps": 16, "share": "both", "sync": "determinant", "threshold": 1}
SHARED = {"total_steps": STEPS, "tracking": {"enabled": False}, "eval": {"episodes": 1}}


def run(name: str, env: Any, settings: dict[str, Any], **network: Any) -> dict[str, Any]:
    return {
        "algorithm": {"name": name, **settings},
        "env": {"num_envs": 2} | (env if isinstance(env, dict) else {"id": env}),
        "network": {"hidden": [8], "normalize_observations": True, **network},
    }


RUNS = {
    "a2c": run("a2c", "CartPole-v1", {**ON_POLICY, "optimizer": "rmsprop"}),
    "ppo": run("ppo", "Pendulum-v1", {**ON_POLICY, "normalize_rewards": True, "critic_lr": 0.02}),
    "auto_normalized": run("ppo", "Pendulum-v1", ON_POLICY, normalize_observations="auto"),
    "recurrent": run("ppo", "CartPole-v1", ON_POLICY, kind="lstm"),
    "spiking": run("a2c", "CartPole-v1", ON_POLICY, kind="spiking"),
    "masked": run("ppo", "Taxi-v4", ON_POLICY),
    "vector_env": run("ppo", "lightning_rl/TorchCartPole-v0", ON_POLICY),
    "mappo": run("mappo", "mpe2.simple_spread_v4:parallel_env", {**ON_POLICY, "epochs": 2}),
    "lexicographic_ppo": run("lexicographic_ppo", "deep-sea-treasure-v0", ON_POLICY),
    "pqn": run("pqn", "CartPole-v1", ON_POLICY),
    "dqn": run("dqn", "CartPole-v1", {**Q, "prioritized": True, "n_step": 2}),
    "langevin": run("dqn", "CartPole-v1", {**Q, "variant": "langevin"}),
    "hindsight": run(
        "dqn", {"id": "lightning_rl/BitFlipping-v0", "kwargs": {"bits": 4}}, {**Q, "her": True}
    ),
    "federated": run(
        "dqn",
        "CartPole-v1",
        {**Q, "variant": "phe", "members": 2, "federation": {"clients": 2, "every_steps": 16}},
    ),
    "federated_sharing": run("dqn", "CartPole-v1", {**Q, "federation": SHARING}),
    "branching_dqn": run("branching_dqn", "Pendulum-v1", Q),
    "lexicographic_dqn": run("lexicographic_dqn", "deep-sea-treasure-v0", {**Q, "loss_gate": 1}),
    "sac": run("sac", "Pendulum-v1", CRITICS),
    "td3": run("td3", "Pendulum-v1", CRITICS),
    "tqc": run("tqc", "Pendulum-v1", {**CRITICS, "quantiles": 5}),
    "xqc": run("xqc", "Pendulum-v1", {**CRITICS, "atoms": 11}),
    "bc": run("bc", "Pendulum-v1", {"batch_size": 8}) | {"dataset": DATASET},
    "iql": run("iql", "Pendulum-v1", {"batch_size": 8}) | {"dataset": DATASET},
    "pico": {
        "algorithm": {"name": "pico", **FLEET},
        "env": {"num_envs": 2, "kwargs": {"agents": 2, "size": 5}, "max_episode_steps": 14},
    },
}
SWEPT = "{algorithm: {name: a2c}, env: Pendulum-v1, total_steps: 80, eval: {episodes: 1}}\n"
GRID = Plan(configs=["swept.yaml"], seeds=[0, 1], grid=["algorithm.lr=0.01,0.02"])
SEARCH = Plan(configs=["swept.yaml"], search=["algorithm.gamma=0.9:0.99"], trials=2)


class StopHalfWay(pl.Callback):
    def on_train_batch_start(self, trainer: pl.Trainer, algorithm: Any, *batch: Any) -> None:
        if algorithm.env_steps >= STEPS // 2:
            signal.raise_signal(signal.SIGTERM)


def stopped_run(*configs: dict[str, Any]) -> lightning_rl.FitResult:
    try:
        lightning_rl.fit([SHARED, *configs], callbacks=[StopHalfWay()])
    except lightning_rl.Interrupted as stop:
        return stop.result
    raise RuntimeError("the run ended before it was stopped")


def behaviour(path: Path) -> dict[str, Any]:
    agent = lightning_rl.load(path)
    if path.stem == "pico":
        problem = {"grid": [[0] * 4] * 4, "starts": [[0, 0], [3, 3]], "goals": [[3, 3], [0, 0]]}
        paths = solve(*map(np.array, problem.values()), solver=agent, max_steps=8).paths
        return problem | {"paths": paths.tolist()}
    space = agent.policy.observations.space
    space = space["agents"] if path.stem == "mappo" else space
    if isinstance(space, Box):
        observations = np.random.default_rng(0).normal(0, 3, (12, *space.shape)).astype(space.dtype)
    else:
        space.seed(0)
        observations = [space.sample() for _ in range(12)]
    return {"observations": observations, "actions": [agent.act(x) for x in observations]}


def keep_dataset() -> None:
    if not (FOLDER / DATASET).exists():
        teacher = lightning_rl.fit([SHARED, RUNS["ppo"]], ["env.max_episode_steps=20"])
        lightning_rl.collect(teacher, episodes=3, out=DATASET)
        shutil.move(DATASET, FOLDER / DATASET)
    shutil.copytree(FOLDER / DATASET, DATASET)


def keep_checkpoints() -> None:
    for name, config in RUNS.items():
        if not (path := FOLDER / f"{name}.ckpt").exists():
            shutil.copy(stopped_run(config).last_checkpoint, path)
    if not (path := FOLDER / "own_trainer.ckpt").exists():
        # A user's own Trainer stores the class's path, where `fit` stores its name.
        trainer = pl.Trainer(
            logger=False, enable_checkpointing=False, max_epochs=1, limit_train_batches=16
        )
        env = {"id": "CartPole-v1", "num_envs": 2}
        trainer.fit(DQN(env, STEPS, network={"hidden": [8]}, eval={"episodes": 0}, **Q))
        trainer.save_checkpoint(path)
    for path in FOLDER.glob("*.ckpt"):
        if not (record := path.with_suffix(".json")).exists():
            record.write_text(json.dumps(behaviour(path), default=lambda x: x.tolist()) + "\n")


def keep_project() -> None:
    """An archive of a project folder whose store has a grid, a search and a stopped run."""
    if (FOLDER / "project.tar.xz").exists():
        return
    Path("project").mkdir()
    with contextlib.chdir("project"):
        Path("swept.yaml").write_text(SWEPT)
        grid, search = sweep(GRID), sweep(SEARCH)
        stopped = stopped_run(RUNS["dqn"], {"tracking": {"enabled": True}})
        record = {
            "grid": {"parent": grid.parent_run_id, "runs": [x["run_id"] for x in grid.runs]},
            "search": {"parent": search.parent_run_id, "best": search.best},
            "stopped": {"run_id": stopped.run_id, "env_steps": stopped.env_steps},
        }
        Path("record.json").write_text(json.dumps(record))
    shutil.make_archive(str(FOLDER / "project"), "xztar", "project")


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        keep_dataset()
        keep_checkpoints()
        keep_project()


if __name__ == "__main__":
    main()
