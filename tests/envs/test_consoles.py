"""Real Atari games, and Mario where it is installed."""

import importlib.util
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from lightning_rl.data.collector import Collector
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_vector_env
from lightning_rl.errors import InputError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema import parse
from tests.support.runs import differing, train

MARIO = "SuperMarioBros-1-1-v0"
RUN_RIGHT = 3  # in SIMPLE_MOVEMENT
needs_mario = pytest.mark.skipif(
    not importlib.util.find_spec("gym_super_mario_bros"), reason="needs the mario extra"
)


def config(id, pixels=None, **keys):
    return parse(EnvConfig, {"id": id, "pixels": pixels or {}, **keys}, "env")


def play(env, seed, steps):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    return np.array([env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions])


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_step_is_four_frames_whatever_the_id_skips(name):
    env = make_env(config(name))
    start = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(0)[4]["episode_frame_number"] - start == 4


def test_atari_frames_match_gymnasiums_preprocessing_on_a_freshly_loaded_rom():
    ours = make_env(config("ALE/SpaceInvaders-v5", {"sticky": 0}))
    play(ours, 1, 30)
    game = gym.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0)
    theirs = gym.wrappers.AtariPreprocessing(game, noop_max=0, grayscale_obs=False)
    luma = play(theirs, 2, 100) @ [0.299, 0.587, 0.114]
    assert np.abs(play(ours, 2, 100)[:, -1] - luma).max() < 2


def test_atari_actions_stick_by_the_seed_and_reseeding_does_not_reload_the_rom(monkeypatch):
    env = make_env(config("ALE/Breakout-v5"))
    monkeypatch.delattr(type(env.unwrapped), "load_game")
    first, other, again = (play(env, seed, 40) for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_atari_frameskip_beside_the_pipeline_is_refused():
    with pytest.raises(InputError, match="would both skip frames"):
        make_env(config("ALE/Pong-v5", kwargs={"frameskip": 4}))


@pytest.mark.parametrize("name", ["ALE/Breakout-v5", pytest.param(MARIO, marks=needs_mario)])
def test_new_emulators_go_on_exactly_where_the_saved_ones_were(name, caplog):
    env = config(name, {"size": 36, "sticky": 0.25}, max_episode_steps=45)
    interface = inspect_env(env)
    policy = ActorCriticPolicy(interface.observation_space, interface.action_space, NetworkConfig())
    generator = torch.Generator().manual_seed(0)
    first, second = (
        Collector(
            make_vector_env(env, interface, 1),
            policy,
            seed=0,
            indices=[0],
            name=name,
            generator=generator,
        )
        for _ in range(2)
    )
    first.collect(80)
    second.load_state_dict(first.state_dict())
    rollouts = []
    for collector in (first, second):
        generator.manual_seed(1)
        rollouts.append(collector.collect(30))
    assert not caplog.records
    assert rollouts[0].done.any()
    for field in ("next_observation", "reward", "truncated"):
        assert torch.equal(*(getattr(rollout, field) for rollout in rollouts))


@pytest.mark.parametrize(
    "preset", ["dqn/pong", pytest.param("dqn/mario_federated", marks=needs_mario)]
)
def test_preset_trains_on_the_real_game_and_resumes_exactly(preset):
    small = {"learning_starts": 16, "buffer_size": 500, "save_buffer": True, "batch_size": 4}
    small |= {"rollout_steps": 16, "updates_per_rollout": 1}
    brief = {"total_steps": 192, "algorithm": small, "env": {"num_envs": 1, "pixels": {"size": 36}}}
    brief["eval"] = {"episodes": 0}
    whole = train(preset, brief)
    resumed = train(resume=train(preset, brief, stop_at=64).result.last_checkpoint)
    assert differing(whole.weights, whole.initial)
    assert not differing(whole.weights, resumed.weights)


def test_missing_atari_extra_is_reported_with_its_command():
    script = (
        "import sys; sys.modules['ale_py'] = None\n"
        "from lightning_rl.envs import config, factory\n"
        "factory.make_env(config.EnvConfig(id='ALE/Pong-v5'))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: ALE/Pong-v5 needs the 'atari' extra" in result.stderr
    assert 'pip install ".[atari]"' in result.stderr


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Mario runs on this Python")
def test_mario_on_an_older_python_says_which_it_needs():
    with pytest.raises(InputError, match=r"needs Python 3\.13 or later, and this is Python 3\.1"):
        make_env(config(MARIO))


@needs_mario
def test_mario_running_right_dies_at_the_first_goomba():
    env = make_env(config(MARIO))
    assert env.action_space == gym.spaces.Discrete(7)
    env.reset(seed=0)
    steps = [env.step(RUN_RIGHT)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(RUN_RIGHT))
    *_, terminated, _, info = steps[-1]
    assert terminated
    assert 250 < info["episode_metrics"]["x_position"] < 350
    assert not info["episode_metrics"]["flag"]


@needs_mario
def test_mario_standing_still_runs_out_of_patience():
    env = make_env(config(MARIO, kwargs={"patience": 12}))
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False)] * 2 + [(False, True)]


@needs_mario
@pytest.mark.parametrize("kwargs", [{"movement": "simpel"}, {"patience": 0}, {"patients": 3}])
def test_bad_mario_arguments_are_refused(kwargs):
    with pytest.raises(InputError, match=r"env\.kwargs"):
        make_env(config(MARIO, kwargs=kwargs))
