"""Sets, graphs and text at the env's edge, and picking parts of an env or a dataset."""

import gymnasium as gym
import minigrid  # noqa: F401  # it registers its envs
import numpy as np
import pytest
import torch
from gymnasium import spaces

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import BC, DQN, PPO
from lightning_rl.envs.config import EnvConfig, PixelsConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.observed_space import observed_space
from tests.support.datasets import random_episode, write_with_minari
from tests.support.envs import OBSERVATION_SPACES, Probe, Sampled
from tests.support.runs import differing, train
from tests.support.teams import Shifts

SHORT = {"algorithm": {"name": "a2c", "rollout_steps": 4}, "total_steps": 64}
DRONE = {"id": "lightning_rl/DroneLanding-v0", "kwargs": {"observe_velocity": "critic"}}
EMPTY_ROOM = "MiniGrid-Empty-5x5-v0"


def sampled(observations, **env):
    return {"id": Sampled, "kwargs": {"observations": observations}, **env}


class Growing(Probe):
    observation_space = spaces.Dict(seen=spaces.Sequence(spaces.Discrete(2)))

    def observe(self):
        return {"seen": (0,) * self.t}


def test_too_many_items_name_the_key():
    complaint = r"observation\['seen'\] has 3 items, more than env\.max_items=2"
    with pytest.raises(InputError, match=complaint):
        train(SHORT, env={"id": Growing, "max_items": 2})


@pytest.mark.parametrize(
    ("links", "complaint"),
    [
        ([[0, 1]] * 3, r"3 edges, more than env\.max_edges=2"),
        ([[0, 2]], "indices into the 2 nodes"),
    ],
)
def test_edges_that_do_not_fit_are_refused(links, complaint):
    space = observed_space(spaces.Graph(spaces.Discrete(1), None), EnvConfig(id="x", max_edges=2))
    with pytest.raises(InputError, match=complaint):
        ObservationCodec(space).encode(spaces.GraphInstance(np.zeros(2), None, np.array(links)))


def test_keys_pick_parts_and_the_agent_takes_whole_observations():
    run = train(SHORT, env=sampled("unsupported", observation_keys=["fine"]))
    assert run.agent.policy.observations.space == spaces.Dict(fine=spaces.Discrete(2))
    assert run.agent.act(OBSERVATION_SPACES["unsupported"].sample()) in (10, 11)


@pytest.mark.parametrize(
    ("observations", "key", "hint"),
    [("nested", "sight.imag", "did you mean 'sight.image'"), ("scalar", "image", "it has no keys")],
)
def test_an_unknown_key_is_named(observations, key, hint):
    with pytest.raises(InputError, match=rf"env\.observation_keys.*'{key}'.*{hint}"):
        PPO(sampled(observations, observation_keys=[key]))


def side_by_side(num_envs):
    return gym.vector.SyncVectorEnv([lambda: Sampled(observations="padded")] * num_envs)


class Inventories(Shifts):
    def observation_space(self, agent):
        return OBSERVATION_SPACES["padded"]

    def reset(self, seed=None, options=None):
        OBSERVATION_SPACES["padded"].seed(0)
        return self._shown(*super().reset(seed))

    def step(self, actions):
        return self._shown(*super().step(actions))

    def _shown(self, observations, *rest):
        return {name: self.observation_space(name).sample() for name in observations}, *rest


@pytest.mark.parametrize(("env", "name"), [(side_by_side, "a2c"), (Inventories, "mappo")])
def test_vector_envs_and_teams_take_them_too(env, name):
    section = {
        "id": env,
        "max_items": 32,
        "max_edges": 99,
        "observation_keys": ["items", "mission", "roads"],
    }
    run = train(SHORT, {"algorithm.name": name}, env=section)
    changed = " ".join(differing(run.weights, run.initial))
    assert ".sets." in changed
    assert ("groups.0.normalizer." if name == "mappo" else "policy.normalizer.") in changed
    assert not any("body" in part.path for part in run.agent.policy.observations.parts)


def minigrid_dataset():
    """As Minari publishes them, with the mission as `Text`. The agent walks along the walls."""
    env = gym.make(EMPTY_ROOM)
    space = spaces.Dict(dict(env.observation_space) | {"mission": spaces.Text(40)})

    def follow_wall(observation):
        return 1 if observation["image"][3, 5, 0] == 2 else 2

    showing = gym.wrappers.TransformObservation(env, lambda x: x, space)
    episode = random_episode(showing, 0, follow_wall)
    episode["observations"]["mission"] = list(episode["observations"]["mission"])
    return write_with_minari("room-v0", env, [episode], observation_space=space)


@pytest.mark.parametrize("keys", [[], ["image"]])
def test_bc_clones_a_minigrid_dataset(keys):
    config = {"algorithm": {"name": "bc", "batch_size": 16}, "dataset": minigrid_dataset()}
    run = train(config, env={"observation_keys": keys}, total_steps=100, eval={"episodes": 1})
    assert run.result.eval_return_mean == pytest.approx(1 - 0.9 * 5 / 100)
    assert len(run.agent.policy.observations.parts) == (len(keys) or 3)


@pytest.mark.parametrize(("size", "lr"), [(8, 3e-3), (36, 3e-4)])
def test_cloning_takes_smaller_steps_with_the_nature_cnn(size, lr):
    write_with_minari("film-v0", Camera(), 1, jpeg_encoding=False)
    section = {"id": Camera, "observation_keys": ["screen"], "pixels": {"size": size}}
    assert BC(section, dataset="film-v0").configure_optimizers().defaults["lr"] == lr


@pytest.mark.parametrize("vectorization", ["in_process", "subprocess"])
def test_a_single_envs_critic_part_is_hidden_from_the_actor(vectorization):
    run = train(SHORT, env=DRONE | {"num_envs": 2, "vectorization": vectorization})
    rollout = run.rollouts[-1]
    assert rollout.observation.shape[-1] == 1
    assert torch.equal(rollout.critic_observation[..., :1], rollout.observation)
    assert rollout.critic_observation[..., 1].any()  # the velocity
    assert run.agent.act({"policy": np.float32([1])}) in range(10)


def test_an_actor_that_is_given_the_critic_part_reads_it():
    policy = PPO(DRONE | {"observation_keys": ["critic", "policy"]}).policy
    assert (policy.observations.size, policy.critic_input) == (3, None)


def test_collected_missions_are_read_back():
    run = train(SHORT, env={"id": EMPTY_ROOM, "max_episode_steps": 5})
    lightning_rl.collect(run.result.last_checkpoint, episodes=1, out="played")
    first = BC(dataset="played").dataset.observation[0]
    assert np.array_equal(first, run.algorithm.interface.first_observation)


def test_sets_cannot_be_collected():
    run = train(SHORT, env=sampled("sequence"))
    with pytest.raises(InputError, match=r"Minari dataset cannot hold observation\['words'\]"):
        lightning_rl.collect(run.result.last_checkpoint, episodes=1, out="played")


class Camera(Sampled):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            body=spaces.Box(0, 1, (2,)), screen=spaces.Box(0, 255, (20, 30, 3), np.uint8)
        )


def test_pixels_make_of_a_dataset_what_they_make_of_its_env(caplog):
    write_with_minari("film-v0", Camera(), 1, jpeg_encoding=False)
    section = {"id": Camera, "observation_keys": ["screen"], "pixels": {"size": 8, "stack": 3}}
    clone = BC(section, dataset="film-v0")
    assert clone.env.pixels == PixelsConfig(size=8, stack=3, skip=1)
    shown = random_episode(make_env(clone.env), 0)["observations"]
    assert torch.equal(clone.dataset.observation, torch.from_numpy(shown))
    assert not caplog.text
    DQN(section, dataset="film-v0")
    assert "env.pixels.skip is 4" in caplog.text
