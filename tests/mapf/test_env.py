"""The PettingZoo environment."""

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from lightning_rl.errors import InputError
from lightning_rl.mapf import GridEnv
from tests.support.grids import RIGHT, WAIT, drawn


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("diagonal", [False, True])
def test_pettingzoos_own_checks_pass(diagonal):
    parallel_api_test(GridEnv(agents=4, max_steps=30, diagonal=diagonal), num_cycles=50)
    parallel_seed_test(lambda: GridEnv(agents=4, max_steps=30, diagonal=diagonal), num_cycles=50)


@pytest.mark.parametrize("observation", ["window", "paper", "moves"])
@pytest.mark.parametrize("others", [{}, {"lifelong": True, "diagonal": True, "field_of_view": 5}])
def test_observations_stay_in_their_spaces_until_time_runs_out(observation, others):
    env = GridEnv(agents=12, size=6, density=0.2, max_steps=10, observation=observation, **others)
    observations, _ = env.reset(seed=0)
    for _ in range(10):
        assert all(observations[name] in env.observation_space(name) for name in env.agents)
        actions = {name: env.action_space(name).sample() for name in env.agents}
        observations, _, terminated, truncated, _ = env.step(actions)
    assert (env.agents, any(terminated.values()), all(truncated.values())) == ([], False, True)


def test_a_given_instance_is_played_drawn_and_measured():
    env = GridEnv(agents=2, render_mode="rgb_array")
    env.reset(options={"instance": drawn("0a# 1..")})
    before = env.render()
    _, _, terminated, _, infos = env.step({"agent_0": RIGHT, "agent_1": WAIT})
    after = env.render()
    assert terminated == {"agent_0": True, "agent_1": True}
    assert infos["agent_0"]["metrics"]["sum_of_costs"] == 1
    assert before.shape == (48, 72, 3)
    first, second, wall = (12, 12), (12, 36), (12, 60)
    assert np.array_equal(before[first], after[second])
    assert before[wall].max() < 100 < after[first].min()


def test_a_missing_action_and_a_misspelt_argument_are_refused():
    env = GridEnv(agents=2)
    env.reset(seed=0)
    with pytest.raises(InputError, match="agent_1"):
        env.step({"agent_0": 0})
    with pytest.raises(InputError, match="density"):
        GridEnv(densty=0.1)
