"""PICO keeps the promises of the conformance suite, on a world that is no Gymnasium env."""

from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

import lightning_rl
from lightning_rl.algorithms import PICO
from lightning_rl.algorithms.pico.priorities import progress, right_of_way
from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.agent import Agent
from lightning_rl.experiment.export import export
from lightning_rl.mapf import GridEnv, find_faults, solve
from lightning_rl.mapf.grid import MOVES
from lightning_rl.mapf.shipped import DEFAULT_POLICY
from lightning_rl.tracking import open_client
from tests.support.grids import DOWN, RIGHT, WAIT, drawn, world_of
from tests.support.processes import Child
from tests.support.runs import differing, train, train_on

TASK = {"agents": 4, "size": [5, 6], "density": 0.15}
SETTINGS = {"channels": 4, "width": 32, "message_size": 4, "rollout_steps": 4, "priming_steps": 40}
TINY = {
    "total_steps": 240,
    "env": {"num_envs": 4, "kwargs": TASK, "max_episode_steps": 14},
    "algorithm": {"name": "pico", **SETTINGS},
}
MIXED = {
    "total_steps": 240,
    "env": {
        "num_envs": 4,
        "max_episode_steps": 14,
        "kwargs": {
            "agents": 4,
            "size": [5, 6],
            "layouts": ["maze", "rooms", "warehouse"],
            "lifelong": 0.5,
            "observation": "moves",
            "field_of_view": 5,
        },
    },
    "algorithm": {
        **{key: value for key, value in TINY["algorithm"].items() if key != "channels"},
        "rounds": 2,
        "relabel_weight": 1,
        "priority_label": "right_of_way",
    },
}


def actions_of(agent, agents=4):
    env, history = GridEnv(agents=agents, max_steps=12), []
    observations, _ = env.reset(seed=0)
    agent.reset(seed=0)
    while env.agents:
        history.append(agent.act(observations))
        observations, *_ = env.step(history[-1])
    return history


def test_every_weight_moves_and_a_seed_repeats_whether_or_not_it_is_evaluated():
    plain, evaluated = train(TINY), train(TINY, eval={"episodes": 2, "every_steps": 80})
    assert differing(plain.weights, plain.initial) == list(plain.weights)
    assert len(evaluated.logged("eval/success")) == 3
    assert differing(plain.weights, evaluated.weights) == []
    assert differing(plain.weights, train(TINY, seed=1).weights)


@pytest.mark.parametrize(
    ("devices", "config"), [(1, TINY), (1, MIXED), (2, MIXED)], ids=["1", "1-mixed", "2-mixed"]
)
def test_a_stopped_run_resumes_exactly_and_ranks_end_equal(devices, config):
    whole = train_on(devices, config)
    stopped = train_on(devices, config, stop_at=120)[0]
    assert stopped.result.env_steps < whole[0].result.env_steps
    for resumed in train_on(devices, resume=stopped.result.last_checkpoint):
        assert differing(resumed.weights, whole[-1].weights) == []
    first_views = {run.rollouts[0].observation[0].numpy().tobytes() for run in whole}
    assert len(first_views) == devices


def test_an_agent_loaded_in_a_new_process_acts_the_same_for_a_fleet_of_any_size():
    run = train(TINY)
    path = run.result.last_checkpoint
    loaded = Child(lambda: actions_of(lightning_rl.load(path), agents=7)).result()
    assert loaded == actions_of(Agent(run.algorithm.policy), agents=7)


def test_a_loaded_agent_samples_unless_it_was_scored_greedily():
    def is_repeatable(checkpoint):
        agent = lightning_rl.load(checkpoint)
        options = {"observation": agent.policy.sight.observation, "agents": 12, "size": 8}
        observations, choices = GridEnv(**options).reset(seed=0)[0], []
        for seed in range(20):
            agent.reset(seed)
            choices.append(agent.act(observations))
        return all(x == choices[0] for x in choices)

    assert not is_repeatable(DEFAULT_POLICY)
    assert not is_repeatable(train(TINY).result.last_checkpoint)
    assert is_repeatable(train(TINY, eval={"greedy": True}).result.last_checkpoint)


def test_an_agent_drives_the_pettingzoo_env_as_evaluation_would():
    agent, env = (
        lightning_rl.load(DEFAULT_POLICY),
        GridEnv(agents=12, size=8, max_steps=20, observation="moves"),
    )
    observations, _ = env.reset(seed=0)
    memory = agent.policy.net.initial_memory(1, 12)
    while env.agents:
        heads, memory = agent.policy.run_network(env._world.observe(agent.policy.sight), memory)
        actions = agent.act(observations, greedy=True)
        assert list(actions.values()) == heads.policy[0].argmax(-1).tolist()
        observations, *_ = env.step(actions)
    assert find_faults(*env.instance, solve(*env.instance, agent).paths) == []
    with pytest.raises(InputError, match='observation="moves"'):
        agent.act(GridEnv().reset(seed=0)[0])


@pytest.mark.parametrize("diagonal", [False, True])
def test_priming_comes_first_and_demonstrations_are_legal_and_labelled(diagonal):
    rollouts = train(TINY, env={"kwargs": {"diagonal": diagonal}}).rollouts
    kinds = [rollout.is_demonstration for rollout in rollouts]
    assert kinds[:3] == [True] * 3
    assert set(kinds[4:]) == {True, False}
    for rollout in rollouts:
        window, _, valid, points = rollout.observation
        assert valid.gather(-1, rollout.action[..., None]).all()
        if rollout.is_demonstration:
            moves = torch.tensor(MOVES)[rollout.action]
            assert torch.equal(points[1:], (points + moves)[:-1])
            target = ((5 + moves[..., 0]) * 11 + 5 + moves[..., 1])[..., None]
            nearer = window[..., 4].flatten(-2).gather(-1, target)[..., 0] < 0
            rested = (rollout.action == 0) & (window[..., 5, 5, 1] == 1)
            assert torch.equal(rollout.priority_label, nearer | rested)


@pytest.mark.parametrize("teacher", ["expert", "reward"])
def test_it_learns_from_the_expert_alone_and_from_reward_alone(teacher):
    mix = {"priming_steps": 0, "imitation_probability": float(teacher == "expert"), "lr": 0.01}
    env = {"num_envs": 64, "kwargs": {"agents": 2}}
    evaluation = {"episodes": 40, "every_steps": 10**6}
    run = train(TINY, total_steps=16_000, env=env, algorithm=mix, eval=evaluation)
    assert run.logged("eval/success")[-1][1] > 0.7  # a random walk scores about 0.01


def test_it_learns_mazes_from_relabelling_alone():
    mix = {"priming_steps": 0, "imitation_probability": 0, "rl_weight": 0, "lr": 0.01}
    env = {"num_envs": 16, "max_episode_steps": 24, "kwargs": {"lifelong": False}}
    evaluation = {"episodes": 40, "every_steps": 10**6}
    run = train(MIXED, total_steps=3_000, env=env, algorithm=mix, eval=evaluation)
    assert not any(rollout.is_demonstration for rollout in run.rollouts)
    assert run.logged("eval/success")[-1][1] > 0.6


def test_the_shipped_policy_is_fine_tuned_on_a_users_map_with_lifelong_goals():
    Path("my [1].map").write_text("type octile\nheight 3\nwidth 5\nmap\n.....\n.@@@.\n.....\n")
    task = {"maps": ["my [1].map"], "agents": 3, "lifelong": True}
    short = {"total_steps": 48, "env": {"max_episode_steps": 16, "kwargs": task}}
    quiet = {"eval": {"episodes": 4}, "tracking": {"enabled": False}, "checkpoint": {"dir": "run"}}
    result = lightning_rl.fit(["pico/fine_tune", short, quiet])
    tuned, shipped = (torch.load(x) for x in (result.last_checkpoint, DEFAULT_POLICY))
    changes = [(tuned["state_dict"][k] - x).abs().max() for k, x in shipped["state_dict"].items()]
    assert 0 < max(changes) < 0.01  # three steps from the shipped weights
    walls = tuned["lightning_rl"]["local"]["ranks"][0]["fleet"]["world"]["walls"]
    assert walls.tolist() == [drawn("0.... .###. .....").grid.tolist()] * 4
    Path("my [1].map").rename("ring.map")
    assert solve(*drawn("0..a"), lightning_rl.load(result.best_checkpoint)).solved
    score = lightning_rl.evaluate(result.best_checkpoint, ["env.kwargs.maps=ring.map"], episodes=4)
    assert score.metrics["throughput"] > 0.4  # a random walk scores under 0.1


def test_the_papers_observation_trains_with_another_field_of_view_and_is_scored_only_with_it():
    task = {"observation": "paper", "field_of_view": 7}
    run = train(TINY, env={"kwargs": task}, algorithm={"communication": "shuffled"})
    window, vector, *_ = run.rollouts[0].observation
    assert (window.shape[3:], vector.shape[3:]) == ((7, 7, 4), (3,))
    path = run.result.last_checkpoint
    assert len(solve(*drawn("0...a"), lightning_rl.load(path), max_steps=2).paths) == 3
    with pytest.raises(InputError, match=r"trained with env\.kwargs\.field_of_view=7"):
        lightning_rl.evaluate(path, ["env.kwargs.field_of_view=9"], episodes=1)


def test_right_of_way_goes_to_the_agent_that_takes_a_cell_which_another_needed():
    world = world_of("#1#.. 0.a.2 #b#.c")
    actions = np.array([[RIGHT, WAIT, DOWN]])
    assert progress(world, actions).tolist() == [[True, False, True]]
    assert right_of_way(world, actions).tolist() == [[True, False, False]]


def test_a_run_is_tracked_with_animations_and_can_be_evaluated_on_another_task():
    run = train(TINY, tracking={"enabled": True}, eval={"episodes": 3})
    client, run_id = open_client(None), run.result.run_id
    wanted = {"eval/success", "eval/blocking_accuracy", "loss/priority", "loss/value"}
    assert wanted | {"train/expert_failures"} <= set(client.get_run(run_id).data.metrics)
    assert [Path(file.path).suffix for file in client.list_artifacts(run_id, "episodes")] == [
        ".gif"
    ]
    overrides = ["env.kwargs.size=9", "env.kwargs.agents=20", "eval.max_episode_steps=3"]
    result = lightning_rl.evaluate(run_id, overrides, episodes=2, video="fleet.gif")
    assert (result.length_mean, result.metrics["success"]) == (3, 0)
    with Image.open("fleet.gif") as film:
        assert film.size == (9 * 24, 9 * 24)


def test_a_stock_trainer_is_enough():
    algorithm = PICO({"kwargs": TASK}, total_steps=100, eval={"episodes": 2}, **SETTINGS)
    pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).fit(algorithm)
    assert algorithm.env_steps >= 100
    assert np.isfinite(algorithm.latest["eval/return_mean"])


def test_the_learning_rate_decays_as_an_inverse_square_root_and_then_to_zero():
    settings = PICO.Settings(lr=1.0, lr_decay_steps=100, anneal_fraction=0.5)
    assert settings.lr_at(300, progress=0.25) == pytest.approx(1 / 2)
    assert settings.lr_at(1500, progress=0.75) == pytest.approx(1 / 4 / 2)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"env": {"id": "CartPole-v1"}}, "pico trains only on"),
        ({"env": {"kwargs": {"agents": 26}}}, "a cell for each of 26 agents"),
        ({"env": {"kwargs": {"density": [0.3, 0.1, 0.2]}}}, "low, mode, high"),
        ({"env": {"observation_noise": 0.1}}, "env.observation_noise does not apply"),
        ({"env": {"kwargs": {"observation": "moves"}}}, "algorithm.channels does not apply"),
        ({"algorithm": {"rounds": 2}}, "algorithm.rounds does not apply"),
        ({"algorithm": {"channels": [4, 4, 4]}}, "11x11 allows 2"),
        (
            {"algorithm": {"priming_steps": 0, "imitation_probability": 0, "rl_weight": 0}},
            "nothing",
        ),
        ({"eval": {"env": {"kwargs": {"field_of_view": 7}}}}, "field_of_view=11"),
        ({"network": {"hidden": 8}}, "network.hidden does not apply"),
    ],
)
def test_settings_that_cannot_work_are_refused(section, message):
    with pytest.raises(InputError, match=message):
        train(TINY, section)


def test_lacams_settings_are_not_silently_idle(caplog):
    mix = {"priming_steps": 0, "imitation_probability": 0, "expert_max_steps": 9}
    train(TINY, total_steps=16, algorithm=mix)
    assert "algorithm.expert_max_steps has no effect" in caplog.text


def test_an_expert_that_always_fails_stops_the_run():
    with pytest.raises(RunError, match="expert_max_steps"):
        train(TINY, env={"kwargs": {"agents": 12}}, algorithm={"expert_max_steps": 1})


def test_export_is_refused_by_name():
    with pytest.raises(InputError, match="pico policy cannot be exported"):
        export(DEFAULT_POLICY, format="mlflow", out="model")
