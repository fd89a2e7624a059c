"""What users' own envs and wrappers do, that a run must not get silently wrong."""

import dataclasses
import enum
import functools
import operator
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from pettingzoo.utils import BaseParallelWrapper

import lightning_rl
from lightning_rl import InputError, evaluate
from lightning_rl.algorithms import A2C
from lightning_rl.core.evaluation import EvalConfig, Evaluator
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.uniform import UniformPolicy
from lightning_rl.schema import parse
from tests.support.envs import OBSERVATION_SPACES, Drift, Probe, Sampled
from tests.support.runs import differing, train
from tests.support.teams import Shifts

SHORT = {"algorithm": "a2c", "total_steps": 40}


class Tariff(enum.Enum):
    NIGHT = 2


@dataclasses.dataclass
class Site:
    size: tuple
    tariff: Tariff


class Keeper(Probe):
    given: ClassVar = []

    def __init__(self, value):
        super().__init__()
        self.given.append(value)


def test_arguments_come_back_from_a_checkpoint_as_they_went_in():
    plain = [(1, (2.5, "${x}")), {3}, {(0, 1): "a", 2: None}, range(3), Path("a/b"), max, np.mean]
    plain += [Site((1, 2), Tariff.NIGHT), Probe, torch.device("cpu")]
    plain += [OBSERVATION_SPACES[name] for name in ("discrete", "tuple", "nested")]
    array, partial = np.arange(20_000, dtype=np.int16), functools.partial(operator.mul, (3,))
    env = {"id": Keeper, "kwargs": {"value": [plain, array, torch.ones(2), partial]}}
    path = train(SHORT, env=env).result.last_checkpoint
    for use in (lightning_rl.evaluate, A2C.load_from_checkpoint, lambda x: train(resume=x)):
        Keeper.given.clear()
        use(path)
        same, same_array, tensor, same_partial = Keeper.given[-1]
        assert same == plain
        np.testing.assert_array_equal(same_array, array, strict=True)
        assert torch.equal(tensor, torch.ones(2))
        assert same_partial(2) == (3, 3)


@pytest.mark.parametrize("value", [lambda: 1, (1, object()), np.random.default_rng().random])
def test_an_argument_that_cannot_come_back_is_refused_before_training(value):
    with pytest.raises(lightning_rl.InputError, match=r"env\.kwargs\.value holds a "):
        train(SHORT, env={"id": Keeper, "kwargs": {"value": value}})


class Slippery(Probe):
    """Its reward is a draw from a space that all its instances share."""

    def pay(self, action):
        return float(self.action_space.sample() == action)


def test_an_env_that_samples_its_spaces_repeats_and_resumes_exactly():
    config = {"algorithm": "a2c", "env": {"id": Slippery}, "total_steps": 400}
    whole = train(config)
    resumed = train(resume=train(config, stop_at=200).result.last_checkpoint)
    assert differing(whole.weights, resumed.weights) == []
    assert torch.cat([x.reward for x in whole.rollouts]).mean() == pytest.approx(0.5, abs=0.1)


def normalized_inside():
    return gym.wrappers.TimeLimit(gym.wrappers.NormalizeObservation(Probe()), 9)


def normalized_vector(num_envs):
    return gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Probe] * num_envs))


def normalized_members(num_envs):
    return gym.vector.AsyncVectorEnv([normalized_inside] * num_envs)


def vec_normalized():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    return VecNormalize(DummyVecEnv([Probe]))


class NormalizedTeam(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.obs_rms = gym.wrappers.utils.RunningMeanStd()


class OwnNormalizer(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.statistics = gym.wrappers.utils.RunningMeanStd()

    def observation(self, observation):
        return observation


@pytest.mark.parametrize(
    ("env", "key"),
    [
        ({"id": Probe, "wrappers": ["gymnasium.wrappers.NormalizeObservation"]}, "observations"),
        ({"id": Probe, "wrappers": ["gymnasium.wrappers.NormalizeReward"]}, "rewards"),
        ({"id": Probe, "wrappers": ["stable_baselines3.common.vec_env.VecNormalize"]}, "rewards"),
        ({"id": Probe, "wrappers": [OwnNormalizer]}, "observations"),
        ({"id": normalized_inside}, "observations"),
        ({"id": normalized_vector}, "observations"),
        ({"id": normalized_members}, "observations"),
        ({"id": vec_normalized}, "observations"),
        ({"id": Shifts, "wrappers": [NormalizedTeam, BaseParallelWrapper]}, "observations"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused_in_favour_of_ours(env, key):
    with pytest.raises(InputError, match=rf"running statistics .*normalize_{key}=true"):
        train(algorithm="a2c", env=env | {"num_envs": 2}, total_steps=10)


def frozen_statistics():
    env = gym.wrappers.NormalizeObservation(Probe())
    env.obs_rms.mean[:], env.update_running_mean = 10, False
    return env


def test_a_wrapper_with_frozen_statistics_is_used():
    run = train(algorithm="a2c", env={"id": frozen_statistics, "num_envs": 2}, total_steps=10)
    assert run.rollouts[0].observation[0].flatten().tolist() == pytest.approx([-10, -10])


def test_a_stored_run_with_running_statistics_still_resumes_and_plays(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("lightning_rl.envs.interface.find_running_statistics", lambda env: None)
        run = train(algorithm="a2c", env={"id": normalized_inside, "num_envs": 2}, total_steps=10)
    assert train(resume=run.result.last_checkpoint, total_steps=20).result.env_steps == 20
    assert evaluate(run.result.last_checkpoint).return_mean == 3
    assert "running statistics of NormalizeObservation" in caplog.text


def test_stacked_and_resized_rgb_frames_go_through_a_cnn():
    Path("frames.yaml").write_text(f"""
env:
  id: {Sampled.__module__}:Sampled
  kwargs: {{observations: image}}
  wrappers:
    - {{class_path: gymnasium.wrappers.ResizeObservation, init_args: {{shape: [16, 16]}}}}
    - {{class_path: gymnasium.wrappers.FrameStackObservation, init_args: {{stack_size: 4}}}}
""")
    run = train("frames.yaml", SHORT)
    seen = []
    agent = run.agent
    next(x for x in agent.policy.modules() if isinstance(x, torch.nn.Conv2d)).register_forward_hook(
        lambda _, inputs, output: seen.append(inputs[0][0])
    )
    frames = np.zeros((4, 16, 16, 3), np.uint8)
    frames[2, 5, 6, 1] = 255
    agent.act(frames)
    assert seen[0].nonzero().tolist() == [[2 * 3 + 1, 5, 6]]
    assert train(resume=run.result.last_checkpoint, total_steps=80).result.env_steps == 80

    # The first release flattened them, under `auto`.
    old = train("frames.yaml", SHORT, network={"encoder": "mlp"}).result.last_checkpoint
    checkpoint = torch.load(old)
    for section in ("config", "policy"):
        checkpoint["lightning_rl"][section]["network"]["encoder"] = "auto"
    torch.save(checkpoint, old)
    policy = train(resume=old, total_steps=80).agent.policy
    assert not any(isinstance(x, torch.nn.Conv2d) for x in policy.modules())


def pong():
    return gym.make("ale_py:ALE/Pong-v5")


def test_a_game_built_by_a_function_skips_frames_once():
    env = make_env(parse(EnvConfig, {"id": pong, "pixels": {}}))
    before = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(0)[4]["episode_frame_number"] == before + 4


def test_atari_evaluation_has_the_standard_limit_and_episodes_that_differ():
    config = parse(EnvConfig, {"id": "PongNoFrameskip-v4", "pixels": {"size": 36}})
    interface = inspect_env(config)
    assert interface.time_limit == 27_000
    policy = UniformPolicy(interface.observation_space, interface.action_space, NetworkConfig())
    policy.forward = lambda observation, state, *rest: (torch.zeros(len(state), 1).long(), state)
    shown = []
    evaluator = Evaluator(config, interface, EvalConfig(max_episode_steps=25, num_envs=3))
    evaluator.play(policy, 0, range(3), lambda step: shown.append(step.observation))
    assert len({frames.tobytes() for frames in np.asarray(shown[15])}) > 1


def test_a_patch_to_gymnasiums_cartpole_is_what_runs(monkeypatch):
    original = CartPoleEnv.step

    def step_with_reward_of_seven(env, action):
        observation, _, *rest = original(env, action)
        return observation, 7.0, *rest

    monkeypatch.setattr(CartPoleEnv, "step", step_with_reward_of_seven)
    run = train(SHORT, env={"id": "CartPole-v1", "num_envs": 8})
    assert run.rollouts[0].reward.unique().tolist() == [7]


def reusing_members(num_envs):
    members = [functools.partial(Drift, reuse_array=True, offset=1e3)] * num_envs
    return gym.vector.AsyncVectorEnv(members, autoreset_mode="SameStep")


def test_a_workers_final_observation_survives_the_reset_of_its_array():
    algorithm = {"name": "a2c", "rollout_steps": 20}
    env = {"id": reusing_members, "num_envs": 2}
    (rollout,) = train(algorithm=algorithm, env=env, total_steps=40).rollouts
    ended = rollout.done[:-1]
    assert ended.any()
    assert (rollout.next_observation[:-1][ended] != rollout.observation[1:][ended]).all()
