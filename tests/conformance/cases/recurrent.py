from tests.conformance.cases.on_policy import FAST, PPO
from tests.support.cases import Case

CASES = [
    Case(
        "ppo-lstm",
        {"algorithm": PPO, "network": {"kind": "lstm", "hidden": [8]}},
        is_variant=True,
    ),
    Case(
        "a2c-gru",
        {"algorithm": {"name": "a2c", **FAST}, "network": {"kind": "gru", "hidden": [8]}},
        learning={"algorithm": {"lr": 0.05, "rollout_steps": 4}},
        is_variant=True,
    ),
]
