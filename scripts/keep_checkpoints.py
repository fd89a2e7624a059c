"""Write the checkpoints that tests/released holds every later release to.

python scripts/keep_checkpoints.py

Run it at the commit that releases a checkpoint format. Each run is tiny and is stopped half-way,
and what its agent does on fixed observations is kept beside it.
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

import lightning_rl
from lightning_rl.algorithms import DQN
from lightning_rl.data.checkpoint import FORMAT_VERSION
from lightning_rl.mapf import solve

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "released" / f"format_{FORMAT_VERSION}"
STEPS = 256
ON_POLICY = {"rollout_steps": 8, "lr": 0.01, "lr_schedule": "linear"}
REPLAY = {"batch_size": 8, "learning_starts": 32, "buffer_size": 64, "lr": 0.01}
Q = {**REPLAY, "target_every_steps": 16}
CRITICS = {**REPLAY, "updates_per_rollout": 3}
FLEET = {"channels": 2, "width": 8, "message_size": 2, "rollout_steps": 4, "priming_steps": 40}


def run(name: str, env: str, settings: dict[str, Any], **network: Any) -> dict[str, Any]:
    return {
        "algorithm": {"name": name, **settings},
        "env": {"id": env, "num_envs": 2},
        "network": {"hidden": [8], "normalize_observations": True, **network},
    }


RUNS = {
    "a2c": run("a2c", "CartPole-v1", {**ON_POLICY, "optimizer": "rmsprop"}),
    "ppo": run("ppo", "Pendulum-v1", {**ON_POLICY, "normalize_rewards": True, "critic_lr": 0.02}),
    "recurrent": run("ppo", "CartPole-v1", ON_POLICY, kind="lstm"),
    "spiking": run("a2c", "CartPole-v1", ON_POLICY, kind="spiking"),
    "dqn": run("dqn", "CartPole-v1", {**Q, "prioritized": True, "n_step": 2}),
    "langevin": run("dqn", "CartPole-v1", {**Q, "variant": "langevin"}),
    "federated": run(
        "dqn",
        "CartPole-v1",
        {**Q, "variant": "phe", "members": 2, "federation": {"clients": 2, "every_steps": 16}},
    ),
    "branching_dqn": run("branching_dqn", "Pendulum-v1", Q),
    "lexicographic_dqn": run("lexicographic_dqn", "deep-sea-treasure-v0", {**Q, "loss_gate": 1}),
    "sac": run("sac", "Pendulum-v1", CRITICS),
    "td3": run("td3", "Pendulum-v1", CRITICS),
    "pico": {
        "algorithm": {"name": "pico", **FLEET},
        "env": {"num_envs": 2, "kwargs": {"agents": 2, "size": 5}, "max_episode_steps": 14},
    },
}


class StopHalfWay(pl.Callback):
    def on_train_batch_start(self, trainer: pl.Trainer, algorithm: Any, *batch: Any) -> None:
        if algorithm.env_steps >= STEPS // 2:
            signal.raise_signal(signal.SIGTERM)


def behaviour(path: Path) -> dict[str, Any]:
    agent = lightning_rl.load(path)
    if path.stem == "pico":
        problem = {"grid": [[0] * 4] * 4, "starts": [[0, 0], [3, 3]], "goals": [[3, 3], [0, 0]]}
        paths = solve(*map(np.array, problem.values()), solver=agent, max_steps=8).paths
        return problem | {"paths": paths.tolist()}
    space = agent.policy.observations.space
    observations = np.random.default_rng(0).normal(0, 3, (12, *space.shape)).astype(space.dtype)
    actions = [np.asarray(agent.act(observation)).tolist() for observation in observations]
    return {"observations": observations.tolist(), "actions": actions}


def main() -> None:
    FOLDER.mkdir(parents=True)
    shared = {"total_steps": STEPS, "tracking": {"enabled": False}, "eval": {"episodes": 1}}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, config in RUNS.items():
            try:
                lightning_rl.fit([shared, config], callbacks=[StopHalfWay()])
            except lightning_rl.Interrupted as stop:
                shutil.copy(stop.result.last_checkpoint, FOLDER / f"{name}.ckpt")
        # A user's own Trainer stores the class's path, where `fit` stores its name.
        trainer = pl.Trainer(
            logger=False, enable_checkpointing=False, max_epochs=1, limit_train_batches=16
        )
        env = {"id": "CartPole-v1", "num_envs": 2}
        trainer.fit(DQN(env, STEPS, network={"hidden": [8]}, eval={"episodes": 0}, **Q))
        trainer.save_checkpoint(FOLDER / "own_trainer.ckpt")
    for path in FOLDER.glob("*.ckpt"):
        path.with_suffix(".json").write_text(json.dumps(behaviour(path)) + "\n")


if __name__ == "__main__":
    main()
