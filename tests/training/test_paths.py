import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest

from lightning_rl.algorithms import PPO
from lightning_rl.errors import InputError
from lightning_rl.tracking import open_client
from lightning_rl.training import paths
from lightning_rl.training.paths import PathPlot, record_walks
from tests.support.runs import train


class Parabola(gym.Env):
    """Walks along y = x^2 whatever it is told, and falls at x = 3."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return 0, {}

    def step(self, action):
        self.x += 1
        return 0, 0.0, self.x == 3, False, {"x_position": self.x, "y_position": self.x**2}


@pytest.mark.parametrize(("limit", "steps"), [(None, 3), (2, 2)])
def test_each_episode_gives_one_path_that_says_how_it_ended(limit, steps):
    agent = PPO(env=Parabola, eval={"num_envs": 2, "max_episode_steps": limit})
    _, walks = record_walks(agent.policy, agent.env, agent.eval_config, seed=0, count=3)
    path = [[1, 1], [2, 4], [3, 9]][:steps]
    assert [(x.points.tolist(), x.terminated) for x in walks] == [(path, limit is None)] * 3


class RandomJump(Parabola):
    """Jumps once, to an x that the episode's seed decides, and is paid that x."""

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return 0, {}

    def step(self, action):
        x = self.np_random.random()
        return 0, x, True, False, {"x_position": x, "y_position": 0.0}


@pytest.mark.parametrize("own", [{"seed": 7}, {"env": {"wrappers": []}}])
def test_the_plot_shows_the_episode_that_evaluation_played(own, monkeypatch):
    drawn = []
    monkeypatch.setattr(paths, "draw_walks", lambda axes, walks, title: drawn.extend(walks))
    settings = {"env": RandomJump, "algorithm": "a2c", "eval": {"episodes": 1} | own}
    run = train(callbacks=[PathPlot()], total_steps=40, **settings)
    assert [walk.points[0, 0] for walk in drawn] == [pytest.approx(run.result.eval_return_mean)]


def test_an_env_with_no_position_is_refused_before_training():
    with pytest.raises(InputError, match="PathPlot needs x_position and y_position"):
        train(env="CartPole-v1", algorithm="ppo", callbacks=[PathPlot()], total_steps=10**9)


def test_a_ranked_ant_records_its_objectives_components_and_paths(tmp_path):
    pytest.importorskip("mujoco")
    uri = f"sqlite:///{tmp_path}/runs.db"
    run = train(
        "lexicographic_dqn/ant",
        total_steps=64,
        env={"num_envs": 2, "max_episode_steps": 10},
        algorithm={"learning_starts": 48, "updates_per_rollout": 1},
        eval={"episodes": 2, "max_episode_steps": 10},
        tracking={"enabled": True, "uri": uri},
    )
    client = open_client(uri)
    logged = client.get_run(run.result.run_id).data.metrics
    assert logged["eval/return_0"] == pytest.approx(5 * logged["eval/reward_forward"])
    assert logged["eval/return_1"] == logged["eval/reward_survive"] == 10
    assert logged["train/return_2"] == pytest.approx(logged["train/reward_ctrl"])
    assert {"loss/q_0", "loss/q_1", "loss/q_2", "eval/x_position"} <= logged.keys()
    image = imageio.imread(client.download_artifacts(run.result.run_id, "paths.png", tmp_path))
    assert np.ptp(image[..., :3], axis=-1).any()  # only the paths have colour
