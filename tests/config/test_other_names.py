"""Other libraries' names lead to our key of the same meaning."""

import re
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from lightning_rl.config import read_config

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "config.md"


def hint(algorithm, key):
    with pytest.raises(InputError) as refusal:
        read_config([{"algorithm": algorithm, "env": "CartPole-v1"}], [f"{key}=1"]).resolve()
    return re.search(r"did you mean '(.*)'", str(refusal.value))[1]


def test_every_row_of_the_page_is_the_hint_that_its_algorithms_give():
    rows = re.findall(r"(?m)^\| `(\w+)` \| `([\w.]+)` \| ([\w, ]+) \|", PAGE.read_text())
    assert len(rows) > 30
    for theirs, ours, names in rows:
        for name in ("ppo, sac" if names == "all" else names).split(", "):
            assert hint(name, f"algorithm.{theirs}") == hint(name, theirs) == ours


def test_a_key_of_the_env_under_eval_leads_to_the_held_out_env():
    assert hint("ppo", "eval.kwargs") == "eval.env.kwargs"


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"model": {"class_path": "lightning_rl.algorithms.PPO"}}, "'algorithm'"),
        ({"algorithm": "ppo", "data": {"id": "CartPole-v1"}}, "'env'"),
        ({"algorithm": "ppo", "seed_everything": 1}, "'seed'"),
        ({"algorithm": "ppo", "lr_scheduler": {}}, "'algorithm.lr_schedule'"),
        ({"algorithm": "ppo", "callbacks": []}, "'trainer.callbacks'"),
        ({"algorithm": "ppo", "ckpt_path": "last.ckpt"}, "--resume"),
        ({"algorithm": "ppo", "tracking": {"experiment_name": "a"}}, "'tracking.experiment'"),
        ({"fit": {"algorithm": "ppo"}}, "top level"),
    ],
)
def test_a_key_of_lightnings_configs_leads_to_ours(config, advice):
    with pytest.raises(InputError, match=advice):
        read_config([config, {"env": "CartPole-v1"}], []).resolve()


@pytest.mark.parametrize(
    ("arguments", "ours"),
    [
        ({"learning_rate": 0.1}, "algorithm.lr"),
        ({"n_steps": 8}, "algorithm.rollout_steps"),
        ({"total_timesteps": 8}, "total_steps"),
        ({"num_envs": 8}, "env.num_envs"),
        ({"policy_kwargs": {}}, "network"),
        ({"network": {"net_arch": [8]}}, "network.hidden"),
        ({"eval": {"n_eval_episodes": 8}}, "eval.episodes"),
    ],
)
def test_a_constructor_gives_the_same_hints_as_a_config(arguments, ours):
    with pytest.raises(InputError, match=f"did you mean '{ours}'"):
        PPO("CartPole-v1", **arguments)
