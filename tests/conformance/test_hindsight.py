"""Hindsight replay keeps the promises of the algorithms that it joins, on users' goal envs."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from lightning_utilities.core.imports import RequirementCache

import lightning_rl
from lightning_rl.algorithms import DQN
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.goals.layout import GoalLayout
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError, RunError
from tests.conformance.test_reproducibility import assert_resumes_exactly
from tests.support.cases import every_case
from tests.support.goal_envs import FuelAsInBaselines, FuelAsInSB3, FuelOneByOne, Walk, walks
from tests.support.runs import train

HER = {"her": True}
STORING = {"algorithm": {"name": "dqn", "normalize_rewards": False, **HER}, "total_steps": 96}


def drawn(run):
    """Whether each transition reached its goal, the fuel it burnt, and its reward."""
    batch = run.algorithm.replay.sample(500)
    achieved, desired, fuel = batch.next_observation.T
    assert 0.7 < (desired != 50).float().mean() < 0.9
    return (achieved == desired).float(), fuel, batch.reward


@every_case(lambda case: case.id in ("dqn-double", "sac", "td3", "tqc", "dqn-double-federated"))
def test_it_is_captured_and_resumes_exactly(case, caplog):
    settings = HER | {"n_step": 2, "prioritized": True, "buffer_size": 60}
    devices = 2 if case.id == "sac" else 1
    sections = {"algorithm": settings, "network": {"normalize_observations": True}}
    runs = assert_resumes_exactly(devices, case, case.on(FuelAsInSB3), caplog, sections)
    assert {run.result.fast_path for run in runs} == {"native"}
    assert runs[0].logged("train/is_success")[-1][1] == 1


@pytest.mark.gpu
@every_case(lambda case: case.id in ("dqn-double", "tqc"))
def test_it_relabels_on_cuda(case):
    run = train(
        case.on(FuelAsInSB3),
        algorithm=HER | {"normalize_rewards": False},
        trainer={"accelerator": "cuda"},
    )
    reached, fuel, reward = drawn(run)
    torch.testing.assert_close(reward, reached - fuel)


@pytest.mark.parametrize(
    ("env", "vectorization"),
    [(FuelAsInBaselines, "auto"), (FuelOneByOne, "auto"), (FuelAsInSB3, "subprocess")],
)
def test_rewards_come_from_each_steps_own_info_and_are_scaled(env, vectorization, caplog):
    section = {"id": env, "num_envs": 2, "vectorization": vectorization}
    run = train(STORING, env=section, algorithm={"reward_scale": 3.0, "reward_clip": 1.2})
    reached, fuel, reward = drawn(run)
    torch.testing.assert_close(reward, 3 * (reached - fuel).clamp(-1.2, 1.2))
    assert "compute_reward" not in caplog.text


def test_a_key_that_is_too_rare_for_the_trial_to_see_is_still_stored():
    class Tolled(Walk):
        def step(self, action):
            seen, reward, terminated, truncated, info = super().step(action)
            info |= {"toll": self.fuel} if self.goal < self.prize else {}
            return seen, reward - self.cost(info), terminated, truncated, info

        def cost(self, info):
            return info.get("toll", 0) if isinstance(info, dict) else 0

    schedule = {"prize": [[0, 99.0], [999, 99.0], [1000, 1.0]]}
    reached, fuel, reward = drawn(train(STORING, env={"id": Tolled, "schedule": schedule}))
    torch.testing.assert_close(reward, 99 * reached - fuel)


def test_a_vector_env_is_relabelled_and_its_success_logged():
    run = train(STORING, env={"id": walks, "num_envs": 2})
    reached, _, reward = drawn(run)
    assert reward.equal(reached)
    assert run.logged("train/is_success")[-1][1] == 1


def test_rewards_follow_a_schedule_and_a_callbacks_set_attr():
    run = train(
        STORING,
        env={"id": Walk, "schedule": {"prize": [[0, 9.0], [40, 2.0], [999, 2.0], [1000, 7.0]]}},
    )
    assert drawn(run)[2].max() == 2
    run = train(STORING, env={"id": Walk})
    run.algorithm.training_envs.set_attr("prize", 5.0)
    assert drawn(run)[2].max() == 5


def test_a_goal_that_never_varies_does_not_make_the_normaliser_clip_relabelled_ones():
    run = train(STORING, env={"id": Walk}, network={"normalize_observations": True})
    batch = run.algorithm.replay.sample(500)
    assert run.algorithm.policy.prepare(batch.observation).abs().max() < 5


@pytest.mark.parametrize(("size", "spread"), [(1.0, 1.0), (200.0, 200.0)])
def test_auto_only_scales_rewards_that_are_almost_constant(size, spread):
    class Steady(Walk):
        def cost(self, info):
            return size * (1 + 1e-4 * info["fuel"])

    found = train(
        STORING, env={"id": Steady}, algorithm={"normalize_rewards": "auto"}
    ).algorithm.normalization
    assert (found.baseline.item(), found.spread.item()) == pytest.approx((0, spread), rel=1e-2)


def test_it_learns_a_goal_that_is_too_rare_to_find_by_chance():
    settings = {"name": "dqn", "lr": 3e-3, "gamma": 0.9, "epsilon_steps": 1000, "dueling": True}
    settings |= {"learning_starts": 200, "target_every_steps": 64, "updates_per_rollout": 8}
    env = {"id": "lightning_rl/BitFlipping-v0", "kwargs": {"bits": 8}}
    run = train(algorithm=settings | HER, env=env, total_steps=3500)
    assert lightning_rl.evaluate(run.result.last_checkpoint).metrics["is_success"] >= 0.8


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 5]]),
        spaces.MultiBinary((2, 3)),
        spaces.Box(0, 255, (2, 4, 4), np.uint8),
        spaces.Box(-1, 1, ()),
    ],
    ids=str,
)
def test_goals_come_back_as_the_env_gave_them(space):
    whole = spaces.Dict(achieved_goal=space, desired_goal=space, seed=0)
    shown, layout = [whole.sample() for _ in range(9)], GoalLayout(whole)
    encoded = np.stack(list(map(ObservationCodec(whole).encode, shown)))
    goals = np.stack([x["desired_goal"] for x in shown])
    np.testing.assert_array_equal(layout.decode(encoded[:, layout.desired]), goals, strict=True)


def walk(**members):
    return type("Mine", (Walk,), members)


def unwritten(*arguments):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ("CartPole-v1", "CartPole-v1: its observations must be a Dict with achieved_goal"),
        (walk(compute_reward=None), "Mine: it has no method compute_reward"),
        (walk(cost=lambda self, info: len(info["name"])), r"info\['name'\] .* must be a number"),
        (walk(compute_terminated=lambda self: False), "its compute_terminated.* fails"),
        ({"id": Walk, "reward": ["fuel"]}, "env.reward replaces the reward"),
        (lambda num_envs: gym.vector.SyncVectorEnv([FuelAsInBaselines] * num_envs), "vector env"),
    ],
)
def test_an_env_that_cannot_be_relabelled_is_refused_by_name(env, complaint):
    with pytest.raises(InputError, match=f"algorithm.her cannot be used on .*{complaint}"):
        DQN(env, her=True)


def penalised():
    return gym.wrappers.TransformReward(Walk(), lambda reward: reward - 1)


@pytest.mark.parametrize(
    "env",
    [
        lambda: gym.wrappers.TransformReward(penalised(), lambda reward: 5 * reward),
        lambda num_envs: gym.wrappers.vector.TransformReward(
            gym.vector.SyncVectorEnv([penalised] * num_envs), lambda rewards: 5 * rewards
        ),
    ],
    ids=["single", "vector"],
)
def test_reward_wrappers_apply_to_relabelled_rewards_too(env):
    reached, _, reward = drawn(train(STORING, env={"id": env, "num_envs": 2}))
    assert reward.equal(5 * (reached - 1))


def test_a_wrapper_that_changes_rewards_in_its_step_needs_its_own_compute_reward():
    class Fined(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward - 2, *rest

    class Declared(Fined):
        def compute_reward(self, *arguments):
            return self.env.compute_reward(*arguments) - 2

    with pytest.raises(InputError, match="returned the reward -2 where compute_reward gives 0"):
        train(STORING, env={"id": lambda: Fined(Walk())})
    reached, _, reward = drawn(train(STORING, env={"id": lambda: Declared(Walk())}))
    assert reward.equal(reached - 2)


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_reward_that_ignores_the_given_goal_draws_a_warning(is_vector, caplog):
    env = walk(compute_reward=lambda self, achieved, desired, info: achieved[0] == 50)
    DQN(
        (lambda num_envs: gym.vector.SyncVectorEnv([env] * num_envs)) if is_vector else env,
        her=True,
    )
    assert "gives the same whether or not the goal is achieved" in caplog.text


def test_a_key_that_was_not_stored_is_never_read_as_missing():
    late = walk(cost=lambda self, info: info[0].get("fuel", 0) if self.prize == 2 else 0)
    run = train(STORING, env={"id": late})
    run.algorithm.training_envs.set_attr("prize", 2)
    with pytest.raises(RunError, match=r"reads info\['fuel'\], which was not stored"):
        drawn(run)


HAS_ROBOTICS = RequirementCache("gymnasium-robotics") and RequirementCache("mujoco<3.12")


@pytest.mark.skipif(not HAS_ROBOTICS, reason="needs the robotics extra")
def test_fetchs_goals_are_reached_and_relabelled():
    env = make_env(EnvConfig(id="FetchReach-v4"))
    observation, _ = env.reset(seed=0)
    for _ in range(20):
        towards = 10 * (observation["desired_goal"] - observation["achieved_goal"])
        observation, reward, *_ = env.step(np.append(towards, 0).clip(-1, 1))
    assert reward == 0

    algorithm = {"name": "sac", "normalize_rewards": False, "learning_starts": 100, **HER}
    run = train(algorithm=algorithm, env={"id": "FetchReach-v4", "num_envs": 2}, total_steps=104)
    batch = run.algorithm.replay.sample(500)
    achieved, desired = batch.next_observation[:, :3], batch.next_observation[:, 3:6]
    is_reached = (achieved - desired).norm(dim=1) < 0.05
    assert is_reached.any()
    assert batch.reward.tolist() == (is_reached.float() - 1).tolist()
