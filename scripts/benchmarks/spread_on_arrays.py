"""Train a simple_spread preset on an array form of its task, and score it on mpe2 itself.

python scripts/benchmarks/spread_on_arrays.py mappo ppo --seeds 0,1,2

mpe2 takes over ten times as long to step as the learner takes to learn from the step. Before any
training, the array form is checked against it.
"""

import argparse
import time
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from mpe2 import simple_spread_v4

import lightning_rl
from lightning_rl.envs.team import AGE, REWARD, Team

NAMES = [f"agent_{i}" for i in range(3)]
OTHERS = np.array([[1, 2], [0, 2], [0, 1]])
FORCES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


class Spread(VectorEnv):
    """All its episodes start and end together."""

    max_episode_steps = 25

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.DISABLED}
        own = spaces.Box(-np.inf, np.inf, (18,)), spaces.Discrete(5)
        team = Team(*(dict.fromkeys(NAMES, space) for space in own))
        self.single_observation_space = team.observation_space
        self.single_action_space = team.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if not options or options["reset_mask"].all():
            if seed is not None:
                self.random = np.random.default_rng(seed)
            self.position, self.landmarks = self.random.uniform(-1, 1, (2, self.num_envs, 3, 2))
            self.velocity, self.time = np.zeros_like(self.position), 0
        return self.observe(0), {}

    def step(self, actions: Any) -> Any:
        apart = self.position[:, :, None] - self.position[:, OTHERS]
        distance = np.linalg.norm(apart, axis=-1, keepdims=True)
        push = 100 * apart / distance * np.logaddexp(0, -(distance - 0.3) / 1e-3) * 1e-3
        force = FORCES[np.array([list(row.values()) for row in actions])] + push.sum(2)
        self.position = self.position + 0.1 * self.velocity
        self.velocity, self.time = 0.75 * self.velocity + 0.1 * force, self.time + 1
        apart = self.position[:, :, None] - self.position[:, OTHERS]
        collisions = (np.square(apart).sum(-1) < 0.09).sum(-1)
        gaps = np.linalg.norm(self.position[:, :, None] - self.landmarks[:, None], axis=-1)
        reward = -0.5 * collisions - 0.5 * gaps.min(1).sum(-1, keepdims=True)
        never = np.zeros(self.num_envs, bool)
        is_cut = never | (self.time >= self.max_episode_steps)
        return self.observe(reward), reward.mean(1), never, is_cut, {}

    def observe(self, reward: Any) -> dict[str, Any]:
        count, here = self.num_envs, self.position[:, :, None]
        around = self.landmarks[:, None] - here, self.position[:, OTHERS] - here
        parts = self.velocity, self.position, *around, np.zeros((count, 3, 4))
        seen = np.concatenate([x.reshape(count, 3, -1) for x in parts], -1).astype(np.float32)
        status = np.zeros((count, 4, 3), np.float32)
        status[:, AGE], status[:, REWARD] = self.time, reward
        return {"agents": {name: seen[:, i] for i, name in enumerate(NAMES)}, "status": status}


def check_against_mpe2(episodes: int = 20) -> None:
    real, ours, random = simple_spread_v4.parallel_env(), Spread(1), np.random.default_rng(0)
    world = real.unwrapped.world
    for seed in range(episodes):
        real.reset(seed=seed)
        ours.reset(seed=seed)
        ours.position, ours.landmarks = (
            np.array([[x.state.p_pos for x in own]]) for own in (world.agents, world.landmarks)
        )
        while real.agents:
            actions = {name: int(random.integers(5)) for name in NAMES}
            observations, rewards, *_ = real.step(actions)
            shown, _, _, is_cut, _ = ours.step([actions])
            assert is_cut[0] == (not real.agents)
            for i, name in enumerate(NAMES):
                np.testing.assert_allclose(shown["agents"][name][0], observations[name], atol=1e-6)
                np.testing.assert_allclose(shown["status"][0, REWARD, i], rewards[name], atol=1e-6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="+", choices=["mappo", "ppo"])
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--episodes", type=int, default=400)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    check_against_mpe2()
    for name in args.algorithms:
        for seed in args.seeds.split(","):
            start = time.process_time()
            overrides = [f"seed={seed}", "threads=1", f"env.id={__file__}:Spread", *args.set]
            run = lightning_rl.fit(f"{name}/simple_spread", overrides)
            seconds = time.process_time() - start
            real = ["env.id=mpe2.simple_spread_v4:parallel_env"]
            score = lightning_rl.evaluate(run.last_checkpoint, real, episodes=args.episodes)
            print(
                f"{name} seed {seed}: {score.return_mean:.2f} on mpe2 (deviation "
                f"{score.return_std:.2f}), after {run.env_steps:,} steps and {seconds:.0f} CPU s"
            )


if __name__ == "__main__":
    main()
