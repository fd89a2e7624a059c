import itertools

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError

CHAIN, SEA = "lightning_rl/NChain-v0", "lightning_rl/DeepSea-v0"


def play(env, actions):
    """The return, length and last step of one episode."""
    env.reset(seed=0)
    total = 0
    for length, action in enumerate(actions, 1):
        _, reward, terminated, truncated, _ = step = env.step(action)
        total += reward
        if terminated or truncated:
            return total, length, step
    raise AssertionError("the episode did not end")


def treasure_routes(**kwargs):
    env = gym.make(SEA, size=6, **kwargs)
    dives = {route: play(env, route) for route in itertools.product((0, 1), repeat=6)}
    assert {length for _, length, _ in dives.values()} == {6}
    return {
        route: total
        for route, (total, _, (*_, info)) in dives.items()
        if info["episode_metrics"]["treasure"]
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [CHAIN, SEA])
def test_task_passes_gymnasiums_checker_and_is_never_taken_for_an_image(name):
    env = gym.make(name, size=40).unwrapped
    check_env(env)
    assert not ObservationCodec(env.observation_space).parts[0].is_image


@pytest.mark.parametrize("size", [3, 25])
def test_chain_returns_ten_on_the_right_and_almost_nothing_on_the_left(size):
    env = gym.make(CHAIN, size=size)
    total, length, (observation, _, terminated, *_) = play(env, itertools.repeat(1))
    assert (total, length, terminated) == (10, size + 8, False)
    assert observation.all()
    total, _, (observation, *_) = play(env, itertools.repeat(0))
    assert total == pytest.approx(0.001 * (size + 7))
    assert observation.tolist() == [1] + [0] * (size - 1)


def test_exactly_one_dive_finds_the_treasure():
    assert list(treasure_routes().values()) == [pytest.approx(0.99)]


def test_mapping_seed_alone_decides_the_route():
    assert treasure_routes(mapping_seed=1) == treasure_routes(mapping_seed=1)
    assert len({next(iter(treasure_routes(mapping_seed=seed))) for seed in range(5)}) > 2


def test_diver_is_seen_on_the_diagonal_along_the_best_route():
    (route,) = treasure_routes()
    env = gym.make(SEA, size=6)
    seen = [env.reset()[0]] + [env.step(action)[0] for action in route]
    assert [grid.nonzero()[0].tolist() for grid in seen] == [[0], [7], [14], [21], [28], [35], []]


@pytest.mark.parametrize("name", [CHAIN, SEA])
@pytest.mark.parametrize("size", [0, 2.5, "ten", True])
def test_bad_size_is_refused(name, size):
    with pytest.raises(InputError, match=r"env\.kwargs\.size must be a whole number"):
        gym.make(name, size=size)
