"""Stable-Baselines3 on a preset's env and budget, with every setting of the preset that it has.

It has no dueling or double DQN, squared Q loss, layer norm, `tanh_mean` or learning rate of the
critic's own, so it trains without those. Both libraries are scored on the same episodes.
"""

import copy
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
from preset_runs import Outcome
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from lightning_rl.config import Config, read_config
from lightning_rl.core.schedules import Schedule, scheduled
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.experiment.evaluating import fresh_seed

PRESETS = (
    *("a2c/cartpole", "a2c/cartpole_noisy", "a2c/pendulum", "dqn/cartpole", "dqn/lunar_lander"),
    *("ppo/ant", "ppo/cartpole", "ppo/half_cheetah", "ppo/lunar_lander", "ppo/pendulum"),
    *("ppo/lunar_lander_continuous", "sac/half_cheetah", "sac/lunar_lander_continuous"),
    *("sac/pendulum", "td3/ant", "td3/pendulum"),
)


def train(preset: str, overrides: list[str], episodes: int) -> Outcome:
    config = read_config([preset], overrides).resolve()
    start = time.process_time()
    model, evaluation = build(config), Evaluation(config)
    model.learn(config.total_steps, evaluation)
    seconds = time.process_time() - start
    best, last = (
        play(*agent, config, fresh_seed(config), episodes)
        for agent in (evaluation.best, (model.policy, model.get_vec_normalize_env()))
    )
    return Outcome(best, last, seconds, evaluation.curve, {})


def build(config: Config) -> BaseAlgorithm:
    name, settings, network = config.stored["algorithm"]["name"], config.algorithm, config.network

    def make() -> gym.Env:
        env = make_env(config.env)
        if settings.reward_scale == 1:
            return env
        return gym.wrappers.TransformReward(env, lambda reward: reward * settings.reward_scale)

    envs = DummyVecEnv([make] * config.env.num_envs)
    normalizes = {"norm_obs": network.has_normalizer, "norm_reward": settings.normalize_rewards}
    if any(normalizes.values()):
        envs = VecNormalize(envs, gamma=settings.gamma, **normalizes)
    activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[network.activation]
    policy = {"net_arch": list(network.hidden), "activation_fn": activation}
    if name in ("a2c", "ppo"):
        policy["log_std_init"] = math.log(settings.initial_sigma)
    return getattr(stable_baselines3, name.upper())(
        "MlpPolicy",
        envs,
        learning_rate=schedule(settings.lr, settings.lr_schedule),
        gamma=settings.gamma,
        policy_kwargs=policy,
        seed=config.seed,
        device="cpu",
        **own_arguments(name, config, envs.action_space),
    )


def own_arguments(name: str, config: Config, actions: gym.Space) -> dict[str, Any]:
    x = config.algorithm
    if name in ("a2c", "ppo"):
        shared = {"n_steps": x.rollout_steps, "gae_lambda": x.gae_lambda}
        shared |= {"ent_coef": x.entropy_weight, "vf_coef": x.value_weight}
        shared |= {"normalize_advantage": x.normalize_advantages, "max_grad_norm": x.max_grad_norm}
        if name == "a2c":
            return shared | {"use_rms_prop": x.optimizer == "rmsprop"}
        clip = schedule(x.clip, x.clip_schedule)
        return shared | {"n_epochs": x.epochs, "batch_size": x.batch_size, "clip_range": clip}
    kept = ("batch_size", "buffer_size", "learning_starts", "tau")
    shared = {key: getattr(x, key) for key in kept} | {"n_steps": x.n_step}
    shared |= {"train_freq": x.rollout_steps, "gradient_steps": x.updates_per_rollout}
    if name == "sac":
        return shared | {"ent_coef": f"auto_{x.initial_temperature}"}
    if name == "td3":
        sigma = np.full(actions.shape, x.exploration_noise)
        return shared | {"action_noise": NormalActionNoise(np.zeros_like(sigma), sigma)}
    return shared | {
        "target_update_interval": x.target_every_steps,
        "exploration_fraction": x.epsilon_steps / config.total_steps,
        "exploration_final_eps": x.epsilon_end,
    }


def schedule(value: float, kind: Schedule) -> Callable[[float], float]:
    return lambda left: scheduled(value, kind, min(1 - left, 1))


class Evaluation(BaseCallback):
    """Evaluates as often as the preset does, and keeps the best policy with its normaliser."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.curve = config, {}

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        every = self.config.eval.every_steps
        if self.model.num_timesteps // every > max(self.curve, default=0) // every:
            self._evaluate()

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        config, agent = self.config, (self.model.policy, self.model.get_vec_normalize_env())
        seed = config.eval.episode_seed(config.seed, "evaluation")
        score = play(*agent, config, seed, config.eval.episodes)
        self.curve[self.model.num_timesteps] = score
        if score >= max(self.curve.values()):
            policy = agent[0].__class__(**agent[0]._get_constructor_parameters())
            policy.load_state_dict(agent[0].state_dict())
            self.best = policy, copy.deepcopy(agent[1])


def play(
    policy: Any, normalizer: VecNormalize | None, config: Config, seed: int, count: int
) -> float:
    """The mean greedy return over the episodes that our own evaluation plays from `seed`."""
    make = partial(make_env, config.eval.env_config(config.env))
    envs = {number: make() for number in range(count)}
    seen = {i: env.reset(seed=derive_seed(seed, i, 0))[0] for i, env in envs.items()}
    returns = [0.0] * count
    while seen:
        batch = np.stack(list(seen.values()))
        batch = normalizer.normalize_obs(batch) if normalizer else batch
        for i, action in zip(list(seen), policy.predict(batch, deterministic=True)[0], strict=True):
            seen[i], reward, terminated, truncated, _ = envs[i].step(action)
            returns[i] += float(reward)
            if terminated or truncated:
                del seen[i]
                envs[i].close()
    return statistics.mean(returns)
