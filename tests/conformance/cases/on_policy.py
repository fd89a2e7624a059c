from tests.conformance.cases.ranked import first_value
from tests.support.cases import Case
from tests.support.envs import ACTION_SPACES

SMALL = {"hidden": [16]}
FAST = {"lr": 0.02, "lr_schedule": "linear", "rollout_steps": 8}
PPO = {"name": "ppo", "batch_size": 16, "epochs": 2, **FAST}

CASES = [
    Case("ppo", {"algorithm": PPO, "network": SMALL}, actions=tuple(ACTION_SPACES)),
    Case(
        "a2c",
        {"algorithm": {"name": "a2c", **FAST}, "network": SMALL},
        actions=tuple(ACTION_SPACES),
        learning={"algorithm": {"lr": 0.05, "rollout_steps": 4}},
    ),
    Case(  # on a team, in tests/algorithms/test_multi_agent.py
        "mappo", {"algorithm": {**PPO, "name": "mappo"}, "network": SMALL}, is_variant=True
    ),
    Case(
        "ppo-bonus",
        {"algorithm": {**PPO, "bonus": "rnd"}, "network": SMALL},
        is_variant=True,
    ),
    Case(
        "ppo-cost-limit",
        {
            "algorithm": {**PPO, "cost_limit": 100},
            "network": SMALL,
            "env": {"wrappers": ["tests.support.envs:Costly"]},
        },
        value=first_value,
        is_variant=True,
    ),
    Case(
        "ppo-whole-episodes",
        {"algorithm": {**PPO, "whole_episodes": True, "weighting": "episodes"}, "network": SMALL},
        is_capturable=False,
        is_variant=True,
    ),
]
