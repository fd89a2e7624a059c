"""Observations whose information lies below float32 reach the networks whole."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lightning_rl
from lightning_rl.envs.observations import ObservationCodec
from tests.support.envs import Probe
from tests.support.runs import train
from tests.support.teams import Shifts
from tests.support.vector_envs import TorchVector

EPOCH = 1_700_000_000


class Clock(Probe):
    """Shows a time that is one second early or late, and pays for telling which."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)

    def __init__(self, actions="discrete"):
        super().__init__(actions, length=1)

    def observe(self):
        self.is_late = bool(self.np_random.integers(2))
        return self.show(self.is_late)

    def show(self, is_late):
        return np.array([EPOCH + 2.0 * is_late])

    def pay(self, action):
        return float(self.is_high(action) == self.is_late)


class Faint(Clock):
    def show(self, is_late):
        return np.array([1 + 1e-9 * is_late])


class Counter(Clock):
    observation_space = spaces.Dict(mode=spaces.Discrete(2), time=spaces.Box(0, 2**40, (), int))

    def show(self, is_late):
        return {"mode": 0, "time": np.array(EPOCH + is_late)}


def clocks(num_envs, in_torch=False):
    env = gym.vector.SyncVectorEnv([Clock] * num_envs, autoreset_mode="SameStep")
    return TorchVector(env, "cpu") if in_torch else env


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (spaces.Box(0, 1, (2,)), np.float32),
        (spaces.Box(0, 255, (2,), np.uint8), np.uint8),
        (spaces.Box(-9, 9, (2,), np.int64), np.float32),
        (spaces.Box(-(2**24) - 1, 0, (2,), np.int32), np.float64),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (), np.float64)]), np.float64),
    ],
)
def test_only_a_space_that_float32_would_round_is_stored_wider(space, dtype):
    assert ObservationCodec(space).encode(space.sample()).dtype == dtype


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("ppo", {"id": Clock}),
        ("ppo", {"id": Faint, "vectorization": "subprocess", "workers": 1}),
        ("ppo", {"id": clocks}),
        ("dqn", {"id": clocks, "kwargs": {"in_torch": True}}),
        ("dqn", {"id": Counter}),
        ("ppo", {"id": Clock, "observation_noise": 0.01}),
    ],
)
def test_a_signal_below_float32_is_learned(name, env):
    settings = {"ppo": {"rollout_steps": 16}, "dqn": {"learning_starts": 64, "rollout_steps": 1}}
    run = train(
        algorithm={"name": name, "lr": 0.003, **settings[name]},
        env=env | {"num_envs": 4},
        total_steps=512,
        eval={"episodes": 20},
    )
    assert run.result.eval_return_mean == 1
    single = (Clock if env["id"] is clocks else env["id"])()
    assert [run.agent.act(single.show(is_late)) for is_late in (False, True)] == [10, 11]


def test_an_exported_model_reads_the_same_signal():
    onnxruntime = pytest.importorskip("onnxruntime")
    algorithm = {"name": "ppo", "lr": 0.003, "rollout_steps": 16}
    run = train(algorithm=algorithm, env={"id": Clock, "num_envs": 4}, total_steps=512)
    lightning_rl.export(run.result.last_checkpoint, "clock.onnx", "onnx")
    feed = {"observation": np.array([[EPOCH], [EPOCH + 2.0]])}
    assert onnxruntime.InferenceSession("clock.onnx").run(None, feed)[0].tolist() == [10, 11]


class Appointment(Clock):
    """A goal env in which each step takes one second."""

    observation_space = spaces.Dict(
        achieved_goal=Clock.observation_space, desired_goal=Clock.observation_space
    )

    def __init__(self):
        Probe.__init__(self, length=5)

    def observe(self):
        return {"achieved_goal": np.array([EPOCH + float(self.t)]), "desired_goal": np.zeros(1)}

    def pay(self, action):
        return 0.0

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1).astype(float)


def test_hindsight_tells_goals_one_second_apart():
    algorithm = {"name": "dqn", "her": True, "n_step": 1, "normalize_rewards": False}
    run = train(algorithm=algorithm, env={"id": Appointment, "num_envs": 2}, total_steps=40)
    batch = run.algorithm.replay.sample(200)
    achieved, desired = batch.next_observation.T
    assert set((achieved - EPOCH).tolist()) == {1, 2, 3, 4, 5}
    assert batch.reward.tolist() == (achieved == desired).tolist()


class TimedShifts(Shifts):
    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (), np.float64)

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed, options)
        return {name: np.float64(EPOCH + x) for name, x in observations.items()}, infos

    def step(self, actions):
        observations, *rest = super().step(actions)
        return {name: np.float64(EPOCH + x) for name, x in observations.items()}, *rest

    def state(self):
        return np.array([EPOCH + float(self.time)])


def test_a_team_and_its_critic_see_whole_seconds():
    algorithm = {"name": "mappo", "rollout_steps": 5}
    run = train(algorithm=algorithm, env={"id": TimedShifts, "num_envs": 2}, total_steps=30)
    rollout = run.rollouts[0]
    assert (rollout.critic_observation[:, 0, 0] - EPOCH).tolist() == [0, 1, 2, 3, 4]
    assert rollout.observation[1, 0, 0] - EPOCH == 1
