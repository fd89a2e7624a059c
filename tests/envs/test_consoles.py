"""Real Atari games, and Mario where it is installed."""

import importlib.util
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from lightning_rl.data.collector import Collector
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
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
    env = config(
        name, {"size": 36, "sticky": 0.25}, max_episode_steps=45, vectorization="in_process"
    )
    interface = inspect_env(env)
    policy = ActorCriticPolicy(interface.observation_space, interface.action_space, NetworkConfig())
    generator = torch.Generator().manual_seed(0)
    first, second = (
        Collector(
            make_training_envs(env, interface, 1),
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
    brief["env"]["vectorization"] = "in_process"
    whole = train(preset, brief)
    resumed = train(resume=train(preset, brief, stop_at=64).result.last_checkpoint)
    assert differing(whole.weights, whole.initial)
    assert not differing(whole.weights, resumed.weights)


@pytest.mark.parametrize("grey", [True, False])
def test_ataris_vector_env_gives_the_observations_and_rewards_of_single_games(grey):
    def experience(**keys):
        pixels = {"size": 36, "sticky": 0, "grey": grey}
        env = config("ALE/SpaceInvaders-v5", pixels, max_episode_steps=70, **keys)
        envs = make_training_envs(env, inspect_env(env), 2)
        assert isinstance(envs, VectorEnvs) == (not keys)
        first = envs.reset(0, range(2)).observation
        steps = [envs.step(np.array([[1], [4]])) for _ in range(75)]
        envs.close()
        # The vector env does not draw an episode's very last frame.
        shown = [(x.observed.observation, x.final.observation[:, :-3]) for x in steps]
        return first, shown, [x.reward for x in steps], [x.truncated for x in steps]

    native, single = experience(), experience(vectorization="in_process")
    assert np.max(native[2]) > 1
    assert np.sum(native[3]) == 2
    np.testing.assert_equal(native, single)


def test_pong_trains_on_the_vector_env_unless_its_checkpoint_has_single_games(caplog):
    brief = {"total_steps": 96, "env": {"num_envs": 1, "pixels": {"size": 36}}}
    brief["algorithm"] = {"learning_starts": 16, "buffer_size": 500, "save_buffer": True}
    brief["algorithm"] |= {"rollout_steps": 16, "updates_per_rollout": 1, "batch_size": 4}
    brief["eval"] = {"episodes": 0}
    native = train("dqn/pong", brief, stop_at=32)
    assert isinstance(native.algorithm.collector.envs, VectorEnvs)
    assert differing(train(resume=native.result.last_checkpoint).weights, native.weights)
    assert "fresh episodes" in caplog.text
    caplog.clear()
    single = train("dqn/pong", brief, env={"vectorization": "in_process"}, stop_at=32)
    resumed = train(resume=single.result.last_checkpoint, env={"vectorization": "auto"})
    assert resumed.rollouts[0].episode_step[0, 0] == single.result.env_steps
    assert "fresh episodes" not in caplog.text


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ataris_vector_env_is_read_in_its_own_reset_mode_whatever_is_built_later(mode):
    kwargs = {"autoreset_mode": mode, "noop_max": 0, "use_fire_reset": False}
    env = EnvConfig(
        id="ALE/Pong-v5", num_envs=1, vectorization="native", kwargs=kwargs, max_episode_steps=3
    )
    envs = make_training_envs(env, inspect_env(env), 1)
    gym.make_vec("ALE/Pong-v5", autoreset_mode={"NextStep": "SameStep"}.get(mode, "NextStep"))
    envs.reset(0, [0])
    steps = [envs.step(np.array([[0]])) for _ in range(7)]
    real = [x.truncated.item() for x in steps if x.valid is None or x.valid.item()]
    assert real[:6] == [False, False, True] * 2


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
